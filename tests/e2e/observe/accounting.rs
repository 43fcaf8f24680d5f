//! The times that the observer hands to the recorder.

use std::ffi::OsString;
use std::process::Command;

use probe_daemon::observe::{Exit, Observation, Observer, Options, Target};

use crate::support::{program, succeed};

/// A target takes over its process's signals and orphans, so the test runs again, alone.
fn in_own_process(test: impl FnOnce()) {
    const VARIABLE: &str = "PROBE_TEST_IS_ALONE";
    if std::env::var_os(VARIABLE).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    succeed(command.args(["--exact", &name, "--nocapture"]).env(VARIABLE, "1"));
}

/// Also checks that the intervals tile the run, and add up to its totals.
fn observe(steps: &[&str]) -> Observation {
    let words = steps.iter().map(OsString::from);
    let command: Vec<_> = [program("observe/steps").into()].into_iter().chain(words).collect();
    let target = Target::launch(&command, &[]).unwrap();
    let mut observer = Observer::attach(&target, &Options::default()).unwrap();
    while observer.wait(None).is_none() {
        observer.poll().unwrap();
    }
    assert_eq!(target.wait_to_end(), Exit::Code(0));
    let run = observer.finish();
    let end = run.intervals.iter().fold(0.0, |start, interval| {
        assert!((interval.start - start).abs() < 1e-6);
        start + interval.elapsed
    });
    let cpu: f64 = run.intervals.iter().map(|interval| interval.user + interval.kernel).sum();
    assert!((end - run.elapsed).abs() < 1e-6 && (cpu - run.user - run.kernel).abs() < 1e-6);
    run
}

#[track_caller]
fn assert_between(low: f64, value: f64, high: f64) {
    assert!((low..=high).contains(&value), "{value} is not from {low} to {high}");
}

#[test]
fn user_kernel_and_waiting_time_are_told_apart() {
    in_own_process(|| {
        let run = observe(&["first:400", "nap:400", "kernel:600"]);
        assert_between(1.0, run.user + run.kernel, 1.15);
        // The kernel divides CPU time by its ticks, and needs many of them to be this close.
        assert_between(0.3, run.kernel, 0.8);
        assert!(run.elapsed - run.user - run.kernel - run.delay > 0.35);
        assert_eq!(run.processes, 1);
    });
}

#[test]
fn brief_children_and_orphans_count_once() {
    in_own_process(|| {
        let run = observe(&["brief:200", "orphan:300", "threads:100"]);
        assert_between(0.67, run.user + run.kernel, 0.95);
        assert!(run.processes > 2);
    });
}

#[test]
fn threads_that_share_a_core_are_delayed() {
    in_own_process(|| {
        let mut one_core = nix::sched::CpuSet::new();
        one_core.set(nix::sched::sched_getcpu().unwrap()).unwrap();
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &one_core).unwrap();
        let run = observe(&["threads:400"]);
        assert_between(1.5, (run.user + run.kernel + run.delay) / run.elapsed, 2.3);
        let delay: f64 = run.intervals.iter().map(|interval| interval.delay).sum();
        assert!((delay - run.delay).abs() < 1e-6);
    });
}
