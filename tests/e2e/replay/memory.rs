//! The recorder's memory never costs the program, and the program's own is counted rightly.

use super::{inspect, number, record};
use crate::cgroup::Limited;
use crate::support::{is_root, program, succeed, text};

#[test]
fn snapshots_are_given_up_before_a_growing_program_needs_their_room() {
    require!(is_root(), "root");
    let binary = program("replay/grows");
    // Small snapshots wait until the end; a large one is cut, or even taken, as the program grows.
    let cases = [("20", "400", "copy"), ("100", "320", "fork"), ("100", "320", "held-fork")];
    for (first, more, method) in cases {
        // A recorder that gets no core in time is what the kernel kills. The program never is.
        let spared = (0..3).find_map(|_| {
            let Some(group) = Limited::new(480 << 20) else { return Some(None) };
            let folder = tempfile::tempdir().unwrap();
            let mut recorder =
                record(&folder.path().join("p.probe"), &["--max-overhead", "500"], [&binary]);
            let recorder = recorder.args([first, more]).env("PROBE_SNAPSHOT", method);
            let output = group.around(recorder).output().unwrap();
            assert_eq!(text(&output.stdout).len(), 17, "{method}: {}", text(&output.stderr));
            (group.kills() == 0).then_some(Some(output))
        });
        let Some(output) = spared.expect(method) else {
            skip!("this machine has no memory cgroup to write to")
        };
        let said = text(&output.stderr);
        let gave_up = output.status.code() == Some(125) && said.contains("memory limit");
        assert!(output.status.success() || gave_up, "{method}: {}: {said}", output.status);
    }
}

#[test]
fn pages_that_forks_share_count_once_in_the_peak() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(record(&file, &[], [program("replay/grows")]).args(["128", "0", "4"]));
    let mib = number(&inspect(&file)["peak_memory_bytes"]) / f64::from(1 << 20);
    assert!((128.0 + 3.0 * 16.0..128.0 + 5.0 * 16.0).contains(&mib), "{mib}");
}
