//! What `probe phases` finds, and the files that it writes.

use serde_json::json;

use super::{Folder, column, truth, vectors};
use crate::support::{fail, installed, succeed, text};

fn rows(file: &str) -> Vec<(f64, f64)> {
    let row =
        |line: &str| line.split_once(' ').map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()));
    file.lines().map(|line| row(line).unwrap()).collect()
}

#[test]
fn finds_known_phases_and_writes_simpoints_three_files() {
    let folder = Folder::with(vectors());
    let found = folder.phases("run.bb --simpoints s --weights w --labels l");
    assert_eq!(found["labels"], json!(truth()));
    assert_eq!(column(&found, "weight"), json!([0.5, 0.3, 0.2]));
    assert_eq!(folder.read("w"), "0.5 0\n0.3 1\n0.2 2\n");

    let labels = rows(&folder.read("l"));
    assert_eq!(labels.iter().map(|row| row.0 as usize).collect::<Vec<_>>(), truth());
    for (interval, cluster) in rows(&folder.read("s")) {
        assert_eq!(found["phases"][cluster as usize]["interval"], interval as usize);
        let least = labels.iter().filter(|row| row.0 == cluster).map(|row| row.1).reduce(f64::min);
        assert_eq!(labels[interval as usize], (cluster, least.unwrap()));
    }
}

#[test]
fn takes_simpoints_own_flags() {
    let folder = Folder::with(vectors());
    folder.phases(
        "-loadFVFile run.bb -k search -maxK 12 -dim 20 -iters off -numInitSeeds 3 -initkm ff -bicThreshold 0.8 \
         -sampleSize -1 -seedkm 5 -seedproj -6 -seedsample 7 -verbose 1 -numFVs 100 -FVDim 30 -fixedLength on \
         -coveragePct 0.8 -saveSimpoints s -saveSimpointWeights w -saveLabels l",
    );
    assert_eq!(folder.read("w"), "0.5 0\n0.3 1\n0.2 2\n");
    assert_eq!(folder.read("w.lpt0.8"), "0.625 0\n0.375 1\n");
    assert_eq!(rows(&folder.read("s.lpt0.8")), rows(&folder.read("s"))[..2]);

    folder.phases("run.bb -k 3,1 -initkm samp -saveAll -saveSimpointWeights all");
    assert_eq!(rows(&folder.read("all.run_1_k_3")).len(), 3);
    assert_eq!(folder.read("all.run_2_k_1"), "1 0\n");

    let refusal = fail(&mut folder.probe("phases run.bb -saveFinalCtrs c"), 2);
    assert!(refusal.contains("does not load or save SimPoint's centres"), "{refusal}");
}

#[test]
fn the_number_of_phases_can_be_fixed_or_capped() {
    let folder = Folder::with(vectors());
    for (flags, phases) in
        [("-k 5", 5), ("--max-k 2", 2), ("--max-k 1", 1), ("--sample-size 50 -k 3", 3)]
    {
        assert_eq!(
            folder.phases(&format!("run.bb {flags}"))["phases"].as_array().unwrap().len(),
            phases
        );
    }
    for wrong in ["-k 0", "--max-k 0", "--max-k 100000", "--coverage 90", "--dimensions 0"] {
        fail(&mut folder.probe(&format!("phases run.bb {wrong}")), 2);
    }
}

#[test]
fn few_or_identical_intervals_are_no_trouble() {
    for (file, flags, weights) in [
        ("T:1:5\n", "", json!([1.0])),
        ("T:1:5 :2:5\nT:1:5 :2:5\nT:1:5 :2:5\n", "-k 9", json!([1.0])),
        ("T:1:5\nT:2:5\n", "", json!([0.5, 0.5])),
        ("T:1:50 :3:1\nT:1:50 :3:2\nT:2:50 :3:1\nT:2:50 :3:2\n", "", json!([0.5, 0.5])),
        ("T:1:5\nT:1:5\nT:1:5\nT:2:5\n", "", json!([0.75, 0.25])),
    ] {
        assert_eq!(
            column(&Folder::with(file).phases(&format!("run.bb {flags}")), "weight"),
            weights,
            "{file}"
        );
    }
}

#[test]
fn a_steady_loop_is_one_phase_wherever_its_intervals_are_cut() {
    let count = |shift: fn(usize) -> usize, flags: &str| {
        let line = |i| format!("T:1:{} :2:{}\n", 5000 + 60 * shift(i), 5000 - 60 * shift(i));
        let found = Folder::with((0..90).map(line).collect::<String>()).phases(flags);
        found["phases"].as_array().unwrap().len()
    };
    let (in_turn, drifting) = (|i| i % 3, |i| i / 30);
    assert_eq!(count(in_turn, "run.bb"), 1);
    assert_eq!(count(in_turn, "run.bb --least-difference 0"), 3);
    assert_eq!(count(drifting, "run.bb"), 3);
}

