//! A daemon whose database is damaged, gone or out of date keeps every probe, for its owner alone.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::rig::{Rig, User};
use crate::release::{copy_contents, releases};
use crate::support::{fail, is_root, text};

fn upload(user: &User, contents: &str) -> Value {
    user.ask("POST", "/v1/probes", contents.as_bytes()).json(201)["id"].clone()
}

fn listed(user: &User) -> Vec<Value> {
    user.get("/v1/probes").json(200)["probes"].as_array().unwrap().clone()
}

/// Each probe that the user sees, newest first, as `ID:CONTENTS`.
fn fetched(user: &User) -> Vec<String> {
    let fetch = |id: &Value| format!("{id}:{}", text(&user.get(&format!("/v1/probes/{id}")).body));
    listed(user).iter().map(|probe| fetch(&probe["id"])).collect()
}

/// Stops the daemon, does `work`, and starts it again.
fn while_stopped(rig: &mut Rig, work: impl FnOnce(&Rig)) {
    rig.end(Signal::SIGTERM);
    work(rig);
    rig.launch(rig.daemon());
}

fn copy(rig: &Rig, from: &str, to: &str) {
    fs::copy(rig.path(from), rig.path(to)).unwrap();
}

fn remove_database(rig: &Rig) {
    fs::remove_file(rig.path("state/probe.db")).unwrap();
}

#[test]
fn a_damaged_database_is_refused_and_its_probes_are_adopted_without_it() {
    let mut rig = Rig::start("[limits]\nquota_per_user = '14k'");
    for contents in ["one", "two", "three"] {
        upload(&rig.me(), contents);
    }
    rig.me().ask("DELETE", "/v1/probes/1", b"");
    while_stopped(&mut rig, |rig| {
        let database = fs::read(rig.path("state/probe.db")).unwrap();
        fs::write(rig.path("state/probe.db"), &database[..6000]).unwrap();
        assert!(fail(&mut rig.daemon(), 1).contains("move probe.db* aside"));
        remove_database(rig);
    });
    let me = rig.me();
    assert_eq!(upload(&me, "four"), 4);
    assert_eq!(fetched(&me), ["4:four", "3:three", "2:two"]);
    me.ask("POST", "/v1/probes", b"five").refused(507, "quota");
}

#[test]
fn an_older_database_gains_the_newer_probes_and_loses_the_discarded() {
    let mut rig = Rig::start("");
    upload(&rig.me(), "one");
    upload(&rig.me(), "two");
    while_stopped(&mut rig, |rig| copy(rig, "state/probe.db", "backup"));
    upload(&rig.me(), "three");
    rig.me().ask("DELETE", "/v1/probes/2", b"");
    while_stopped(&mut rig, |rig| copy(rig, "backup", "state/probe.db"));
    assert_eq!(fetched(&rig.me()), ["3:three", "1:one"]);
}

#[test]
fn two_probes_that_were_given_one_id_both_stay() {
    let mut rig = Rig::start("");
    upload(&rig.me(), "first");
    while_stopped(&mut rig, |rig| fs::rename(rig.path("state"), rig.path("earlier")).unwrap());
    upload(&rig.me(), "second");
    while_stopped(&mut rig, |rig| {
        copy_contents(&rig.path("earlier/probes"), &rig.path("state/probes"));
        fs::write(rig.path("state/probes/notes"), "the operator's").unwrap();
    });
    assert_eq!(fetched(&rig.me()), ["2:first", "1:second"]);
    assert!(rig.path("state/probes/notes").exists());
}

#[test]
fn the_log_of_a_database_that_was_moved_away_is_kept() {
    let mut rig = Rig::start("");
    upload(&rig.me(), "one");
    rig.end(Signal::SIGKILL);
    let log = fs::read(rig.path("state/probe.db-wal")).unwrap();
    remove_database(&rig);
    rig.launch(rig.daemon());
    assert_eq!(fetched(&rig.me()), ["1:one"]);
    let mut files = rig.path("state").read_dir().unwrap();
    assert!(
        !log.is_empty() && files.any(|it| fs::read(it.unwrap().path()).is_ok_and(|it| it == log))
    );
}

#[test]
fn an_adopted_probe_is_its_owners_alone() {
    require!(is_root(), "root");
    let mut rig = Rig::start("");
    let uids = ["hers", "his"].map(|contents| {
        let user = rig.stranger();
        upload(&user, contents);
        user.uid.unwrap()
    });
    while_stopped(&mut rig, remove_database);
    let [her, him] = uids.map(|uid| rig.user(uid));
    assert_eq!([fetched(&her), fetched(&him)], [["1:hers"], ["2:his"]]);
    him.get("/v1/probes/1").refused(404, "no probe 1 of yours");
}

/// The first release's folder has one probe of root's and two of user 1000's, in files that do not name their owners.
#[test]
fn probes_of_unknown_owners_are_roots_until_their_database_is_back() {
    require!(is_root(), "root");
    let mut rig = Rig::new();
    fs::create_dir(rig.path("state")).unwrap();
    copy_contents(&releases()[0].join("daemon/state"), &rig.path("state"));
    fs::rename(rig.path("state/probe.db"), rig.path("backup")).unwrap();
    rig.launch(rig.daemon());
    let owners =
        |rig: &Rig| json!(listed(&rig.me()).iter().map(|it| &it["owner"]).collect::<Vec<_>>());
    assert_eq!(owners(&rig), json!([0, 0, 0]));

    while_stopped(&mut rig, |rig| copy(rig, "backup", "state/probe.db"));
    assert_eq!(owners(&rig), json!([1000, 1000, 0]));
    let before = fetched(&rig.me());
    while_stopped(&mut rig, remove_database);
    assert_eq!((owners(&rig), fetched(&rig.me())), (json!([1000, 1000, 0]), before));
}
