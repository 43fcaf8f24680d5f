//! What is said of whole runs: requests, limits and comparisons.

use super::{BLOCK_BYTES, Desk, number};
use crate::support::{fail, json, repository, succeed, text};

#[test]
fn two_sizes_give_a_request_for_a_third_here_and_on_a_surveyed_node() {
    let desk = Desk::with(&[("small", 2000), ("large", 4000), ("result", 500)]);
    succeed(&mut desk.shell(
        "probe record -o small.probe -- streams small &&
         probe record -o whole.probe -- sh -c 'streams /dev/stdin > $0' result < large &&
         probe reduce whole.probe -o large.probe --quality 90",
    ));
    let recorded = json(&mut desk.shell("probe advise large.probe --json"));
    assert_eq!(number(&recorded["input_size"]), (4000 * BLOCK_BYTES) as f64);
    assert!(
        fail(&mut desk.shell("probe advise large.probe --input-size 1G"), 1)
            .contains("two or more sizes")
    );
    assert!(
        fail(&mut desk.shell("probe advise large.probe --threads 4"), 1).contains("only one core")
    );

    desk.survey("large.probe", "slow", 100.0);
    let ask = |flags| {
        desk.shell(&format!("probe advise large.probe small.probe --input-size 160M {flags}"))
    };
    let advice = json(&mut ask("--json"));
    let [low, high] = [0, 1].map(|end| number(&advice["interval_seconds"][end]));
    assert!(
        low < number(&advice["seconds"]) && high < number(&advice["request"]["seconds"]),
        "{advice:#}"
    );
    assert!(
        number(&advice["memory_interval_bytes"][1]) < number(&advice["request"]["memory_bytes"])
    );
    assert_eq!((&advice["cores"], &advice["request"]["cores"]), (&1.into(), &1.into()));
    assert!(advice["growth"][0]["names"][0].as_str().unwrap().starts_with("churn"), "{advice:#}");
    assert!(advice["basis"].as_str().unwrap().contains("8.2 MB and 16.4 MB"), "{advice:#}");
    assert_eq!(advice["nodes"][0]["node"], "slow");
    assert!(number(&advice["nodes"][0]["seconds"]) > 10.0 * number(&advice["seconds"]));

    let lines = text(&succeed(&mut ask("--node slow --limit 2m --print slurm")).stdout);
    assert!(
        lines.starts_with("#SBATCH --time=0:02:00\n") && lines.contains("exec probe-job"),
        "{lines}"
    );
    let page = text(&succeed(&mut ask("--node slow --limit 2m")).stdout);
    assert!(page.contains("does not fit the limit") && page.contains("probe-job"), "{page}");
    assert!(fail(&mut ask("--node absent"), 1).contains("survey it"));
}

#[test]
fn resources_are_shown_and_a_slowdown_is_traced_to_its_function() {
    let desk = Desk::with(&[("input", 2000)]);
    succeed(&mut desk.shell(
        "probe record -o old.probe --input-size 7 -- streams input &&
         probe record -o new.probe --input-size 7 -- streams input 3",
    ));
    let answer =
        json(&mut desk.shell("ulimit -v 280000; probe run old.probe --json --budget 10ms"));
    assert!(answer["warnings"][0].as_str().unwrap().contains("ulimit -v"), "{answer:#}");
    assert!(answer["whole_job"].is_null() && answer["threads"] == 1);
    assert!(
        (1e5..1e8).contains(&number(&answer["peak_memory_bytes"]))
            && number(&answer["cores_used"]) < 1.1
    );
    let said = text(&succeed(&mut desk.shell("probe run old.probe --budget 10ms")).stdout);
    assert!(said.contains("peak memory ") && !said.contains("ulimit"), "{said}");
    let page =
        succeed(&mut desk.shell("probe report old.probe --no-run -o page.html; cat page.html"));
    assert!(text(&page.stdout).contains("1 thread, "));

    let compared = json(&mut desk.shell("probe compare old.probe new.probe --json --budget 100ms"));
    assert_eq!(
        (&compared["functions"][0]["name"], &compared["failed"]),
        (&"audit".into(), &false.into())
    );
    assert_eq!(compared["functions"][0]["old_seconds"], 0.0);
    let gate = |files| desk.shell(&format!("probe compare {files} --budget 100ms --fail-above 10"));
    assert!(fail(&mut gate("old.probe new.probe"), 1).contains("slower"));
    succeed(&mut gate("new.probe old.probe"));
    assert!(fail(&mut gate("old.probe <(cat new.probe)"), 1).contains("save it to a file"));
}

#[test]
fn an_older_probe_is_advised_on_and_says_what_it_lacks() {
    let desk = Desk::with(&[]);
    std::fs::copy(repository().join("tests/e2e/files/version-1.probe"), desk.path("old.probe"))
        .unwrap();
    let advice = json(&mut desk.shell("probe advise old.probe --json"));
    assert!(advice["input_size"].is_null() && number(&advice["request"]["seconds"]) > 0.0);
    assert!(
        fail(&mut desk.shell("probe advise old.probe --input-size 9"), 1).contains("older Probe")
    );
    let compared =
        text(&succeed(&mut desk.shell("probe compare old.probe old.probe --budget 60ms")).stdout);
    assert!(compared.contains("older Probe"), "{compared}");
}