#[test]
fn flat_profiles_without_a_block_in_common_stay_apart() {
    let line = |i: usize| {
        let blocks = (0..100_000).map(|block| format!(":{}:1 ", i % 2 * 100_000 + block));
        format!("T{}\n", blocks.collect::<String>())
    };
    let found = Folder::with((0..6).map(line).collect::<String>()).phases("run.bb");
    assert_eq!(found["labels"], json!([0, 1, 0, 1, 0, 1]));
}

#[test]
fn long_intervals_weigh_more_when_lengths_vary() {
    let folder = Folder::with("T:1:100\nT:1:100\nT:1:50\nT:2:750\n");
    for flags in ["--variable-length", "-fixedLength off"] {
        let found = folder.phases(&format!("run.bb -k 2 {flags}"));
        assert_eq!(
            (column(&found, "weight"), &found["labels"]),
            (json!([0.75, 0.25]), &json!([1, 1, 1, 0]))
        );
    }
}

#[test]
fn the_result_depends_on_the_seed_and_not_on_threads() {
    let folder = Folder::with(vectors().repeat(60));
    let labels = |flags: &str| {
        folder.phases(&format!("run.bb -k 5 --sample-size 300 --labels l {flags}"));
        folder.read("l")
    };
    let first = labels("--seed 1 --threads 1");
    assert!(first == labels("--seed 1 --threads 3"));
    assert!(first != labels("--seed 2 --threads 1"));
}

#[test]
fn shows_a_timeline_and_names_from_the_pc_file() {
    let folder = Folder::with(vectors());
    let names = ["cold", "std::sort", "", "\x1b[2Jclear", "idle", "setup"];
    let row =
        |block: usize| format!("F:{block}:{:x}:{}\r\n", 0x401000 + block, names[(block - 1) / 5]);
    folder.write("run.pc", (1..=30).rev().map(row).collect::<String>());
    let functions = column(&folder.phases("run.bb"), "functions");
    assert_eq!(
        functions,
        json!([["std::sort", "cold"], [names[3], "0x401000"], ["setup", "idle"]])
    );

    let shown = text(&succeed(&mut folder.probe("phases run.bb")).stdout);
    assert!(shown.starts_with("3 phases in 100 intervals") && !shown.contains('\x1b'), "{shown}");
    assert!(
        shown.contains("std::sort, cold") && shown.contains("    2  ██████████████"),
        "{shown}"
    );

    let refusal = fail(&mut folder.probe("phases run.bb --map run.bb"), 1);
    assert!(refusal.contains("line 1 names no block"), "{refusal}");
}

#[test]
fn a_failure_leaves_every_file_as_it_was() {
    let folder = Folder::with(vectors());
    folder.write("s", "earlier");
    for flags in ["--weights missing/w", "--weights ./s", "--labels run.bb"] {
        fail(&mut folder.probe(&format!("phases run.bb --simpoints s {flags}")), 1);
        assert_eq!((folder.read("s"), folder.read("run.bb")), ("earlier".into(), vectors()));
        assert_eq!(folder.0.path().read_dir().unwrap().count(), 2);
    }
}

#[test]
fn names_the_phases_of_a_real_exp_bbv_run() {
    require!(installed("valgrind"), "valgrind");
    let folder = Folder::with("");
    folder.write(
        "two.c",
        "volatile long sum;
         void first(void) { for (long i = 0; i < 3000000; i++) sum += i; }
         void second(void) { for (long i = 0; i < 1000000; i++) sum += i; }
         int main(void) { first(); second(); }",
    );
    let run = "cc -o two two.c && valgrind --tool=exp-bbv --interval-size=500000 \
               --bb-out-file=bb.out.7 --pc-out-file=pc.out.7 ./two";
    succeed(std::process::Command::new("sh").args(["-c", run]).current_dir(&folder.0));
    let found = folder.phases("bb.out.7");
    for (phase, name, weight) in [(0, "first", 0.75), (1, "second", 0.25)] {
        assert_eq!(found["phases"][phase]["functions"][0], name);
        assert!(
            (found["phases"][phase]["weight"].as_f64().unwrap() - weight).abs() < 0.05,
            "{found}"
        );
    }
}
