//! Snapshots: what they hold, and that taking them does no harm.

mod calls;
mod contents;
mod harm;
mod memory;
mod recorder;
mod refusals;
mod subject;

use probe_daemon::capture::Method;

const METHODS: [Method; 3] = [Method::Copy, Method::Fork, Method::HeldFork];
