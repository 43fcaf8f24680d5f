//! Every constant that sets the interval's width. `cargo xtask bench` shows whether they still hold.
//!
//! A spread is a 95 % half-width, as a share of the time that it applies to.

/// The floor for model error, on all busy time: a replayed window is not quite the program in place.
pub const MODEL_SPREAD: f64 = 0.035;
/// On the change in speed itself. On the store-bypass machine, a few windows misjudge a large change by up to this much of it.
pub const CHANGE_SPREAD: f64 = 0.7;
/// A change beyond this share of the predicted time is not doubted any further.
pub const MOST_DOUBTED_CHANGE: f64 = 0.35;
/// On the time of phases verified only by progress, whose threads interleave differently each time.
pub const PROGRESS_SPREAD: f64 = 0.04;
/// On the busy time of a process tree, whose parallelism is assumed unchanged.
pub const TREE_SPREAD: f64 = 0.06;
/// On kernel time, which no window measures. It grows to cover a kernel that keeps the origin's speed.
pub const KERNEL_SPREAD: f64 = 0.3;
/// On waiting, which is assumed unchanged.
pub const WAITING_SPREAD: f64 = 0.1;
/// On the time lost to contention, which is measured for a moment and assumed to last.
pub const CONTENTION_SPREAD: f64 = 0.1;
/// Time without a verified window lies between the extreme ratios seen, or this far from the mean if that is more.
pub const UNSEEN_SPREAD: f64 = 0.25;

/// How firmly a hot spot is held to the common ratio: the variance of a window's timing over that among spots.
pub const RIDGE: f64 = 0.05;

/// A phase with fewer windows than this borrows the variance pooled over all phases.
pub const WINDOWS_FOR_OWN_VARIANCE: usize = 3;
/// The standard deviation of a window's ratio, as a share of it, when there is only one window.
pub const LONE_WINDOW_DEVIATION: f64 = 0.12;

/// A scheduler's time limit is the top of the interval times this: a killed job costs more than a loose limit.
pub const SAFE_LIMIT_MARGIN: f64 = 1.2;
