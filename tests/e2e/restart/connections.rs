//! Connections that leave a job, and ports that are taken.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use super::sandbox::{AWAIT_GO, Sandbox};
use crate::support::{fail, installed, program, succeed, text};

#[test]
fn a_connection_to_a_local_service_comes_back_closed_if_it_is_idle_or_that_is_asked_for() {
    for (request, flag) in [("", ""), ("unanswered", "--close-connections")] {
        let sandbox = Sandbox::new();
        let service = UnixListener::bind(sandbox.path("service")).unwrap();
        std::fs::set_permissions(sandbox.path("service"), PermissionsExt::from_mode(0o777))
            .unwrap();
        let job = sandbox.start_job("connects", request);
        let _accepted = service.accept().unwrap();
        let line = format!("./probe checkpoint {} -o image --kill", job.pid());
        if !flag.is_empty() {
            assert!(fail(&mut sandbox.command(&line), 1).contains("--close-connections would"));
        }
        let said = text(&succeed(&mut sandbox.command(&format!("{line} {flag}"))).stderr);
        assert!(said.contains("service, and will be closed after a restart"), "{said}");
        assert_eq!(sandbox.finish(sandbox.restart("image")), "ok\n");
    }
}

#[test]
fn a_job_that_talks_only_to_itself_gets_its_own_network_where_its_ports_are_taken() {
    let sandbox = Sandbox::new();
    let original = sandbox.start(&sandbox.bring(&program("restart/inet_sockets")));
    sandbox.checkpoint(&original, "-o image");
    let twin = sandbox.restart("image");
    assert!(sandbox.read("said").contains("the job gets a network of its own"));
    sandbox.checkpoint_and_kill(twin, "again");
    let twin = sandbox.restart("again");
    drop(original);
    assert_eq!(sandbox.finish(twin), "ok\n");
}

#[test]
fn a_server_whose_port_is_taken_is_not_restarted_out_of_reach() {
    require!(installed("perl"), "perl");
    let sandbox = Sandbox::new();
    let listen = "use Socket; socket S, AF_INET, SOCK_STREAM, 0; $port = 20000;
        $port++ until bind S, pack_sockaddr_in $port, INADDR_ANY; listen S, 1; system @ARGV";
    let mut command = sandbox.script("sh", &format!("exec ./cr_run perl -e '{listen}' {AWAIT_GO}"));
    let job = sandbox.when_ready(sandbox.spawn(&mut command));
    sandbox.checkpoint(&job, "-o image");
    let said = fail(&mut sandbox.command("./cr_restart image"), libc::EADDRINUSE);
    assert!(said.contains("cannot listen on 0.0.0.0:2"), "{said}");
}
