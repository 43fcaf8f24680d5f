//! Thin, safe layers over kernel interfaces. With [`crate::arch`], the only home of `unsafe`.

pub mod descriptor;
pub mod ptrace;
