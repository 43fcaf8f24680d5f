//! Every constant that sets the interval's width. `cargo xtask bench` shows whether they still hold.
//!
//! A spread is a 95 % half-width, as a share of the time that it applies to.

/// The floor for model error, on all busy time: a replayed window is not quite the program in place.
pub const MODEL_SPREAD: f64 = 0.025;
/// A machine whose timings scatter also drifts from one second to the next, by this many of a window's standard errors.
pub const DRIFT_ERRORS: f64 = 2.5;
/// On the change in speed itself: replays feel a change in the core's design somewhat more, or less, than the program does.
pub const CHANGE_SPREAD: f64 = 0.2;
/// A change beyond this share of the predicted time is not doubted any further.
pub const MOST_DOUBTED_CHANGE: f64 = 0.35;
/// A busy hyperthread slows its sibling by up to this factor.
pub const MOST_SHARING_SLOWDOWN: f64 = 2.0;
/// A typical program takes this much longer on a shared core.
pub const SHARING_SLOWDOWN: f64 = 0.55;
/// A difference between the ends in how often cores were shared counts as chance up to so many standard deviations.
pub const CHANCE_DEVIATIONS: f64 = 1.5;
/// For each standard deviation in the share of a run that meets a shared core.
pub const NEIGHBOURS_SPREAD: f64 = 0.75;
/// The variance of that share over a second, relative to a moment's. Five minutes on a busy host gave 0.29 over 0.8 s, and 0.12 over 10 s.
pub const UNSTEADINESS_OVER_A_SECOND: f64 = 0.28;
/// About how long the origin's timings go on where cores are shared.
pub const ORIGIN_LOOK_SECONDS: f64 = 2.0;
/// Windows that met a shared core are scaled to agree with the others, if there are this many others,
pub const LEAST_CALM_WINDOWS: usize = 3;
/// and are then doubted by at least this much.
pub const RESCALED_SPREAD: f64 = 0.1;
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
/// Upwards only, on what barriers would cost: threads that spin at theirs lose about as much again as threads that sleep.
pub const LOCKSTEP_SPREAD: f64 = 1.0;
/// At least this much, on the time in which several processes lack cores: MPI ranks spin, and no window sees them meet.
pub const RANKS_SPREAD: f64 = 0.6;
/// Threads that no window saw meet still depend on each other, and lose this share of what barriers would cost.
pub const LEAST_LOCKSTEP: f64 = 1.0 / 3.0;
/// Time without a verified window lies between the extreme ratios seen, or this far from the mean if that is more.
pub const UNSEEN_SPREAD: f64 = 0.25;
/// Where the target lacks the features of that time's code, it may take this much longer still: half the vectors, and no FMA.
pub const LACKING_SLOWDOWN: f64 = 2.0;

/// How firmly a hot spot is held to the common ratio: the variance of a window's timing over that among spots.
pub const RIDGE: f64 = 0.05;

/// A phase with fewer windows than this borrows the variance pooled over all phases.
pub const WINDOWS_FOR_OWN_VARIANCE: usize = 3;
/// Before any is timed, a phase's ratios are expected to scatter by this share.
pub const USUAL_DEVIATION: f64 = 0.03;
/// That experience counts as so many degrees of freedom. Without it, two windows would tell next to nothing.
pub const PRIOR_FREEDOM: f64 = 3.0;
/// The standard deviation of a window's ratio, as a share of it, when there is only one window.
pub const LONE_WINDOW_DEVIATION: f64 = 0.12;

/// A scheduler's time limit is the top of the interval times this: a killed job costs more than a loose limit.
pub const SAFE_LIMIT_MARGIN: f64 = 1.2;
