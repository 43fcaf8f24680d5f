//! x86-64: registers, signal frames and instruction decoding.

pub mod blocks;
pub mod interrupted;
pub mod registers;
pub mod signal_frame;
pub mod vector;
pub mod xsave;
