//! Who may do what, with real other users, and a daemon that has only its systemd unit's capabilities.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::rig::{Busy, Rig, copy_program, eventually, status_field};
use crate::support::{PROBE, fail, is_root, repository, succeed, text};

const NONE: &str = "0000000000000000";
const BPF_AND_PERFMON: &str = "000000c000000000";

pub fn start_as_the_unit_does(rig: &mut Rig) {
    let unit = fs::read_to_string(repository().join("packaging/probe.service")).unwrap();
    let names = unit.lines().find_map(|line| line.strip_prefix("CapabilityBoundingSet=")).unwrap();
    let kept = names.to_lowercase().replace("cap_", ",+").replace(' ', "");
    let mut setpriv = Command::new("setpriv");
    setpriv.args(["--no-new-privs", &format!("--bounding-set=-all{kept}"), PROBE]);
    setpriv.env("SECRET", "of the daemon's");
    rig.launch(rig.daemon_under(setpriv));
}

fn system_daemon() -> Rig {
    let mut rig = Rig::new();
    start_as_the_unit_does(&mut rig);
    rig
}

/// A cgroup of the test's own, removed when dropped.
pub struct Cgroup {
    pub name: String,
    folder: PathBuf,
}

impl Cgroup {
    pub fn new(rig: &Rig) -> Option<Self> {
        let name = format!("/probe-test{}", rig.folder.path().file_name()?.display());
        let roots = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
        let root =
            roots.into_iter().find(|root| fs::exists(format!("{root}/cgroup.procs")).unwrap())?;
        let folder = PathBuf::from(format!("{root}{name}"));
        fs::create_dir(&folder).ok().map(|()| Self { name, folder })
    }

    /// A shell that joins the cgroup and executes its arguments.
    pub fn command(&self) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ >"$0" && exec "$@""#]).arg(self.folder.join("cgroup.procs"));
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        eventually(|| fs::remove_dir(&self.folder).ok());
    }
}

#[test]
fn a_researcher_gets_the_ebpf_tier_and_nothing_else() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let alice = rig.stranger();
    let mut busy = alice.busy();
    let mut record =
        alice.probe(&["record", "--detach", "-o", "p.probe", "--pid", &busy.pid().to_string()]);
    succeed(record.env("PROBE_TIER", "ptrace").env("LD_BIND_NOW", "1"));
    alice.await_event(1, "interval");

    let (worker, uid) = (rig.worker(), alice.uid.unwrap());
    assert_eq!(status_field(worker, "Uid"), format!("{uid}\t{uid}\t{uid}\t{uid}"));
    assert_eq!(status_field(worker, "Groups"), "");
    assert_eq!(status_field(worker, "CapPrm"), BPF_AND_PERFMON);
    assert_eq!(status_field(worker, "CapAmb"), NONE);
    let environment = text(&fs::read(format!("/proc/{worker}/environ")).unwrap());
    assert!(
        ["SECRET", "LD_", "ptrace"].iter().all(|word| !environment.contains(word)),
        "{environment}"
    );
    let open = fs::read_dir(format!("/proc/{worker}/fd")).unwrap().flatten();
    let open: Vec<_> = open.filter_map(|entry| entry.path().read_link().ok()).collect();
    assert!(open.iter().any(|file| file == "anon_inode:bpf-prog"), "{open:?}");
    assert!(!open.iter().any(|file| file.starts_with(rig.path("state"))), "{open:?}");
    alice.submit(json!({"kind": "record", "pid": worker})).refused(403, "may not trace");

    alice.stop_recording(1, "finished");
    let file = alice.home.join("p.probe").metadata().unwrap();
    assert_eq!((file.uid(), file.mode() & 0o777), (uid, 0o600));
    busy.assert_unharmed();
}

