//! A daemon that is killed, stopped, started twice, or out of space.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::signal::Signal;
use serde_json::json;

use super::rig::{Busy, Rig, eventually, json_lines, signal};
use crate::support::{fail, is_root, text};

fn await_exit(pid: i32) {
    let state = || {
        procfs::process::Process::new(pid).and_then(|process| process.stat()).map(|stat| stat.state)
    };
    eventually(|| matches!(state(), Err(_) | Ok('Z')).then_some(()));
}

#[test]
fn sigkill_loses_nothing_finished_and_harms_no_program() {
    let mut rig = Rig::start("");
    let mut busy = rig.me().busy();
    let finished = rig.me().stop_recording(rig.me().start_recording(&busy), "finished");
    let probe = rig.me().get("/v1/jobs/1/probe").body;
    let running = rig.me().start_recording(&busy);
    rig.me().await_event(running, "window_captured");
    let worker = rig.worker();
    fs::write(rig.path("state/probes/unfinished-half"), "written").unwrap();

    rig.end(Signal::SIGKILL);
    await_exit(worker);
    assert!(rig.path("socket").exists());
    rig.launch(rig.daemon());

    let me = rig.me();
    assert_eq!(me.job(1), finished);
    assert_eq!(me.get("/v1/jobs/1/probe").body, probe);
    assert_eq!(me.job(running)["state"], "interrupted");
    assert_eq!(me.events(&format!("job={running}")).pop().unwrap()["state"], "interrupted");
    assert_eq!(rig.path("state/probes").read_dir().unwrap().count(), 1);
    busy.assert_unharmed();
}

#[test]
fn sigterm_lets_go_tells_subscribers_and_removes_the_socket() {
    let mut rig = Rig::start("");
    let mut busy = rig.me().busy();
    rig.me().start_recording(&busy);
    let worker = rig.worker();
    let (_, mut subscriber) = rig.raw("GET /v1/events?kind=job_failed HTTP/1.0", "");
    assert!(rig.end(Signal::SIGTERM).success());
    await_exit(worker);
    let mut heard = Vec::new();
    std::io::copy(&mut subscriber, &mut heard).unwrap();
    assert_eq!(json_lines(&heard)[0]["state"], "interrupted");
    assert!(!rig.path("socket").exists());
    busy.assert_unharmed();
}

#[test]
fn a_commands_own_job_survives_a_frozen_and_then_killed_daemon() {
    let mut rig = Rig::start("");
    let mut busy = Busy::start(rig.me().probe(&["profile", "-o", "p.bb", "--", "./busy"]));
    signal(rig.process(), Signal::SIGSTOP);
    busy.await_work();
    rig.end(Signal::SIGKILL);
    busy.await_work();
    busy.assert_unharmed();
    assert!(busy.process.wait().unwrap().success());
    assert!(text(&fs::read(rig.path("p.bb")).unwrap()).contains("\nT:"));
}

#[test]
fn a_killed_worker_fails_its_job_alone() {
    let rig = Rig::start("");
    let mut busy = rig.me().busy();
    let id = rig.me().start_recording(&busy);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(rig.worker()), Signal::SIGKILL).unwrap();
    assert_eq!(rig.me().ended(id, "failed")["error"], "its command was killed");
    busy.assert_unharmed();
}

#[test]
fn a_second_daemon_is_refused_and_the_first_serves_on() {
    let rig = Rig::start("");
    let second = |socket: &str, state: &str| {
        fail(&mut rig.me().probe(&["daemon", "--socket", socket, "--state-dir", state]), 1)
    };
    assert!(second("socket", "other").contains("another --socket"));
    assert!(second("other.socket", "state").contains("another --state-dir"));
    assert!(second("config.toml", "other").contains("not a socket"));
    fs::create_dir(rig.path("open")).unwrap();
    fs::set_permissions(rig.path("open"), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(second("other.socket", "open").contains("other users can change"));
    assert!(rig.me().jobs().is_empty() && rig.path("config.toml").exists());
}

#[test]
fn a_database_from_a_newer_version_is_left_alone() {
    let mut rig = Rig::start("");
    rig.end(Signal::SIGTERM);
    let database = rusqlite::Connection::open(rig.path("state/probe.db")).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    assert!(fail(&mut rig.daemon(), 1).contains("a newer Probe wrote it"));
}

#[test]
fn the_systemd_unit_is_well_formed() {
    require!(crate::support::installed("systemd-analyze"), "systemd");
    let folder = tempfile::tempdir().unwrap();
    let unit =
        fs::read_to_string(crate::support::repository().join("packaging/probe.service")).unwrap();
    let unit = unit.replace("=probe daemon", &format!("={} daemon", crate::support::PROBE));
    let path = folder.path().join("probe.service");
    fs::write(&path, unit).unwrap();
    let checked =
        Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(path).output().unwrap();
    assert!(
        checked.status.success() && !text(&checked.stderr).contains("probe.service"),
        "{checked:?}"
    );
}

/// A small file system, mounted until dropped.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(path: PathBuf) -> Option<Self> {
        fs::create_dir(&path).unwrap();
        let options = Some("size=8m,mode=700");
        mount(Some("tmpfs"), &path, Some("tmpfs"), MsFlags::empty(), options)
            .ok()
            .map(|()| Self(path))
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        umount2(&self.0, MntFlags::MNT_DETACH).unwrap();
    }
}

#[test]
fn a_full_disk_fails_one_job_and_not_the_daemon() {
    let mut rig = Rig::new();
    let disk = is_root().then(|| SmallDisk::mount(rig.path("state"))).flatten();
    require!(disk.is_some(), "the right to mount");
    rig.launch(rig.daemon());
    let (me, mut busy) = (rig.me(), rig.me().busy());
    let id = me.start_recording(&busy);
    me.await_enough(id);
    let mut ballast = fs::File::create(rig.path("state/ballast")).unwrap();
    while ballast.write_all(&[1; 4096]).is_ok() {}

    let failed = me.stop_recording(id, "failed");
    assert!(failed["error"].as_str().unwrap().contains("disk is full"), "{failed}");
    me.ask("POST", "/v1/probes", &[1; 100_000]).refused(507, "disk is full");
    busy.assert_unharmed();

    ballast.set_len(0).unwrap();
    let profile = json!({"kind": "profile", "command": [rig.path("busy"), "0.3"], "output": rig.path("p.bb")});
    me.ended(me.start(profile), "finished");
    eventually(|| (me.get("/v1/jobs?state=failed").json(200)["jobs"][0] == failed).then_some(()));
}
