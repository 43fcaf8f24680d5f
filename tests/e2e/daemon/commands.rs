//! The ordinary commands, when they are given a daemon.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::rig::{Busy, Rig, User, eventually, signal, status_field};
use crate::support::{fail, json, succeed, text};

fn await_job(user: &User, id: usize) {
    eventually(|| (user.jobs().len() == id).then_some(()));
}

fn detach(user: &User, arguments: &[&str]) -> i64 {
    let printed = succeed(user.probe(&["--detach"]).args(arguments).env("GREETING", "hello"));
    text(&printed.stdout).trim().parse().unwrap()
}

#[test]
fn a_launched_program_keeps_its_streams_folder_environment_and_status() {
    let rig = Rig::start("");
    let me = rig.me();
    let script =
        r#"read -r line; ./busy 1.5 >/dev/null; echo "$line $GREETING"; echo aside >&2; exit 3"#;
    let mut record = me.probe(&["record", "-o", "p.probe", "--", "sh", "-c", script]);
    record
        .env("GREETING", "world")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut record = record.spawn().unwrap();
    record.stdin.take().unwrap().write_all(b"hello\n").unwrap();
    let output = record.wait_with_output().unwrap();
    assert_eq!((text(&output.stdout).as_str(), output.status.code()), ("hello world\n", Some(3)));
    assert!(text(&output.stderr).contains("aside"));
    let job = me.ended(1, "finished");
    assert_eq!((&job["exit_status"], &job["output"]), (&json!(3), &json!(rig.path("p.probe"))));

    let prediction = json(&mut me.probe(&["run", "p.probe", "--json", "--budget", "200ms"]));
    assert_eq!(me.ended(2, "finished")["result"]["quality"], prediction["quality"]);
    assert!(fail(&mut me.probe(&["run", "none.probe"]), 1).contains("none.probe"));
    assert!(me.ended(3, "failed")["error"].as_str().unwrap().contains("none.probe"));
    let table = text(&succeed(&mut me.probe(&["jobs"])).stdout);
    let states: Vec<_> = table.lines().map(|row| row.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!(states, ["STATE", "failed", "finished", "finished"]);
}

#[test]
fn ctrl_c_ends_the_recording_of_a_live_process_and_keeps_it() {
    let rig = Rig::start("");
    let (me, mut busy) = (rig.me(), rig.me().busy());
    let mut record = me.probe(&["record", "--pid", &busy.pid().to_string()]);
    let record = record.stderr(Stdio::piped()).spawn().unwrap();
    await_job(&me, 1);
    me.await_enough(1);
    signal(&record, Signal::SIGINT);
    let output = record.wait_with_output().unwrap();
    assert!(
        output.status.success() && text(&output.stderr).contains("wrote busy.probe"),
        "{output:?}"
    );
    assert_eq!(me.job(1)["runner"], "daemon");
    assert_eq!(me.job(1)["result"]["bytes"], rig.path("busy.probe").metadata().unwrap().len());
    busy.assert_unharmed();
}

#[test]
fn a_job_ends_with_its_command_unless_it_is_detached() {
    let rig = Rig::start("");
    let (me, mut busy) = (rig.me(), rig.me().busy());
    let arguments = ["profile", "-o", "p.bb", "--pid", &busy.pid().to_string()];
    let mut attached = me.probe(&arguments).spawn().unwrap();
    await_job(&me, 1);
    attached.kill().and_then(|()| attached.wait()).unwrap();
    me.ended(1, "cancelled");

    let id = detach(&me, &arguments);
    me.await_event(id, "progress");
    assert_eq!(json(&mut me.probe(&["jobs", "--json"]))["jobs"][0]["state"], "running");
    assert_eq!(
        text(&succeed(&mut me.probe(&["jobs", "cancel", "2"])).stdout),
        "job 2: cancelled\n"
    );
    fail(&mut me.probe(&["jobs", "wait", "2"]), 1);
    busy.assert_unharmed();
}

#[test]
fn a_detached_program_has_the_clients_folder_and_environment_and_outlives_the_daemon() {
    let mut rig = Rig::start("");
    let script = r#"echo "$GREETING"; ls /proc/self/fd | wc -l; exec ./busy"#;
    detach(&rig.me(), &["record", "--", "sh", "-c", script]);
    let log = rig.path("probe.out");
    let lines =
        || -> Vec<String> { text(&std::fs::read(&log).unwrap()).lines().map(Into::into).collect() };
    let pid = eventually(|| lines().get(2)?.parse().ok());
    rig.end(Signal::SIGKILL);
    kill(Pid::from_raw(pid), Signal::SIGUSR1).unwrap();
    eventually(|| lines().contains(&"unharmed".into()).then_some(()));
    // The standard three, and the folder that `ls` reads.
    assert_eq!(lines()[..2], ["hello", "4"]);
}

#[test]
fn cancelling_a_commands_own_job_lets_its_program_run_on() {
    let rig = Rig::start("");
    let me = rig.me();
    let mut busy = Busy::start(me.probe(&["profile", "-o", "p.bb", "--", "./busy"]));
    me.post("/v1/jobs/1/stop").refused(409, "its own `probe` command");
    busy.await_work();
    succeed(&mut me.probe(&["jobs", "cancel", "1"]));
    busy.await_work();
    busy.assert_unharmed();
    busy.process.wait().unwrap();
    assert!(!rig.path("p.bb").exists());
}

#[test]
fn a_worker_runs_on_its_clients_cores_and_under_its_limits() {
    let rig = Rig::start("");
    let (me, busy) = (rig.me(), rig.me().busy());
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let mut client = me.command("nice");
    client
        .args(["-n", "19", "taskset", "-c", &core, "prlimit", "--fsize=123456789"])
        .arg(me.binary());
    succeed(client.args(["profile", "--detach", "-o", "p.bb", "--pid", &busy.pid().to_string()]));
    let worker = procfs::process::Process::new(rig.worker()).unwrap();
    assert_eq!(me.job(1)["cores"].to_string(), format!("[{core}]"));
    assert_eq!(status_field(worker.pid, "Cpus_allowed_list"), core);
    assert_eq!(worker.stat().unwrap().nice, 19);
    let limit = worker.limits().unwrap().max_file_size.hard_limit;
    assert!(matches!(limit, procfs::process::LimitValue::Value(123_456_789)));
}

#[test]
fn without_a_daemon_a_program_still_runs_and_other_commands_say_why_not() {
    let rig = Rig::new();
    let me = rig.me();
    let launched = me.probe(&["profile", "-o", "p.bb", "--", "echo", "ran"]).output().unwrap();
    assert_eq!(text(&launched.stdout), "ran\n");
    assert!(text(&launched.stderr).contains("going on without the daemon"));
    for (arguments, code, words) in [
        (&["jobs"][..], 1, "cannot reach a daemon"),
        (&["events"], 1, "cannot reach a daemon"),
        (&["run", "p.probe", "--socket", "socket"], 1, "cannot reach a daemon"),
        (&["record", "--detach", "--", "true"], 125, "cannot reach a daemon"),
        (&["run", "-", "--detach"], 2, "name a file"),
        (&["doctor", "--detach"], 2, "works only with record"),
    ] {
        let said = fail(&mut me.probe(arguments), code);
        assert!(said.contains(words), "{arguments:?}: {said}");
    }
}

#[test]
fn a_job_is_checkpointed_and_restarted_by_workers() {
    let rig = Rig::start("");
    let (me, log) = (rig.me(), rig.path("job.log"));
    let mut job = me.command(rig.path("busy"));
    job.stdin(Stdio::null()).stderr(Stdio::null()).stdout(std::fs::File::create(&log).unwrap());
    let mut job = job.spawn().unwrap();
    let said = || text(&std::fs::read(&log).unwrap());
    eventually(|| said().ends_with('\n').then_some(()));
    let saving = detach(&me, &["checkpoint", &job.id().to_string(), "-o", "job.image", "--kill"]);
    me.ended(saving, "finished");
    assert!(!job.wait().unwrap().success());

    let restarted =
        detach(&me, &["restart", "job.image", "--relocate", "/a=/b", "--relocate", "/c=/d"]);
    let worker = procfs::process::Process::new(rig.worker()).unwrap();
    let has_both = |words: Vec<String>| {
        words.iter().filter(|word| word.starts_with("--relocate=")).count() == 2
    };
    eventually(|| has_both(worker.cmdline().unwrap()).then_some(()));
    let is_computing = |process: &procfs::process::Process| {
        process.cmdline().is_ok_and(|words| words == [rig.path("busy").to_string_lossy()])
            && process.stat().is_ok_and(|stat| stat.utime >= procfs::ticks_per_second() / 10)
    };
    let program =
        eventually(|| procfs::process::all_processes().unwrap().flatten().find(is_computing));
    kill(Pid::from_raw(program.pid), Signal::SIGUSR1).unwrap();
    assert_eq!(me.ended(restarted, "finished")["exit_status"], 0);
    assert_eq!(said(), format!("{}\nunharmed\n", job.id()));
}
