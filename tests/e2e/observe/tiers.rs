//! Each behaviour of sampling, on each tier.

use nix::sys::signal::Signal;
use probe_daemon::observe::Tier;

use super::lab::{Lab, Profile, Running, wait_until, works};
use crate::support::{installed, is_root, succeed};

macro_rules! on_every_tier {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;
            on_every_tier!(@one $test, ebpf, Tier::Ebpf);
            on_every_tier!(@one $test, ring, Tier::Ring);
            on_every_tier!(@one $test, ptrace, Tier::Ptrace);
        }
    )*};
    (@one $test:ident, $name:ident, $tier:expr) => {
        #[test]
        fn $name() {
            require!(works($tier), format!("the {} tier", $tier));
            $test($tier);
        }
    };
}

on_every_tier!(
    threads_and_children_are_followed,
    generated_code_is_sampled,
    a_live_process_is_watched_to_its_end,
    ctrl_c_stops_watching_and_the_process_runs_on,
);

fn profile(tier: Tier, command: &str) -> Profile {
    let lab = Lab::new();
    succeed(lab.shell(&format!("exec $PROFILE -- {command}")).env("PROBE_TIER", tier.to_string()));
    let profile = lab.profile();
    assert!(profile.header.contains(&format!("tier {tier}")), "{}", profile.header);
    profile
}

fn threads_and_children_are_followed(tier: Tier) {
    require_quick_starts!();
    let profile = profile(tier, "sh -c './steps first:250 | cat; exec ./steps threads:250'");
    profile.assert_shares(&[("first_loop", 0.67), ("second_loop", 0.33)]);
    // Two processes, at different addresses, share one block.
    let in_loop = profile.share(|block| block.symbol == "first_loop");
    assert!(
        profile.share(|block| block == profile.hottest()) > 0.9 * in_loop.min(0.5),
        "{profile:?}"
    );
}

fn generated_code_is_sampled(tier: Tier) {
    assert!(
        profile(tier, "./steps generated:200").share(|block| block.file == "[anonymous]") > 0.8
    );
}

fn watch(lab: &Lab, tier: Tier, program: &Running) -> Running {
    let mut command = lab.shell(&format!("exec $PROFILE --pid {}", program.child.id()));
    // The files are begun once sampling has, and without O_TMPFILE they have names from the start.
    command.env("PROBE_TIER", tier.to_string()).env("PROBE_FAULT_WITHOUT", "tmpfile");
    let watcher = Running::start(&mut command);
    wait_until(|| !lab.files().is_empty());
    watcher
}

fn a_live_process_is_watched_to_its_end(tier: Tier) {
    let lab = Lab::new();
    let mut program = Running::start(&mut lab.shell("exec ./steps first:100 ready leave:300"));
    assert_eq!(program.line(), "ready");
    let status = format!("/proc/{}/status", program.child.id());
    wait_until(|| std::fs::read_to_string(&status).unwrap().contains("zombie"));
    let mut watcher = watch(&lab, tier, &program);
    program.cue();
    watcher.succeed();
    program.succeed();
    lab.profile().assert_shares(&[("first_loop", 0.0), ("second_loop", 1.0)]);
}

fn ctrl_c_stops_watching_and_the_process_runs_on(tier: Tier) {
    let lab = Lab::new();
    let mut program = Running::start(&mut lab.shell("exec ./steps ready cue first:300 signals"));
    assert_eq!(program.line(), "ready");
    let mut watcher = watch(&lab, tier, &program);
    program.cue();
    assert_eq!(program.line(), "ready");
    watcher.signal(Signal::SIGINT);
    watcher.succeed();
    lab.profile().assert_shares(&[("first_loop", 1.0)]);
    program.signal(Signal::SIGTERM);
    assert_eq!(program.line(), "15");
}

#[test]
fn every_tier_finds_the_same_block() {
    let tiers = [Tier::Ebpf, Tier::Ring, Tier::Ptrace].into_iter().filter(|&tier| works(tier));
    let hottest = |tier| {
        let block = profile(tier, "./steps first:200").hottest().clone();
        (block.offset, block.function, block.symbol)
    };
    let found: Vec<_> = tiers.map(hottest).collect();
    assert_eq!(found[0].2, "first_loop");
    assert_ne!(found[0].0, found[0].1, "the loop does not begin its function");
    assert!(found.iter().all(|block| block == &found[0]), "{found:?}");
}

#[test]
fn brief_processes_are_sampled_by_performance_events() {
    require_quick_starts!();
    require!(works(Tier::Ring), "performance events");
    for tier in [Tier::Ebpf, Tier::Ring].into_iter().filter(|&tier| works(tier)) {
        let script = "sh -c 'for i in $(seq 30); do ./steps first:5; done; ./steps brief:150'";
        profile(tier, script).assert_shares(&[("first_loop", 0.5), ("second_loop", 0.5)]);
    }
}

#[test]
fn an_unprivileged_user_needs_no_locked_memory() {
    let lab = Lab::unprivileged();
    succeed(lab.shell("ulimit -l 0; exec $PROFILE -- ./steps first:200").env_remove("PROBE_TIER"));
    assert!(!lab.profile().header.contains("tier ebpf"));
    lab.profile().assert_shares(&[("first_loop", 1.0)]);
}

#[test]
fn the_ebpf_tier_needs_only_two_capabilities() {
    require!(is_root() && works(Tier::Ebpf) && installed("setpriv"), "root, eBPF and setpriv");
    let lab = Lab::unprivileged();
    let mut command = std::process::Command::new("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
    command.args(["--inh-caps=+bpf,+perfmon", "--ambient-caps=+bpf,+perfmon"]);
    command.args(["./probe", "profile", "-o", "out.bb", "--", "./steps", "first:200"]);
    succeed(command.current_dir(lab.path("")).env("PROBE_TIER", "ebpf"));
    lab.profile().assert_shares(&[("first_loop", 1.0)]);
}

#[test]
fn a_containers_files_and_pids_are_understood() {
    require_quick_starts!();
    let may_unshare =
        Lab::new().shell("unshare -mpf --mount-proc true").status().unwrap().success();
    require!(may_unshare && works(Tier::Ebpf), "root, eBPF and namespaces");
    let container = "unshare -mpf --mount-proc";
    let hidden = "sh -c 'mount -t tmpfs none in && cp steps in && in/steps first:200 nap:200'";
    let outside = format!("$PROFILE -- {container} {hidden}");
    let inside =
        format!("{container} $PROFILE -- sh -c \"./steps second:200; {container} {hidden}\"");
    for (line, share) in [(outside, 1.0), (inside, 0.5)] {
        let lab = Lab::new();
        succeed(lab.shell(&format!("mkdir in; {line}")).env("PROBE_TIER", "ebpf"));
        lab.profile().assert_shares(&[("first_loop", share), ("second_loop", 1.0 - share)]);
    }
}
