//! A stretch of the run, described by the code that ran in it.

/// A basic block, numbered from 0 in the order in which the run first met them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

/// Where a basic block lies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    /// The mapped file, or a name in brackets such as `[anonymous]`.
    pub file: std::sync::Arc<str>,
    pub offset: u64,
    /// The offset of the enclosing function, or of nearby code where functions are unknown.
    /// Blocks that agree in this and in `file` count as alike.
    pub function_offset: u64,
    pub symbol: Option<std::sync::Arc<str>>,
}

/// Where an instruction lies, in the terms of [`Block`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub file: std::sync::Arc<str>,
    pub offset: u64,
}

impl Place {
    /// The file of generated code, whose address serves as its offset.
    pub const ANONYMOUS: &str = "[anonymous]";
}

/// One interval, summed over every thread of every watched process. Times are seconds.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Interval {
    /// Elapsed time from the start of watching to the start of the interval.
    pub start: f64,
    pub elapsed: f64,
    pub user: f64,
    pub kernel: f64,
    /// Time that threads spent ready to run, waiting for a core or for their cgroup's quota.
    pub delay: f64,
    /// Samples per block, sorted by block: the basic-block vector.
    pub counts: Vec<(BlockId, u32)>,
}
