//! Every program in `tests/programs` is recorded unharmed, and replays.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use probe_daemon::observe::{self, try_tier};

use super::{inspect, number, record, run};
use crate::support::{installed, program, repository, succeed, text};

type Tier = &'static [(&'static str, &'static str)];

/// This machine's best tiers, and settings that force the lesser ones.
const TIERS: [Tier; 3] = [
    &[],
    &[("PROBE_TIER", "ring"), ("PROBE_SNAPSHOT", "held-fork")],
    &[("PROBE_TIER", "ptrace"), ("PROBE_TOUCHED", "faults"), ("PROBE_SNAPSHOT", "partial")],
];

/// On a busy machine, a window that touches pages very fast can come out too brief, and a run may have no other.
const TRIES: u32 = 3;

fn record_and_run(binary: &Path, tiers: &[Tier]) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let plain = succeed(Command::new(binary).current_dir(&folder));
    for tier in tiers {
        let case = format!("{} with {tier:?}", binary.display());
        // Shorter windows are quicker to cut, and need the same of a tier.
        let flags: &[_] =
            if tier.is_empty() { &[] } else { &["--window", "4ms", "--warmup", "1ms"] };
        for tries_left in (0..TRIES).rev() {
            let mut recorder = record(&file, flags, [binary]);
            let recorded =
                recorder.current_dir(&folder).envs(tier.iter().copied()).output().unwrap();
            let said = text(&recorded.stderr);
            assert_eq!(text(&recorded.stdout), text(&plain.stdout), "{case}: {said}");
            if tries_left == 0 || !said.contains("too little of it could be replayed to be timed") {
                assert!(recorded.status.success(), "{case}: {said}");
                break;
            }
        }
        let prediction = run(&file);
        assert_eq!(
            number(&prediction["quality"]).round(),
            number(&inspect(&file)["quality"]).round(),
            "{case}: {prediction:#}"
        );
    }
}

#[test]
fn every_program_is_recorded_unharmed_and_replays_on_the_ebpf_tier() {
    require!(try_tier(observe::Tier::Ebpf).is_ok(), "the ebpf tier");
    record_every_program(&TIERS[..1]);
}

#[test]
fn every_program_is_recorded_unharmed_and_replays_on_the_lesser_tiers() {
    record_every_program(&TIERS[1..]);
}

fn record_every_program(tiers: &[Tier]) {
    let sources =
        repository().join("tests/programs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut sources: Vec<_> =
        sources.filter(|path| path.extension().is_some_and(|extension| extension == "c")).collect();
    sources.sort();
    assert!(!sources.is_empty());
    let queue = Mutex::new(sources.iter());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while let Some(source) = next() {
                    record_and_run(&program(source.file_stem().unwrap().to_str().unwrap()), tiers);
                }
            });
        }
    });
}

/// Builds a source in `tests/programs` with another toolchain, and records that.
fn record_built_by(compiler: &[&str], source: &str) {
    require!(installed(compiler[0]), compiler[0]);
    let folder = tempfile::tempdir().unwrap();
    let (binary, source) =
        (folder.path().join("built"), repository().join("tests/programs").join(source));
    let mut build = Command::new(compiler[0]);
    succeed(
        build.args(&compiler[1..]).arg("-o").arg(&binary).arg(source).env("GOCACHE", folder.path()),
    );
    record_and_run(&binary, &TIERS[..1]);
}

#[test]
fn a_go_program_is_recorded_unharmed_and_replays() {
    record_built_by(&["go", "build"], "replay/sorters.go");
}

#[test]
fn a_musl_program_is_recorded_unharmed_and_replays() {
    record_built_by(&["musl-gcc", "-O2", "-pthread"], "threads_busy.c");
}

#[test]
fn random_bytes_from_the_vdso_are_drawn_again_alike() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(&mut record(&file, &[], [program("vdso_random")]));
    let prediction = run(&file);
    assert_eq!(number(&prediction["quality"]), 100.0);
    assert_eq!(prediction["phases"][0]["verification"], "exact");
}

fn holds(file: &Path, secret: &str) -> bool {
    let mut reader = probe_daemon::image::Reader::open(std::fs::File::open(file).unwrap()).unwrap();
    let pages = std::iter::from_fn(|| reader.next_window().unwrap())
        .flat_map(|(_, window)| window.pages.into_values());
    pages.into_iter().any(|page| memchr::memmem::find(&page[..], secret.as_bytes()).is_some())
}

#[test]
fn the_environment_is_blanked_unless_a_window_reads_it() {
    let (binary, folder) = (program("replay/environment"), tempfile::tempdir().unwrap());
    let file = folder.path().join("p.probe");
    for (mode, kept) in [("beside", false), ("read", true)] {
        succeed(
            record(&file, &[], [binary.as_os_str(), mode.as_ref()])
                .env_clear()
                .env("SECRET", "hunter2-hunter2"),
        );
        assert_eq!(holds(&file, "hunter2-hunter2"), kept, "{mode}");
        assert_eq!(run(&file)["phases"][0]["verification"], "exact");
    }
}

#[test]
fn floats_that_a_window_writes_out_keep_their_bits() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(&mut record(&file, &[], [program("replay/writes_floats")]));
    assert_eq!(run(&file)["phases"][0]["verification"], "exact");
}
