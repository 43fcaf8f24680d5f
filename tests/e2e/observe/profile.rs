//! The files that `probe profile` writes.

use std::os::unix::fs::PermissionsExt;

use probe_daemon::observe::Tier;
use probe_daemon::sys::perf::Source;
use serde_json::Value;

use super::lab::{Lab, Running, works};
use crate::support::{fail, succeed, text};

#[test]
fn intervals_hold_equal_cpu_time_and_are_marked_as_cut_by_time() {
    let lab = Lab::new();
    let line =
        "$PROBE profile -o run.bb.gz --interval 100ms -- ./steps first:300 nap:300 second:300";
    let output = succeed(&mut lab.shell(line));
    assert!(text(&output.stderr).contains("no instruction offsets") && output.stdout.is_empty());
    assert_eq!(lab.files(), ["run.bb.gz", "run.bb.map"]);
    assert_eq!(lab.path("run.bb.gz").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let profile = lab.read("run.bb.gz", "run.bb.map");
    assert!(profile.header.contains("cut by time"));
    assert!((5..=8).contains(&profile.intervals.len()), "{profile:?}");
    assert!(profile.blocks.keys().copied().eq(1..=profile.blocks.len() as u32));
    let leader = |vector: &Vec<(u32, f64)>| {
        &profile.blocks[&vector.iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0].symbol
    };
    let mut leaders: Vec<_> = profile.intervals.iter().map(leader).collect();
    leaders.dedup();
    assert_eq!(leaders, ["first_loop", "second_loop"]);
}

#[test]
fn each_interval_in_the_file_is_an_event() {
    let lab = Lab::new();
    succeed(&mut lab.shell("$PROFILE --events-fd 3 -- ./steps first:300 3>events"));
    let lines = std::fs::read_to_string(lab.path("events")).unwrap();
    let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> = events.filter(|event| event["kind"] == "interval").collect();
    let intervals = lab.profile().intervals;
    assert!(events.len() == intervals.len() && events.len() >= 3, "{lines}");
    let (mut end, mut user) = (0.0, 0.0);
    for (index, (event, vector)) in events.iter().zip(intervals).enumerate() {
        let number = |key: &str| event[key].as_f64().unwrap();
        assert_eq!(event["index"], index);
        assert_eq!(number("samples"), vector.iter().map(|entry| entry.1).sum::<f64>());
        assert!((number("start") - end).abs() < 1e-6, "{lines}");
        end += number("elapsed");
        user += number("user");
    }
    assert!((0.1..0.5).contains(&user), "{lines}");
}

#[test]
fn a_cancelled_profile_leaves_the_file_as_it_was() {
    let lab = Lab::new();
    let mut program = Running::start(&mut lab.shell("exec ./steps ready second:100000"));
    assert_eq!(program.line(), "ready");
    let watch = format!("$PROFILE --events-fd 3 --pid {} --duration 60", program.child.id());
    // A job is cancelled when the reader of its events ends.
    let line = format!("echo earlier >out.bb; {watch} 3>&1 >/dev/null | grep -q interval");
    let said = text(&succeed(&mut lab.shell(&line)).stderr);
    assert!(said.contains("it was cancelled"), "{said}");
    assert_eq!(lab.files(), ["out.bb"]);
    assert_eq!(std::fs::read_to_string(lab.path("out.bb")).unwrap(), "earlier\n");
    assert!(program.child.try_wait().unwrap().is_none());
}

#[test]
fn a_stripped_or_deleted_program_gives_the_same_blocks() {
    let hottest = |prepare: &str| {
        let lab = Lab::new();
        succeed(
            &mut lab.shell(&format!("{prepare}; $PROFILE -- /proc/self/fd/3 first:200 nap:200")),
        );
        let block = lab.profile().hottest().clone();
        (block.offset, block.function, block.symbol)
    };
    let whole = hottest("exec 3<steps");
    assert_eq!(hottest("exec 3<steps; rm steps"), whole);
    assert_eq!(hottest("strip steps; exec 3<steps"), (whole.0, whole.1, String::new()));
}

#[test]
fn each_busy_thread_gets_a_file_on_request() {
    let lab = Lab::new();
    succeed(&mut lab.shell("$PROFILE --per-thread --map blocks.tsv -- ./steps threads:300"));
    assert_eq!(lab.files(), ["blocks.tsv", "out.bb", "out.thread-1.bb", "out.thread-2.bb"]);
    let mut loops = ["out.thread-1.bb", "out.thread-2.bb"].map(|file| {
        let profile = lab.read(file, "blocks.tsv");
        let symbol = profile.hottest().symbol.clone();
        profile.assert_shares(&[(&symbol, 1.0)]);
        symbol
    });
    loops.sort();
    assert_eq!(loops, ["first_loop", "second_loop"]);
}

#[test]
fn intervals_are_cut_by_the_counted_event() {
    require!(works(Tier::Ring), "performance events");
    let lab = Lab::new();
    let mut command = lab.shell("$PROFILE --interval 20M -- ./steps first:300");
    if Source::counting_instructions().is_none() {
        assert!(fail(&mut command, 125).contains("no instruction counter"));
        command.env("PROBE_COUNTED_EVENT", "task-clock");
    }
    assert!(!text(&succeed(&mut command).stderr).contains("cut by time"));
    let profile = lab.profile();
    assert!(
        profile.header.contains("20000000 instructions")
            && profile.header.contains("period 500001")
    );
    assert!(profile.intervals.len() >= 10, "{profile:?}");
    for vector in &profile.intervals[..profile.intervals.len() - 1] {
        assert_eq!(vector.iter().map(|entry| entry.1).sum::<f64>(), 40.0);
    }
}

#[test]
fn a_branch_stack_is_used_where_the_cpu_has_one() {
    if !Source::best().has_branches() {
        skip!("this CPU has no branch stack that works");
    }
    for tier in [Tier::Ebpf, Tier::Ring].into_iter().filter(|&tier| works(tier)) {
        let lab = Lab::new();
        succeed(lab.shell("$PROFILE -- ./steps first:300").env("PROBE_TIER", tier.to_string()));
        assert!(lab.profile().header.contains("branch stack"));
        lab.profile().assert_shares(&[("first_loop", 1.0)]);
    }
}

#[test]
fn duration_ends_the_watch_of_a_live_process() {
    let lab = Lab::new();
    let mut program = Running::start(&mut lab.shell("exec ./steps ready second:100000"));
    assert_eq!(program.line(), "ready");
    succeed(&mut lab.shell(&format!("$PROFILE --pid {} --duration 1", program.child.id())));
    assert!(program.child.try_wait().unwrap().is_none());
    lab.profile().assert_shares(&[("second_loop", 1.0)]);
}
