//! The page that `probe report` writes, as text and as Chromium lays it out.

use std::process::Command;
use std::time::{Duration, SystemTime};

use probe_daemon::fleet::history::{History, Record};
use probe_daemon::fleet::survey::Summary;
use probe_daemon::image::Reader;
use probe_daemon::model::*;
use probe_daemon::predict::predict;
use serde_json::{Value, json};

use super::Folder;
use crate::files::changed_probe;
use crate::support::{fail, installed, succeed, text};

const MARKUP: &str = "</title></code>\"><img src=x><script>1</script>";
const REPORT: &str = "report made.probe -o page.html --no-run";

/// A folder with `made.probe`: 54 s of work and 6 s of waiting, with markup wherever there is text.
fn made() -> Folder {
    let folder = Folder::with("");
    changed_probe(folder.0.path(), |manifest, _| {
        manifest.command.extend([MARKUP.into(), "x".repeat(300)]);
        manifest.origin.host = MARKUP.into();
        manifest.notes.push(MARKUP.into());
        for (phase, name) in
            manifest.phases.iter_mut().zip(["solve", MARKUP, "std::vector<int>::at"])
        {
            phase.functions = vec![name.into(), "y".repeat(300)];
        }
        let stretches = [(5.4, Some(2)), (32.4, Some(0)), (6.0, None), (16.2, Some(1))];
        manifest.timeline = stretches.map(|(seconds, phase)| Stretch { seconds, phase }).into();
    });
    folder
}

/// What a survey would record of a node on which the phases take `ratios` times as long.
fn surveyed(folder: &Folder, node: &str, ratios: [f64; 3]) -> Record {
    let bytes = std::fs::read(folder.path("made.probe")).unwrap();
    let manifest = Reader::open(&bytes[..]).unwrap().manifest().clone();
    let timing = |(window, entry): (usize, &WindowEntry)| WindowTiming {
        shared: false,
        window,
        verification: Verification::Exact,
        reason: None,
        seconds: entry.origin_seconds * ratios[entry.phase],
        error: 0.0,
        work: None,
        turn_seconds: None,
    };
    let windows = manifest.windows.iter().enumerate().map(timing).collect();
    Record {
        measured_at: SystemTime::now() - Duration::from_secs(60),
        probe: probe_daemon::fleet::digest(&bytes[..]).unwrap(),
        label: "solver".into(),
        node: node.to_owned().try_into().unwrap(),
        address: node.into(),
        cluster: "near".into(),
        partial: false,
        prediction: predict(&manifest, &Measurement { windows, ..Default::default() }).unwrap(),
    }
}

fn with_history() -> Folder {
    let folder = made();
    let history = History::create(&folder.path("history.db")).unwrap();
    history.add(&surveyed(&folder, "slow", [2.0, 1.0, 1.0])).unwrap();
    history.add(&surveyed(&folder, "fast", [0.5, 0.5, 1.0])).unwrap();
    history
        .add(&Record { probe: "another".into(), ..surveyed(&folder, "stranger", [1.0; 3]) })
        .unwrap();
    folder
}

fn survey_file(record: &Record) -> String {
    let mut node = json!(Summary::from(record));
    let rest = json!({"rank": 1, "tied": false, "reused": false, "prediction": record.prediction});
    node.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    let failed = json!({"node": "down", "cluster": "near", "error": "connection refused"});
    let ranking = json!({
        "file": "made.probe", "label": "solver", "probe": record.probe, "origin_seconds": 60,
        "nodes": [node], "failed": [failed],
    });
    json!({"probes": [ranking], "links": {}, "bytes_sent": {}}).to_string()
}

fn page(folder: &Folder, arguments: &str) -> String {
    succeed(&mut folder.probe(arguments));
    folder.read("page.html")
}

#[track_caller]
fn assert_in_order(page: &str, parts: &[&str]) {
    parts.iter().fold(page, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {rest}")).1
    });
}

#[test]
fn answers_the_five_questions_in_order() {
    let page = page(&with_history(), REPORT);
    #[rustfmt::skip]
    assert_in_order(&page, &[
        "How long will it take", "35.7 s (", "on fast, the fastest of 2", "slow", "92.4 s", "60.0 s",
        "How sure is that", "quality 100 %", "5 of 5", "same input and thread count",
        "What does the program do", "solve", "60 %", "std::vector&lt;int&gt;::at", "no phase",
        "Which phases gain or lose", "fast", "▼ 0.50×", "▼ 0.50×", ">1.00×", "slow", "▲ 1.54×", "▲ 2.00×",
        "What would a smaller probe cost", "probe reduce made.probe", "100 %",
    ]);
    assert!(!page.contains("stranger") && !page.contains("<img") && !page.contains("<script"));
}