#[test]
fn a_launched_program_has_its_clients_groups_and_cgroup_and_no_capability() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let (alice, cgroup) = (rig.stranger(), Cgroup::new(&rig));
    require!(cgroup.is_some(), "the right to make a cgroup");
    let (uid, cgroup) = (alice.uid.unwrap(), cgroup.unwrap());
    let mut client = cgroup.command();
    client.args([
        "setpriv",
        &format!("--reuid={uid}"),
        &format!("--regid={uid}"),
        "--groups=77,78",
    ]);
    client.arg(alice.binary()).current_dir(&alice.home).env("PROBE_SOCKET", rig.path("socket"));
    succeed(client.args([
        "profile",
        "--detach",
        "-o",
        "p.bb",
        "--",
        "cat",
        "/proc/self/status",
        "/proc/self/cgroup",
    ]));
    alice.events("job=1");

    let seen = fs::read_to_string(alice.home.join("probe.out")).unwrap();
    let capabilities =
        ["CapInh", "CapPrm", "CapEff", "CapAmb"].map(|set| format!("{set}:\t{NONE}"));
    let others = [
        format!("Uid:\t{uid}\t{uid}\t{uid}"),
        "Groups:\t77 78".into(),
        format!("0::{}", cgroup.name),
    ];
    for line in capabilities.iter().chain(&others) {
        assert!(seen.contains(line), "{line} is not in {seen}");
    }
}

#[test]
fn a_client_whose_cgroup_cannot_be_read_gets_no_worker() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let outer = Cgroup::new(&rig);
    require!(outer.is_some(), "the right to make a cgroup");
    let folder = outer.as_ref().unwrap().folder.join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    let in_latin_1 = Cgroup { name: String::new(), folder };
    let mut client = in_latin_1.command();
    client.args([PROBE, "record", "--detach", "--", "true"]);
    client.current_dir(&rig.folder).env("PROBE_SOCKET", rig.path("socket"));
    assert!(fail(&mut client, 125).contains("cannot inspect"));
    assert!(rig.me().jobs().is_empty());
}

#[test]
fn a_user_watches_only_what_they_could_trace() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let (alice, bob) = (rig.stranger(), rig.stranger());
    let mut private = alice.command(rig.path("busy"));
    private.arg("private");
    let set_uid = rig.path("set-uid");
    copy_program(&rig.path("busy"), &set_uid);
    std::os::unix::fs::chown(&set_uid, bob.uid, None).unwrap();
    fs::set_permissions(&set_uid, Permissions::from_mode(0o4755)).unwrap();

    for command in [
        bob.command(rig.path("busy")),
        rig.me().command(rig.path("busy")),
        private,
        alice.command(set_uid),
    ] {
        let mut busy = Busy::start(command);
        for kind in ["record", "profile"] {
            let request =
                json!({"kind": kind, "pid": busy.pid(), "output": alice.home.join("out")});
            alice.submit(request).refused(403, "may not trace");
        }
        busy.assert_unharmed();
    }
    let daemon = rig.process().id().to_string();
    assert!(fail(&mut alice.probe(&["record", "--pid", &daemon]), 125).contains("may not trace"));
    assert!(alice.jobs().is_empty());
}

#[test]
fn a_lent_capability_does_not_sample_a_child_that_the_user_could_not() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let alice = rig.stranger();
    copy_program(&rig.path("busy"), &rig.path("hidden"));
    // The first line says that the child is private, and only then does the parent start.
    let mut tree = alice.command("bash");
    tree.args([
        "-c",
        "read -r _ < <(exec setpriv --pdeathsig KILL ../hidden private); exec ../busy",
    ]);
    let busy = Busy::start(tree);
    let id = alice
        .start(json!({"kind": "profile", "pid": busy.pid(), "output": alice.home.join("p.bb")}));
    alice.await_event(id, "progress");
    busy.await_work();
    alice.post(&format!("/v1/jobs/{id}/stop")).json(200);
    alice.ended(id, "finished");
    let map = fs::read_to_string(alice.home.join("p.bb.map")).unwrap();
    assert!(map.contains("/busy") && !map.contains("/hidden"), "{map}");
}

