//! What the eBPF program counts, and the arithmetic on branch stacks that it shares with the perf-ring tier.

/// The weight of one whole sample, which a branch stack shares among its straight runs.
pub const SAMPLE_WEIGHT: u64 = 1 << 16;
/// The deepest branch stack of any CPU so far.
pub const MAX_BRANCHES: usize = 32;
/// The size of the kernel's table, which is emptied many times a second.
pub const MAX_SITES: u32 = 8192;
/// A longer run means that the stack has a gap, such as a signal or a context switch.
const MAX_RUN_BYTES: u64 = 4096;

/// Code that one thread ran: the instructions that start from `first` to `last`.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Site {
    pub process: u32,
    pub thread: u32,
    pub first: u64,
    pub last: u64,
}

#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    /// In parts of [`SAMPLE_WEIGHT`].
    pub weight: u64,
    /// When the site was first sampled, in nanoseconds of the monotonic clock.
    pub time: u64,
}

/// The `index`th word of a structure that was read from the kernel as bytes.
fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

impl Site {
    pub fn from_bytes(bytes: [u8; size_of::<Self>()]) -> Self {
        let [ids, first, last] = [0, 1, 2].map(|index| word(&bytes, index));
        Self { process: ids as u32, thread: (ids >> 32) as u32, first, last }
    }
}

impl Tally {
    pub fn from_bytes(bytes: [u8; size_of::<Self>()]) -> Self {
        Self { weight: word(&bytes, 0), time: word(&bytes, 1) }
    }
}

/// A taken branch: the kernel's `perf_branch_entry`.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub flags: u64,
}

/// Whether the CPU only speculated that the branch would be taken. AMD's Zen 4 and later report such branches too.
#[inline(always)]
fn is_on_wrong_path(branch: &Branch) -> bool {
    // The two bits of the field `spec`, and `PERF_BR_SPEC_WRONG_PATH`.
    branch.flags >> 24 & 3 == 1
}

/// The length of the straight run from where one branch `landed` to where the next `left`, or 0 if there is none.
#[inline(always)]
fn run_bytes(landed: u64, left: u64) -> u64 {
    let distance = left.wrapping_sub(landed);
    let in_user_space = landed as i64 > 0;
    // The branch that ends the run takes at least two bytes, but for `ret`.
    if in_user_space && distance < MAX_RUN_BYTES { distance + 2 } else { 0 }
}

/// Calls `visit` with the first address, the last address and the length of each run that really ran.
#[inline(always)]
fn for_each_run(branches: &[Branch], mut visit: impl FnMut(u64, u64, u64)) {
    let mut left = 0;
    for branch in branches {
        if !is_on_wrong_path(branch) {
            let bytes = run_bytes(branch.to, left);
            if bytes != 0 {
                visit(branch.to, left, bytes);
            }
            left = branch.from;
        }
    }
}

/// Shares one sample among the straight runs of a stack's first `depth` branches, newest first, by their lengths.
///
/// Calls `count` with each run's first address, last address and weight. Returns false if there was no run.
#[inline(always)]
pub fn share_among_runs(
    stack: &[Branch; MAX_BRANCHES],
    depth: usize,
    mut count: impl FnMut(u64, u64, u64),
) -> bool {
    let branches = &stack[..depth.min(MAX_BRANCHES)];
    let mut total = 0;
    for_each_run(branches, |_, _, bytes| total += bytes);
    if total == 0 {
        return false;
    }
    for_each_run(branches, |first, last, bytes| count(first, last, SAMPLE_WEIGHT * bytes / total));
    true
}
