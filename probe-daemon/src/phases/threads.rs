//! Runs one piece of work on several threads.

use std::thread;

/// Calls `work` with each number below `threads`, and with 0 in any case. Returns the result for 0, and the rest.
pub fn on_threads<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> (T, Vec<T>) {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |number| thread::Builder::new().spawn_scoped(scope, move || work(number));
        let others: Vec<_> = (1..threads).map(|number| (number, spawn(number))).collect();
        let own = work(0);
        let others = others.into_iter().map(|(number, spawned)| match spawned {
            Ok(other) => other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // A limit on processes costs speed only.
            Err(_) => work(number),
        });
        (own, others.collect())
    })
}