#[test]
fn a_user_sees_only_their_own_jobs_events_and_probes() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let (alice, bob, root) = (rig.stranger(), rig.stranger(), rig.me());
    let busy = alice.busy();
    let id = alice.start_recording(&busy);
    let probe = alice.ask("POST", "/v1/probes", b"hers").json(201)["id"].clone();

    assert!(bob.jobs().is_empty() && bob.events("follow=false").is_empty());
    assert_eq!(bob.get("/v1/probes").json(200)["probes"], json!([]));
    for (method, target) in [
        ("GET", format!("/v1/jobs/{id}")),
        ("GET", format!("/v1/jobs/{id}/probe")),
        ("GET", format!("/v1/events?job={id}")),
        ("POST", format!("/v1/jobs/{id}/cancel")),
        ("POST", format!("/v1/jobs/{id}/stop")),
        ("GET", format!("/v1/probes/{probe}")),
        ("DELETE", format!("/v1/probes/{probe}")),
    ] {
        bob.ask(method, &target, b"").refused(404, "no ");
    }
    bob.submit(json!({"kind": "run", "probe": probe})).refused(404, "no probe");
    fail(bob.command("ls").arg(rig.path("state")), 2);

    assert_eq!(root.get(&format!("/v1/probes/{probe}")).body, b"hers");
    assert_eq!(root.post(&format!("/v1/jobs/{id}/cancel")).json(200)["state"], "cancelled");
}

#[test]
fn a_clients_paths_are_opened_with_its_own_rights() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let (alice, bob) = (rig.stranger(), rig.stranger());
    let (his, link) = (bob.home.join("his"), alice.home.join("link"));
    fs::write(&his, "his").unwrap();
    std::os::unix::fs::symlink(&his, &link).unwrap();
    let busy = alice.busy();

    alice
        .submit(json!({"kind": "record", "command": ["true"], "log": link}))
        .refused(403, "cannot write");
    alice
        .submit(json!({"kind": "record", "command": ["true"], "directory": bob.home}))
        .refused(403, "cannot enter");
    for request in [
        json!({"kind": "run", "input": link}),
        json!({"kind": "run", "input": rig.path("state/probe.db")}),
        json!({"kind": "profile", "pid": busy.pid(), "output": his}),
        json!({"kind": "record", "pid": busy.pid(), "output": rig.path("roots.probe")}),
    ] {
        let error = alice.ended(alice.start(request), "failed")["error"].to_string();
        assert!(error.to_lowercase().contains("permission denied"), "{error}");
    }
    assert_eq!(fs::read_to_string(his).unwrap(), "his");
}

#[test]
fn a_confined_client_gets_no_unconfined_worker() {
    require!(is_root(), "root");
    let rig = system_daemon();
    let alice = rig.stranger();
    alice.events(&format!("job={}", alice.start(json!({"kind": "record", "command": ["true"]}))));
    rig.me().ask("POST", "/v1/probes", b"root's").json(201);
    for (wrapper, why) in [
        (["unshare", "--mount"], "mount namespace"),
        (["unshare", "--net"], "network namespace"),
        (["setpriv", "--bounding-set=-all"], "reduced capabilities"),
    ] {
        let confined = |arguments: &[&str]| {
            let mut command = rig.me().command(wrapper[0]);
            command.args([wrapper[1], PROBE]).args(arguments);
            command
        };
        let said = fail(&mut confined(&["record", "--detach", "--", "true"]), 125);
        assert!(said.contains(why), "{said}");
        assert_eq!(crate::support::json(&mut confined(&["jobs", "--json"]))["jobs"], json!([]));
        assert!(fail(&mut confined(&["jobs", "discard", "1"]), 1).contains("no probe 1"));
    }
    assert_eq!(rig.me().jobs().len(), 1);
    assert_eq!(rig.me().get("/v1/probes/1").body, b"root's");

    let confined = |arguments: &[&str]| {
        let mut command = rig.me().command("unshare");
        command.args(["--net", PROBE]).args(arguments);
        command
    };
    fail(&mut confined(&["run", "absent.probe"]), 1);
    let own = crate::support::json(&mut confined(&["jobs", "--json"]));
    assert_eq!(own["jobs"][0]["owner"], u32::MAX, "{own}");
}

#[test]
fn a_users_own_daemon_serves_nobody_else() {
    require!(is_root(), "root");
    let mut rig = Rig::new();
    let owner = rig.stranger();
    let (uid, daemon) = (owner.uid, rig.daemon_under(owner.command(owner.binary())));
    std::os::unix::fs::chown(&rig.folder, uid, uid).unwrap();
    rig.launch(daemon);
    assert_eq!(rig.path("socket").metadata().unwrap().mode() & 0o777, 0o600);
    rig.me().get("/v1/jobs").refused(403, "serves only");
    assert!(fail(&mut rig.me().probe(&["jobs"]), 1).contains("neither you nor root"));
}
