//! Types shared between Probe and its eBPF programs.
#![no_std]
