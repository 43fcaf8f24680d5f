//! Short trials of what no window holds: the kernel's work, and a disk.

pub(crate) mod disk;
pub(crate) mod kernel;
