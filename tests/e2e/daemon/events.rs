//! The event stream: filters, resuming, and subscribers that fall behind.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::rig::{Rig, json_lines, kinds};
use crate::support::{succeed, text};

fn notice(connection: &mut UnixStream, text: &str) {
    writeln!(connection, "{}", json!({"kind": "notice", "text": text})).unwrap();
}

fn finish(mut connection: UnixStream) {
    writeln!(connection, "{}", json!({"kind": "end", "exit_status": 0})).unwrap();
}

/// HTTP/1.0 has no chunks, so the lines come as they are.
fn subscribe(rig: &Rig) -> impl Iterator<Item = Value> + use<> {
    let reader: BufReader<_> = rig.raw("GET /v1/events HTTP/1.0", "").1;
    reader.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap())
}

#[test]
fn events_are_filtered_and_resumed_even_after_a_restart() {
    let mut rig = Rig::start("");
    for words in ["first", "second\n\u{1b}[2J"] {
        let (id, mut connection) = rig.client_job();
        writeln!(connection, "not JSON\n{}", json!({"kind": "job_finished"})).unwrap();
        notice(&mut connection, words);
        finish(connection);
        rig.me().ended(id, "finished");
    }
    let all = rig.me().events("follow=false");
    assert_eq!(kinds(&all), ["job_started", "notice", "job_finished"].repeat(2));
    assert!(all.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));

    rig.end(Signal::SIGKILL);
    rig.launch(rig.daemon());
    let me = rig.me();
    assert_eq!(me.events("job=2"), all[3..]);
    assert_eq!(me.events("after=4&follow=false"), all[4..]);
    assert_eq!(me.events("job=1&kind=notice"), all[1..2]);
    me.get("/v1/events?kind=gossip").refused(400, "job_started");
    me.get("/v1/events?after=99").refused(400, "the last is 6");
    me.get("/v1/events?job=99").refused(404, "no job 99");

    let printed = succeed(&mut me.probe(&["events", "--json", "--after", "2", "--no-follow"]));
    assert_eq!(json_lines(&printed.stdout), all[2..]);
    let shown = text(&succeed(&mut me.probe(&["events", "--job", "2", "--kind", "notice"])).stdout);
    assert!(
        shown.contains("job 2  notice") && shown.lines().count() == 1 && !shown.contains('\u{1b}')
    );

    let mut live = subscribe(&rig);
    let _job = rig.client_job();
    assert_eq!(live.next().unwrap()["seq"], 7);
}

#[test]
fn a_stalled_subscriber_delays_nobody_and_is_told_what_it_missed() {
    let rig = Rig::start("[limits]\nkept_events = 10");
    let (mut stalled, mut prompt) = (subscribe(&rig), subscribe(&rig));
    let (_, mut connection) = rig.client_job();
    assert_eq!(prompt.next().unwrap()["kind"], "job_started");
    let padding = "x".repeat(2000);
    for round in 0..15 {
        (0..100).for_each(|_| notice(&mut connection, &padding));
        assert!(
            prompt
                .by_ref()
                .take(100)
                .zip(2 + round * 100..)
                .all(|(event, seq)| event["seq"] == seq)
        );
    }
    finish(connection);
    let last = prompt.next().unwrap();

    let (mut next, mut gaps) = (1, 0);
    for event in stalled.by_ref().take_while(|event| *event != last) {
        let missed = event["kind"] == "missed";
        assert_eq!(event[if missed { "from" } else { "seq" }], next, "{event}");
        next = event[if missed { "to" } else { "seq" }].as_i64().unwrap() + 1;
        gaps += i32::from(missed);
    }
    assert_eq!((last["seq"].as_i64(), gaps), (Some(next), 1));
}
