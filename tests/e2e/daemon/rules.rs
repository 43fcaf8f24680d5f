//! Watch rules. Each names an executable, user or cgroup that only its test has.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::rig::{Busy, Rig, copy_program, eventually, json_lines, signal};
use super::rights::{Cgroup, start_as_the_unit_does};
use crate::support::{fail, is_root, succeed, text};

fn rule(condition: &str) -> String {
    format!("[[watch.rule]]\nname = 'mine'\n{condition}\nafter = '500ms'\nduration = '1h'\n")
}

fn rule_for_busy(rig: &Rig) -> String {
    rule(&format!("executable = {:?}", rig.path("busy")))
}

fn await_log(rig: &Rig, words: &str) -> Value {
    let line = eventually(|| {
        rig.log()
            .split_inclusive('\n')
            .find(|line| line.contains(words) && line.ends_with('\n'))
            .map(String::from)
    });
    json_lines(line.as_bytes()).remove(0)
}

fn await_jobs(rig: &Rig, count: usize) -> Vec<Value> {
    eventually(|| Some(rig.me().jobs()).filter(|jobs| jobs.len() >= count))
}

#[test]
fn scanning_records_each_matching_process_once_and_in_turn() {
    let mut rig = Rig::new();
    rig.configure(&format!(
        "[watch]\nebpf = false\njobs = 1\nmax_overhead = 7.5\n{}",
        rule_for_busy(&rig)
    ));
    copy_program(&rig.path("busy"), &rig.path("other"));
    let (mut first, _other) = (rig.me().busy(), Busy::start(rig.me().command(rig.path("other"))));
    rig.launch(rig.daemon());
    let me = rig.me();
    assert_eq!(await_log(&rig, "watching")["source"], "proc");
    assert_eq!(await_jobs(&rig, 1)[0]["pid"], first.pid());

    let second = me.busy();
    me.await_enough(1);
    let arguments = procfs::process::Process::new(rig.worker()).unwrap().cmdline().unwrap();
    assert!(arguments.contains(&"--max-overhead=7.5".into()), "{arguments:?}");
    let recorded = me.stop_recording(1, "finished");
    assert!(recorded["rule"] == "mine" && recorded["probe"] == 1, "{recorded}");
    let jobs = await_jobs(&rig, 2);
    assert_eq!((jobs.len(), &jobs[0]["pid"]), (2, &json!(second.pid())));
    assert!(jobs[0]["started"].as_f64() >= recorded["ended"].as_f64());
    first.assert_unharmed();
}

#[test]
fn tracepoints_find_a_users_process_and_that_user_gets_the_job() {
    require!(is_root(), "root");
    let mut rig = Rig::new();
    let uid = rig.stranger().uid.unwrap();
    rig.configure(&rule(&format!("user = {uid}\nexecutable = 'busy'")));
    start_as_the_unit_does(&mut rig);
    assert_eq!(await_log(&rig, "watching")["source"], "ebpf");

    let _not_theirs = rig.me().busy();
    let mut command = rig.me().command(rig.path("busy"));
    std::os::unix::process::CommandExt::gid(&mut command, uid);
    std::os::unix::process::CommandExt::uid(&mut command, uid);
    let started = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let mut busy = Busy::start(command);
    let jobs = await_jobs(&rig, 1);
    assert_eq!(
        (jobs.len(), &jobs[0]["pid"], &jobs[0]["owner"]),
        (1, &json!(busy.pid()), &json!(uid))
    );
    assert!(jobs[0]["started"].as_f64().unwrap() >= started + 0.5);
    rig.me().await_event(1, "interval");
    busy.assert_unharmed();
}

#[test]
fn a_rule_matches_a_cgroup() {
    let mut rig = Rig::new();
    let cgroup = is_root().then(|| Cgroup::new(&rig)).flatten();
    require!(cgroup.is_some(), "the right to make a cgroup");
    let cgroup = cgroup.unwrap();
    rig.configure(&rule(&format!("cgroup = {:?}", cgroup.name)));
    rig.launch(rig.daemon());
    let mut inside = cgroup.command();
    inside.arg(rig.path("busy"));
    let (_outside, inside) = (rig.me().busy(), Busy::start(inside));
    let jobs = await_jobs(&rig, 1);
    assert_eq!((jobs.len(), &jobs[0]["pid"]), (1, &json!(inside.pid())));
}

#[test]
fn rules_are_read_again_on_sighup_and_stop_at_their_quota() {
    let rig = Rig::start("");
    let _busy = rig.me().busy();
    rig.configure("[[watch.rule]]\nname = 'everything'");
    assert!(fail(rig.daemon().arg("--check"), 1).contains("every process"));
    signal(rig.process(), Signal::SIGHUP);
    await_log(&rig, "stay as they were");

    rig.configure(&format!("[watch]\nquota = '10k'\n{}", rule_for_busy(&rig)));
    assert!(text(&succeed(rig.daemon().arg("--check")).stdout).contains("after 500ms, for 1h"));
    signal(rig.process(), Signal::SIGHUP);
    assert_eq!(await_log(&rig, "quota is used up")["rule"], "mine");
    assert!(rig.me().jobs().is_empty());
}

#[test]
fn a_containers_uid_0_is_not_taken_for_root() {
    require!(is_root(), "root");
    let mut rig = Rig::new();
    let for_root = rule_for_busy(&rig).replace("'mine'", "'for root'\nuser = 'root'");
    let as_daemon = rule(&format!("executable = {:?}\nrecord_as = 'daemon'", rig.path("allowed")));
    let rules = [for_root, rule_for_busy(&rig), as_daemon.replace("mine", "allowed")];
    rig.configure(&rules.concat());
    copy_program(&rig.path("busy"), &rig.path("allowed"));
    rig.launch(rig.daemon());
    let start = |program: &str, options: &str| {
        let mut command = rig.me().command(program);
        command.args(options.split(' '));
        Busy::start(command)
    };
    for (program, options, what) in [
        ("unshare", "--mount ./busy", "its mount namespace"),
        ("setpriv", "--bounding-set=-kill ./busy", "its reduced capabilities"),
    ] {
        let confined = start(program, options);
        let refusal = await_log(&rig, what);
        assert_eq!((&refusal["rule"], &refusal["pid"]), (&json!("mine"), &json!(confined.pid())));
    }
    assert!(rig.me().jobs().is_empty());

    let _allowed = start("unshare", "--mount ./allowed");
    assert_eq!(await_jobs(&rig, 1)[0]["rule"], "allowed");
    let _roots_own = rig.me().busy();
    assert_eq!(await_jobs(&rig, 2)[0]["rule"], "for root");
}
