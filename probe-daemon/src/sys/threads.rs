//! Work on several threads, which a limit on processes only slows.

use std::io;
use std::panic::resume_unwind;
use std::thread::{self, Builder, Scope};

/// Runs `work` here, and on further threads up to `threads` in all, as far as they can be had.
pub fn on_threads<T: Send>(threads: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let start = |_| Builder::new().spawn_scoped(scope, &work).ok();
        let others: Vec<_> = (1..threads).map_while(start).collect();
        let own = work();
        let others =
            others.into_iter().map(|other| other.join().unwrap_or_else(|p| resume_unwind(p)));
        others.chain([own]).collect()
    })
}

/// Starts up to `threads` that each run `work`. Fails only if not even one can be had.
pub fn start_some<'scope>(
    scope: &'scope Scope<'scope, '_>,
    threads: usize,
    work: impl FnOnce() + Clone + Send + 'scope,
) -> io::Result<()> {
    let start = || Builder::new().spawn_scoped(scope, work.clone()).map(drop);
    start().map_err(|error| {
        let advice = "raise `ulimit -u` or the cgroup's pids.max";
        io::Error::new(error.kind(), format!("cannot start a thread: {error}; {advice}"))
    })?;
    let _ = (1..threads).try_for_each(|_| start());
    Ok(())
}
