//! Linux 4.18, the kernel of RHEL 8, as far as a filter that hides newer system calls can stand for it.

use super::pass_as_on;
use crate::restart::sandbox::Sandbox;
use crate::support::{fail, installed, is_root, program};

const HOST: &str = "linux-4.18";

#[test]
fn programs_are_recorded_and_replayed() {
    pass_as_on(
        HOST,
        &[
            "observe::transparency::its_status_or_its_fatal_signal_becomes_ours",
            "observe::tiers::a_live_process_is_watched_to_its_end::ring",
            "replay::live::a_stretch_of_a_live_process_is_predicted_as_such",
            "replay::confinement::replaying_a_writer_leaves_its_file_alone_and_needs_no_binary",
            "capture::harm::a_fork_lives_no_longer_than_its_snapshot",
        ],
    );
}

#[test]
fn jobs_are_checkpointed_and_restarted() {
    pass_as_on(
        HOST,
        &[
            "restart::state::each_kind_of_state_survives_restarts_without_privileges",
            "restart::refusals::a_checkpoint_killed_at_any_step_harms_neither_the_job_nor_the_previous_image",
        ],
    );
}

#[test]
fn nodes_are_surveyed() {
    require!(is_root() && installed("ssh"), "root and ssh");
    pass_as_on(HOST, &["fleet::ssh::a_damaged_cache_is_mended_and_odd_text_stays_text"]);
}

#[test]
fn without_the_module_for_unix_sockets_a_job_that_has_some_is_refused_and_runs_on() {
    let sandbox = Sandbox::new();
    let job = sandbox.start(&sandbox.bring(&program("restart/unix_sockets")));
    let mut command = sandbox.command(&format!("./probe checkpoint {} -o image --kill", job.pid()));
    let said = fail(command.env("PROBE_FAULT_WITHOUT", "unix-diag"), 1);
    assert!(said.contains("modprobe unix_diag"), "{said}");
    assert_eq!(sandbox.finish(job), "ok\n");
}
