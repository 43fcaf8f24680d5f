//! Drives every stage over one run of a program, and writes the probe.
