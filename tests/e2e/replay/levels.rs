//! Probes on CPUs with fewer features than their origin's, and with more.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{LOOP_PROBE, inspect, number, record, run};
use crate::support::{fail, installed, json, probe, program, repository, succeed, text};

const V2: &str = "x86-64-v2";
const V3: &str = "x86-64-v3";

macro_rules! require_avx2 {
    () => {
        if !is_x86_feature_detected!("avx2") {
            skip!("this CPU has no level below its own");
        }
    };
}

fn run_at(level: &str, file: &Path) -> Command {
    let mut command = probe();
    command.args(["run", "--json", "--budget", "10ms", "--level", level]).arg(file);
    command
}

fn warns(prediction: &Value, words: &str) -> bool {
    prediction["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .any(|warning| warning.as_str().unwrap().contains(words))
}

/// Checks a probe whose origin ran AVX code of glibc's.
fn runs_variants(file: &Path) {
    let facts = inspect(file);
    assert!(facts["cpu_features"].to_string().contains("avx"), "{facts:#}");
    assert_eq!([&facts["architecture"], &facts["runs_on"]], ["x86-64", V2], "{facts:#}");
    for level in [V2, V3] {
        let prediction = json(&mut run_at(level, file));
        assert_eq!(number(&prediction["quality"]).round(), number(&facts["levels"][level]).round());
        assert_eq!(prediction["phases"][0]["verification"], "exact", "{prediction:#}");
        assert!(level == V3 || warns(&prediction, "ran the functions that glibc chooses"));
    }
}

#[test]
fn code_that_glibc_chose_needs_no_flag_even_in_a_reduced_probe() {
    require_avx2!();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    for work in ["strings", "maths", "copies"] {
        let said = text(&succeed(record(&file, &[], [program("replay/chosen")]).arg(work)).stderr);
        assert!(said.contains("this probe runs on any CPU with SSE4.2"), "{work}: {said}");
        runs_variants(&file);
    }
    succeed(probe().arg("reduce").arg(&file).arg("-o").arg(&file).args(["--quality", "75"]));
    assert!(number(&inspect(&file)["variant_bytes"]) > 0.0);
    assert_eq!(run(&file)["phases"][0]["verification"], "exact");
}

#[test]
fn a_live_static_program_gets_variants_too() {
    require_avx2!();
    let folder = tempfile::tempdir().unwrap();
    let (binary, file) = (folder.path().join("static"), folder.path().join("p.probe"));
    let source = repository().join("tests/programs/replay/chosen.c");
    succeed(
        Command::new("cc")
            .args(["-O2", "-fno-builtin", "-static", "-s", "-o"])
            .arg(&binary)
            .arg(source)
            .arg("-lm"),
    );
    let mut live = Command::new(binary).args(["strings", "100"]).spawn().unwrap();
    let mut recorder = probe();
    recorder.args(["record", "--duration", "2s", "--pid", &live.id().to_string(), "-o"]).arg(&file);
    let recorded = recorder.output().unwrap();
    live.kill().and_then(|()| live.wait()).unwrap();
    assert!(recorded.status.success(), "{}", text(&recorded.stderr));
    runs_variants(&file);
}

#[test]
fn code_that_nothing_steers_is_named_and_gives_no_prediction_below_its_level() {
    require_avx2!();
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let said = text(&succeed(record(&file, &[], [program("replay/features")]).arg("avx2")).stderr);
    assert!(said.contains("runs on any CPU with AVX2") && !said.contains("--level"), "{said}");
    assert!(
        said.contains("probe: features (") && said.contains("% of the run) needs avx, avx2"),
        "{said}"
    );
    let facts = inspect(&file);
    assert_eq!(facts["levels"], serde_json::json!({V2: 0.0, V3: 100.0, "x86-64-v4": 100.0}));
    assert_eq!(facts["runs_on"], V3);
    assert!(fail(&mut run_at(V2, &file), 1).contains("needs avx, avx2, which x86-64-v2 lacks"));
}

#[test]
fn a_switch_steers_its_library_and_a_wider_target_widens_the_interval_downwards() {
    require_avx2!();
    require!(installed("openssl"), "openssl");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    let command = "openssl speed -seconds 2 -bytes 16384 -evp chacha20";
    let said = text(&succeed(&mut record(&file, &[], command.split(' '))).stderr);
    assert!(said.contains("libcrypto.so.3 (OpenSSL, "), "{said}");
    assert!(
        said.contains("use: probe record --level x86-64-v") && said.contains(command),
        "{said}"
    );

    succeed(&mut record(&file, &["--level", V2], command.split(' ')));
    assert_eq!(inspect(&file)["runs_on"], V2);
    let (here, held) = (run(&file), json(&mut run_at(V2, &file)));
    assert!(warns(&here, "wider vectors") && !warns(&held, "wider vectors"), "{here:#}");
    assert!(
        number(&here["interval_seconds"][0]) < 0.7 * number(&here["predicted_seconds"]),
        "{here:#}"
    );
}

#[test]
fn switches_are_added_to_the_users_own() {
    let folder = tempfile::tempdir().unwrap();
    for flags in [&["--portable"][..], &["--level", V2]] {
        let mut recorder = record(&folder.path().join("p.probe"), flags, ["env"]);
        recorder.env("JAVA_TOOL_OPTIONS", "-Xmx1g").env("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-ERMS");
        let seen = text(&recorder.output().unwrap().stdout);
        for start in [
            "JAVA_TOOL_OPTIONS=-Xmx1g -XX:UseAVX=0",
            "GLIBC_TUNABLES=glibc.cpu.hwcaps=-ERMS,-AVX",
            "OPENBLAS_CORETYPE=Nehalem",
        ] {
            assert!(seen.lines().any(|line| line.starts_with(start)), "{start}: {seen}");
        }
        assert_eq!(seen.contains("NPY_DISABLE_CPU_FEATURES=AVX "), is_x86_feature_detected!("avx"));
    }
}

#[test]
fn a_level_above_this_cpu_is_refused() {
    if is_x86_feature_detected!("avx512vl") {
        skip!("this CPU is of the highest level");
    }
    let folder = tempfile::tempdir().unwrap();
    let made = folder.path().join("made");
    let mut recorder = record(
        &folder.path().join("p.probe"),
        &["--level", "x86-64-v4"],
        ["touch".as_ref(), &*made],
    );
    assert!(fail(&mut recorder, 125).contains("this CPU lacks") && !made.exists());
    assert!(fail(&mut run_at("x86-64-v4", &LOOP_PROBE), 1).contains("avx512f"));
}

#[test]
fn protection_keys_are_no_need() {
    if !probe_daemon::arch::cpu::has("ospke") {
        skip!("this CPU has no protection keys");
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.probe");
    succeed(record(&file, &[], [program("replay/features")]).arg("keys"));
    // A window at the very end also runs glibc's output, which needs what glibc chose.
    let facts = inspect(&file);
    assert!(!facts["cpu_features"].to_string().contains("ospke"), "{facts:#}");
    assert_eq!(facts["runs_on"], V2, "{facts:#}");
    assert_eq!(json(&mut run_at(V2, &file))["phases"][0]["verification"], "exact");
}

#[test]
fn the_probes_kept_from_each_cpu_model_verify_here() {
    let sets = repository().join("xtask/travel").read_dir().unwrap();
    let files = Vec::from_iter(sets.map(|set| set.unwrap().path().join("phases.probe")));
    assert!(!files.is_empty());
    for file in files {
        let prediction = run(&file);
        assert_eq!(
            number(&prediction["quality"]).round(),
            number(&inspect(&file)["quality"]).round()
        );
        assert_eq!(prediction["phases"][0]["verification"], "exact", "{}", file.display());
    }
}
