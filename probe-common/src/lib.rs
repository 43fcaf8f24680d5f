//! Code without the standard library that Probe shares with its eBPF programs and its replay runtime.
#![no_std]

pub mod hash;
pub mod replay;
pub mod sample;