#[test]
fn the_timeline_ends_at_the_origins_time_however_slow_the_recording_was() {
    let folder = Folder::with("");
    changed_probe(folder.0.path(), |manifest, _| {
        manifest.timeline = vec![Stretch { seconds: 90.0, phase: Some(0) }];
    });
    let axis = "<span>0 s</span><span>30.0 s</span><span>60.0 s</span>";
    assert_in_order(&page(&folder, REPORT), &["What does the program do", axis]);
}

#[test]
fn a_survey_file_adds_its_nodes_and_the_newest_result_counts() {
    let folder = with_history();
    let newer = Record { measured_at: SystemTime::now(), ..surveyed(&folder, "slow", [3.0; 3]) };
    folder.write("s.json", format!("\u{feff}{}\r\n", survey_file(&newer)));
    let arguments = format!("{REPORT} --survey s.json");
    let page = page(&folder, &arguments);
    assert_in_order(
        &page,
        &["fastest of 2", "168 s", "No prediction for down", "connection refused"],
    );

    for (contents, reason) in [
        (survey_file(&Record { probe: "another".into(), ..newer }), "a survey of another probe"),
        ("[]".into(), "not the output of `probe survey --json`"),
    ] {
        folder.write("s.json", contents);
        let message = fail(&mut folder.probe(&arguments), 1);
        assert!(message.contains(reason), "{message}");
        assert_eq!(folder.read("page.html"), page);
    }
}

#[test]
fn windows_that_fail_here_give_a_reason_and_no_number() {
    let page = page(&made(), "report made.probe -o page.html");
    assert_in_order(
        &page,
        &["No machine has a prediction", "No prediction for", "cover 0 % of the run"],
    );
}

#[test]
fn a_cut_probe_is_marked_and_a_damaged_one_refused() {
    let folder = made();
    let mut bytes = std::fs::read(folder.path("made.probe")).unwrap();
    fail(&mut folder.probe("report made.probe -o ./made.probe --no-run"), 1);
    assert_eq!(std::fs::read(folder.path("made.probe")).unwrap(), bytes);

    let near_end = bytes.len() - 100;
    bytes[near_end] ^= 1;
    folder.write("made.probe", &bytes);
    assert!(fail(&mut folder.probe(REPORT), 1).contains("cannot read made.probe"));
    assert!(!folder.path("page.html").exists());

    folder.write("made.probe", &bytes[..near_end]);
    assert_in_order(
        &page(&folder, REPORT),
        &["4 short windows", "ends early, after 4 of its 5 windows"],
    );
}

/// Shows the page in a frame of the given width, and returns what `report_facts.html` finds in it.
fn in_chromium(folder: &Folder, width: u32, dark: bool) -> Value {
    folder.write("facts.html", include_str!("report_facts.html"));
    let mut chromium = Command::new("chromium");
    #[rustfmt::skip]
    chromium.args([
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
        "--disable-component-update", "--disable-sync", "--allow-file-access-from-files", "--dump-dom",
    ]);
    // Chromium refuses to start as root with its sandbox on.
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)));
    chromium.arg(format!("--user-data-dir={}", folder.path("profile").display()));
    chromium.arg(format!("file://{}#{width}", folder.path("facts.html").display()));
    let dom = text(&succeed(chromium.env("HOME", folder.0.path())).stdout);
    let facts = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    serde_json::from_str(facts.unwrap().0).unwrap()
}

#[test]
fn chromium_shows_it_in_light_and_dark_and_on_a_phone() {
    require!(installed("chromium"), "chromium");
    let folder = with_history();
    page(&folder, REPORT);
    for (width, dark) in [(1200, false), (340, true)] {
        let facts = in_chromium(&folder, width, dark);
        let number = |key: &str| facts[key].as_f64().unwrap();
        assert_eq!(
            (number("overflow"), number("foreign"), number("sections")),
            (0.0, 0.0, 5.0),
            "{facts}"
        );
        assert_eq!(number("background") < 0.5, dark, "{facts}");
        assert!(number("contrast") >= 4.5 && number("smallestText") >= 11.0, "{facts}");
        assert!((number("barRatio") - 35.7 / 92.4).abs() < 0.01, "{facts}");
        assert!(facts["heading"].as_str().unwrap().contains("img src=x"), "{facts}");
    }
}
