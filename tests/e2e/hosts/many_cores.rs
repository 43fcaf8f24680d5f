//! A made-up `/sys` of 512 cores. It names one real core 511 times, so that the events and rings are real.

use probe_daemon::observe::Tier;

use crate::observe::lab::{Lab, works};
use crate::support::{succeed, text};

const CORES: usize = 512;

#[test]
fn the_rings_keep_to_their_budget_and_the_program_to_its_limit_on_descriptors() {
    require!(works(Tier::Ring), "performance events");
    let [used, idle, ..] = probe_daemon::sys::affinity::allowed()[..] else {
        skip!("this machine has one core");
    };
    let lab = Lab::unprivileged();
    require!(lab.shell("unshare -Urm true").status().unwrap().success(), "user namespaces");
    let list = format!("{used}{}", format!(",{idle}").repeat(CORES - 1));
    std::fs::write(lab.path("online"), list).unwrap();
    let program = "ulimit -Sn; grep perf_event /proc/$PPID/maps; ./steps first:300";
    std::fs::write(lab.path("program"), program).unwrap();
    let script = format!(
        "mount --bind online /sys/devices/system/cpu/online; ulimit -Sn 256; ulimit -Sl 8192
         PROBE_TIER=ring exec taskset -c {used} $PROFILE -- sh program"
    );
    let output = text(&succeed(&mut lab.shell(&format!("unshare -Urm sh -ec '{script}'"))).stdout);

    let mut lines = output.lines();
    assert_eq!(lines.next(), Some("256"));
    let bytes = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
    };
    // The least that a ring can be is two pages and its header.
    assert_eq!(lines.filter_map(bytes).collect::<Vec<_>>(), [3 * 4096; CORES]);
    assert_eq!(lab.profile().hottest().symbol, "first_loop");
}
