//! A job's orphans are saved with it, and no other process is.

use super::sandbox::{AWAIT_GO, Sandbox, is_running};
use crate::support::{succeed, text};

#[test]
fn an_orphan_is_known_by_its_pipe_its_output_or_its_session() {
    let late = format!("{AWAIT_GO}; echo late");
    for (launcher, script) in [
        ("env", format!("( ({late}) & ) | cat")),
        ("env", format!("( ({late}; touch done) & ); until [ -e done ]; do sleep 0.02; done")),
        (
            "setsid",
            format!(
                "( ({late} >done) >/dev/null 2>&1 & ); until [ -s done ]; do sleep 0.02; done; cat done"
            ),
        ),
    ] {
        let sandbox = Sandbox::of_own_user();
        sandbox.write("script", &script);
        let job = sandbox.start_unmarked(&format!("{launcher} sh script"));
        sandbox.checkpoint_and_kill(job, "image");
        sandbox.checkpoint_and_kill(sandbox.restart("image"), "again");
        assert_eq!(sandbox.finish(sandbox.restart("again")), "late\n", "{script}");
    }
}

#[test]
fn what_the_launcher_started_beside_the_job_is_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("job", format!("echo $$ >job.pid; {AWAIT_GO}"));
    let script = "exec 40> >(cat) >>out 2>&1
        sh job | sh -c 'echo $$ >reader.pid; exec sleep 100' &
        (sleep 100 & echo $! >orphan.pid)
        until [ -e ready -a -s reader.pid ]; do sleep 0.02; done
        ./probe checkpoint $(cat job.pid) -o image --kill 2>said";
    let launcher = sandbox.spawn(&mut sandbox.script("bash", script));
    assert!(launcher.wait().success(), "{}", sandbox.read("said"));
    let pids = ["reader.pid", "orphan.pid"].map(|name| sandbox.read(name).trim().to_owned());
    assert_eq!(pids.clone().map(|pid| is_running(pid.parse().unwrap())), [true; 2]);
    assert!(sandbox.read("said").contains(&format!("PID {} (sleep) has lost its parent", pids[1])));
    assert_eq!(text(&succeed(sandbox.script("sh", "kill $0 $1").args(pids)).stderr), "");
}
