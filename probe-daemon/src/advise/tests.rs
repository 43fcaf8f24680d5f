//! Advice from made-up probes, whose right answers are known.

use super::whole_job::NoEvidence;
use super::*;
use crate::model::*;
use crate::predict::{PhasePrediction, PredictedSplit, Prediction};

/// A serial run with one phase for each list of functions and their seconds.
fn probe(size: f64, megabytes: f64, phases: &[&[(&str, f64)]]) -> Probe {
    let seconds: f64 = phases.iter().copied().flatten().map(|function| function.1).sum();
    let phase = |functions: &&[(&str, f64)]| Phase {
        weight: Weight(functions.iter().map(|function| function.1).sum::<f64>() / seconds),
        functions: functions.iter().map(|function| function.0.into()).collect(),
        ..Phase::default()
    };
    let functions = phases.iter().enumerate().flat_map(|(phase, functions)| {
        functions.iter().map(move |&(name, part)| HotFunction {
            name: name.into(),
            place: None,
            shares: vec![(phase, (part / seconds) as f32)],
        })
    });
    let manifest = Manifest {
        command: vec!["sim".into(), "a b".into()],
        origin: Machine { cores: 16, ..Machine::default() },
        origin_seconds: seconds,
        time_split: TimeSplit { user: seconds, ..TimeSplit::default() },
        concurrency: vec![Concurrency { threads: 1.0, cpu_seconds: seconds }],
        peak_memory_bytes: (megabytes * 1e6) as u64,
        phases: phases.iter().map(phase).collect(),
        ..Manifest::default()
    };
    let run = RunFacts {
        input: InputSize { file_bytes: size as u64, ..InputSize::default() },
        samples: (seconds * 2000.0) as u64,
        functions: functions.collect(),
        ..RunFacts::default()
    };
    Probe { name: format!("{size}.probe"), manifest, run: Some(run) }
}

fn linear(size: f64) -> Probe {
    probe(size, 10.0 + size / 1e5, &[&[("work", size / 1e6)]])
}

/// 10 s of serial work, and 120 s that threads share.
fn threaded(threads: u32) -> Probe {
    let count = f64::from(threads);
    let mut probe =
        probe(1e6, 100.0 + 50.0 * count, &[&[("read", 10.0)], &[("solve", 120.0 / count)]]);
    probe.manifest.concurrency = [(1.0, 10.0), (count, 120.0)]
        .map(|(threads, cpu_seconds)| Concurrency { threads, cpu_seconds })
        .into();
    probe
}

/// 10 s of a job that had run for `earlier_seconds`.
fn watched(earlier_seconds: f64, progress: Option<Progress>) -> Probe {
    let mut probe = linear(1e7);
    probe.manifest.scope = Scope::Watched;
    let watch = Watch { earlier_seconds, seconds: 10.0, memory_growth: 0.0, progress };
    probe.run.as_mut().unwrap().watch = Some(watch);
    probe
}

fn offsets(done: impl Fn(f64) -> f64) -> Option<Progress> {
    Some(Progress::Offsets((0..=10).map(f64::from).map(|time| [time, done(time)]).collect()))
}

/// On a machine that takes `ratio` times as long, and whose load makes that `load` times as long again.
fn predicted(probe: &Probe, ratio: f64, load: f64) -> Prediction {
    let (origin_seconds, user) =
        (probe.manifest.origin_seconds, probe.manifest.origin_seconds * ratio);
    let phase = |phase: &Phase| PhasePrediction {
        weight: phase.weight.0,
        origin_seconds: phase.weight.0 * origin_seconds,
        seconds: phase.weight.0 * user * load,
        verification: Verification::Exact,
        functions: Vec::new(),
        windows: 1,
        verified_windows: 1,
        gap: None,
        instructions: None,
        ipc: None,
    };
    Prediction {
        predicted_seconds: user * load,
        interval_seconds: [0.95, 1.05].map(|end| end * user * load),
        quality: 100.0,
        phases: probe.manifest.phases.iter().map(phase).collect(),
        time_split: PredictedSplit { user, contention: user * (load - 1.0), ..Default::default() },
        ..Prediction::default()
    }
}

fn advise(probes: &[Probe], question: Question) -> Result<Advice, String> {
    let predictions = probes.iter().map(|probe| Some(predicted(probe, 1.0, 1.0))).collect();
    let plan = Plan::new(probes, question).map_err(|error| error.to_string())?;
    Ok(plan.answer(&Replays { predictions, turn_seconds: None }).unwrap())
}

fn at_size(size: f64) -> Question {
    Question { input_size: Some(size), ..Question::default() }
}

fn with_threads(threads: u32) -> Question {
    Question { threads: Some(threads), ..Question::default() }
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.02, "{value} is not {expected}");
}

#[test]
fn one_probe_gives_its_own_figures_and_a_margin() {
    let advice = advise(&[linear(1e7)], Question::default()).unwrap();
    assert_near(advice.seconds, 10.0);
    assert_eq!((advice.memory_bytes, advice.cores), (110_000_000, 1));
    assert!(
        advice.request.seconds as f64 > advice.interval_seconds[1] && advice.request.seconds < 15
    );
    assert!((advice.memory_interval_bytes[1]..165_000_000).contains(&advice.request.memory_bytes));
}

#[test]
fn a_minor_function_that_grows_faster_takes_over() {
    let time = |n: f64| [5.0 * n, 0.1 * n * n];
    for apart in [true, false] {
        let probes = [1.0, 2.0, 4.0].map(|n| {
            let [scan, pairs] = [("scan", time(n)[0]), ("pairs", time(n)[1])];
            let phases: &[&[_]] = if apart { &[&[scan], &[pairs]] } else { &[&[scan, pairs]] };
            probe(n * 1e6, 20.0 + 10.0 * n, phases)
        });
        let advice = advise(&probes, at_size(100e6)).unwrap();
        assert_near(advice.seconds, time(100.0).iter().sum());
        assert_near(advice.memory_bytes as f64, 1020e6);
        assert_eq!((&*advice.growth[0].names[0], &*advice.growth[0].law), ("pairs", "n^2"));
    }
}

#[test]
fn code_without_symbols_is_matched_by_its_place() {
    let probes = [("under a", 1e6), ("under b", 2e6)].map(|(name, size)| {
        let mut probe = probe(size, 1.0, &[&[(name, size / 1e6)]]);
        probe.run.as_mut().unwrap().functions[0].place = Some(("lib.so".into(), 64));
        probe
    });
    assert_near(advise(&probes, at_size(2e7)).unwrap().seconds, 20.0);
}

#[test]
fn a_node_needs_one_result_from_one_origin_and_all_from_several() {
    let mut probes = [linear(1e6), linear(2e6)];
    let on_node = |probes: &[Probe], ratios: [Option<f64>; 2]| {
        let predictions =
            probes.iter().zip(ratios).map(|(it, ratio)| Some(predicted(it, ratio?, 3.0)));
        let timings = Replays { predictions: predictions.collect(), turn_seconds: None };
        Plan::new(probes, at_size(2e7)).unwrap().answer(&timings).map(|advice| advice.seconds)
    };
    assert_near(on_node(&probes, [Some(1.5), None]).unwrap(), 30.0);
    probes[1] = probe(2e6, 30.0, &[&[("work", 8.0)]]);
    probes[1].manifest.origin.cpu = "four times as slow".into();
    assert_near(on_node(&probes, [Some(1.0), Some(0.25)]).unwrap(), 20.0);
    assert_eq!(on_node(&probes, [Some(1.0), None]), None);
}

#[test]
fn what_cannot_be_known_is_asked_for() {
    let other = probe(2e6, 1.0, &[&[("render", 2.0)]]);
    let older = Probe { run: None, ..linear(2e6) };
    let resized = |probe: Probe, input| Probe {
        run: probe.run.map(|run| RunFacts { input, ..run }),
        ..probe
    };
    let bytes = |file_bytes| InputSize { file_bytes, ..InputSize::default() };
    let given = InputSize { given: Some(2.0), ..InputSize::default() };
    for (probes, question, complaint) in [
        (vec![linear(1e6)], at_size(1e7), "two or more sizes"),
        (vec![linear(1e6), linear(1.1e6)], at_size(1e7), "two or more sizes"),
        (vec![linear(1e6), other], at_size(1e7), "unrelated programs"),
        (vec![linear(1e6), older], at_size(1e7), "older Probe"),
        (vec![linear(1e6), resized(linear(2e6), given)], at_size(1e7), "for every recording"),
        (vec![linear(1e6), resized(linear(2e6), bytes(1_000_000))], at_size(1e7), "same input"),
        (vec![linear(2e6), resized(linear(1e6), bytes(4_000_000))], at_size(1e7), "shorter run"),
        (
            vec![threaded(1), resized(threaded(4), bytes(4_000_000))],
            at_size(1e7),
            "both input and threads",
        ),
        (vec![linear(1e6)], with_threads(4), "only one core"),
        (vec![watched(0.0, None)], Question::default(), "--done"),
        (vec![watched(0.0, None), linear(1e6)], Question::default(), "cannot be combined"),
    ] {
        let said = advise(&probes, question).unwrap_err();
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn threads_follow_the_serial_share_or_two_counts() {
    let from_one = advise(&[threaded(4)], with_threads(16)).unwrap();
    assert!(from_one.interval_seconds[0] < 17.5 && (17.5..19.0).contains(&from_one.seconds));
    assert!(from_one.request.memory_bytes > 900_000_000 && from_one.cores == 16);
    assert_eq!(from_one.most_useful_threads, Some(16));

    let from_two = advise(&[threaded(4), threaded(1)], with_threads(16)).unwrap();
    assert_near(from_two.seconds, 17.5);
    assert_near(from_two.memory_bytes as f64, 900e6);
    let rows =
        Vec::from_iter(from_two.threads.iter().map(|row| (row.threads, row.seconds.round())));
    assert_eq!(rows[..4], [(1, 130.0), (2, 70.0), (4, 40.0), (8, 25.0)]);
    assert_near(from_two.threads[3].core_hours, 8.0 * 25.0 / 3600.0);
}

#[test]
fn threads_that_gain_nothing_are_wasted() {
    let mut two = threaded(2);
    two.manifest.origin_seconds = 140.0;
    let advice = advise(&[threaded(1), two], with_threads(8)).unwrap();
    assert!(advice.seconds > 140.0 && advice.most_useful_threads == Some(1), "{advice:?}");
}

#[test]
fn a_whole_job_follows_its_progress_after_the_first_rush() {
    let whole = |probe: Probe, done| {
        let job = Length::of(&probe, done)?.on(&predicted(&probe, 2.0, 1.0));
        assert!(
            job.interval_seconds[0] < job.seconds && job.basis.contains("later phases are unseen")
        );
        Ok([job.seconds.round(), job.remaining_seconds.round()])
    };
    let rush = |time: f64| if time == 0.0 { 0.0 } else { 0.1 + time / 100.0 };
    assert_eq!(whole(watched(0.0, offsets(rush)), None), Ok([200.0, 180.0]));
    let bursts = |starts: &[f64]| {
        let times = starts.iter().flat_map(|start| [0.0, 0.1, 0.2, 0.3].map(|time| start + time));
        Some(Progress::Offsets(
            times.zip(1..).map(|(time, n)| [time, f64::from(n) / 100.0]).collect(),
        ))
    };
    assert_eq!(whole(watched(0.0, bursts(&[0.0, 4.8, 9.6])), None), Ok([240.0, 220.0]));
    assert_eq!(whole(watched(50.0, offsets(|time| 0.5 + time / 100.0)), None), Ok([200.0, 80.0]));
    assert_eq!(whole(watched(20.0, offsets(rush)), Some(0.25)), Ok([240.0, 180.0]));
    for (progress, why) in [
        (None, NoEvidence::NoProgress),
        (bursts(&[0.0, 9.6]), NoEvidence::FewSteps),
        (offsets(|time| time % 4.0 / 4.0), NoEvidence::Backwards),
        (offsets(|time| time / 10.0), NoEvidence::Stalled),
        (Some(Progress::Log(vec![[0.0, 0.0], [0.5, 0.1], [1.0, 0.2]])), NoEvidence::Stalled),
    ] {
        assert_eq!(whole(watched(0.0, progress), None), Err(why));
    }
}

#[test]
fn memory_that_grows_in_a_stretch_is_requested_for_the_whole_job() {
    let mut probe = watched(0.0, offsets(|time| time / 100.0));
    probe.run.as_mut().unwrap().watch.as_mut().unwrap().memory_growth = 10e6;
    let advice = advise(&[probe], Question::default()).unwrap();
    assert_near(advice.seconds, 100.0);
    assert!(
        advice.request.memory_bytes > 1010e6 as u64
            && advice.memory_interval_bytes[0] < 120e6 as u64
    );
}

#[test]
fn each_format_has_its_units_and_keeps_to_the_limit() {
    let request = request::Request { seconds: 3601, memory_bytes: 2048 << 20, cores: 4 };
    for (format, lines) in [
        (Format::Slurm, "#SBATCH --time=1:01:00\n#SBATCH --mem=2048M\n#SBATCH --cpus-per-task=4"),
        (Format::GridEngine, "#$ -l h_rt=1:01:00\n#$ -l mem_free=2048M\n#$ -pe smp 4"),
        (
            Format::Htcondor,
            "allowed_execute_duration = 3660\nrequest_memory = 2048MB\nrequest_cpus = 4",
        ),
        (Format::Snakemake, "threads: 4\nresources: runtime=61, mem_mb=2148"),
        (Format::Nextflow, "time '61m'\nmemory '2048 MB'\ncpus 4"),
    ] {
        assert_eq!(request.lines(format, Some(7200.0), "sim").join("\n"), lines);
        let capped = request.lines(format, Some(1800.0), "sim").join("\n");
        assert!(capped.contains("probe-job") && capped.ends_with(" sim") && !capped.contains("61"));
    }
}

#[test]
fn the_recorded_command_is_shown_only_for_its_own_job_and_on_one_line() {
    let mut probes = [linear(1e6), linear(2e6)];
    let command = |probes: &[Probe], question| Plan::new(probes, question).unwrap().command();
    assert_eq!(command(&probes, Question::default()), "sim 'a b'");
    assert_eq!(command(&probes, at_size(1e9)), "COMMAND");
    probes[1].manifest.command.push("x\nrm -r ~".into());
    assert_eq!(command(&probes, Question::default()), "COMMAND");
}

fn compare(old: &Probe, new: &Probe, ratios: [[f64; 2]; 3]) -> Comparison {
    let rounds = ratios.map(|[a, b]| [predicted(old, a, 1.0), predicted(new, b, 2.0)]);
    Pair::new([old, new]).unwrap().compare(&rounds)
}

#[test]
fn a_slowdown_is_found_in_its_phase_and_function() {
    let old = probe(1e6, 1.0, &[&[("solve", 6.0)], &[("parse", 3.0), ("hash", 1.0)]]);
    let new = probe(1e6, 1.0, &[&[("hash", 3.5), ("parse", 3.0)], &[("solve", 6.0)]]);
    let found = compare(&old, &new, [[1.0, 1.0], [1.0, 1.05], [1.02, 1.0]]);
    assert_near(found.change_percent, 25.0);
    assert!(found.exceeds(10.0) && !found.exceeds(30.0) && found.warnings.is_empty());
    let (function, phase) = (&found.functions[0], &found.phases[0]);
    assert_eq!((&*function.name, &*phase.name), ("hash", "parse, hash"));
    assert_near(function.change_seconds, 2.5);
    assert_near(phase.change_seconds, 2.5);
    assert!(function.interval_seconds[0] > 0.0 && found.functions[1].interval_seconds[0] < 0.0);
    assert_eq!(compare(&new, &old, [[1.0; 2]; 3]).verdict, Verdict::Faster);
}

#[test]
fn a_slower_origin_or_an_unsteady_machine_is_no_slowdown() {
    let (old, new) = (linear(1e6), probe(1e6, 20.0, &[&[("work", 2.0)]]));
    assert!(compare(&old, &new, [[1.0, 0.5]; 3]).change_percent.abs() < 1e-3);
    assert!(!compare(&old, &old, [[1.0, 0.9], [1.0, 1.15], [1.0, 1.4]]).exceeds(10.0));
    assert!(Pair::new([&old, &watched(0.0, None)]).is_err());
    let older = compare(&Probe { run: None, ..old.clone() }, &old, [[1.0; 2]; 3]);
    assert!(older.functions.is_empty() && older.warnings[0].contains("older Probe"));
}

/// The same, where each prediction is uncertain by a third.
fn compare_on_a_shared_host(old: &Probe, new: &Probe, drift: f64) -> Comparison {
    let vague = |probe: &Probe, ratio| {
        let mut prediction = predicted(probe, ratio, 1.0);
        prediction.time_split.user -= ratio * probe.manifest.time_split.waiting;
        prediction.phases.iter_mut().for_each(|it| it.seconds = ratio * it.origin_seconds);
        let interval_seconds = [0.75, 1.33].map(|end| end * prediction.predicted_seconds);
        Prediction { interval_seconds, ..prediction }
    };
    Pair::new([old, new]).unwrap().compare(&[[vague(old, 1.0), vague(new, drift)]])
}

#[test]
fn functions_that_did_not_change_show_the_machines_drift() {
    let with_hash = |seconds| {
        let others = [("a", 3.0), ("b", 2.0), ("c", 2.0), ("d", 1.0), ("e", 1.0)];
        probe(1e6, 1.0, &[&others, &[("hash", seconds)]])
    };
    let (old, slower) = (with_hash(1.0), with_hash(3.5));
    for drift in [0.87, 1.0, 1.15] {
        let found = compare_on_a_shared_host(&old, &slower, drift);
        assert!(found.exceeds(10.0) && (found.change_percent - 25.0).abs() < 3.0, "{found}");
        assert_eq!(found.functions[0].name, "hash");
        assert_eq!(compare_on_a_shared_host(&slower, &old, drift).verdict, Verdict::Faster);
        // Where all the functions change alike, nothing tells the program from the machine.
        let alike = compare_on_a_shared_host(&old, &old, drift);
        assert!((alike.change_percent - 100.0 * (drift - 1.0)).abs() < 1e-3);
        assert_eq!(alike.verdict, Verdict::Unclear);
    }
    // Their shares do not vouch for a change in the time spent waiting.
    let waiting = |mut probe: Probe, seconds| {
        probe.manifest.time_split.waiting = seconds;
        probe.manifest.origin_seconds += seconds;
        probe
    };
    let [before, after] = [waiting(old.clone(), 40.0), waiting(slower.clone(), 45.0)];
    assert_eq!(compare_on_a_shared_host(&before, &after, 1.0).verdict, Verdict::Unclear);
    // One function is slower, and yet the whole is far too fast for the others to be as they were.
    assert_eq!(compare_on_a_shared_host(&old, &slower, 0.4).verdict, Verdict::Faster);
}

#[test]
fn memory_stops_at_buffers_of_a_fixed_size_and_the_request_does_not() {
    let advice = |address_space: fn(f64) -> f64| {
        let probes = [1e6, 2e6, 4e6].map(|size| {
            let mut probe = linear(size);
            let run = probe.run.as_mut().unwrap();
            (run.peak_data_bytes, run.peak_virtual_bytes) =
                (90_000_000, address_space(size) as u64);
            probe
        });
        advise(&probes, at_size(4e7)).unwrap()
    };
    let fixed = advice(|_| 90e6);
    assert_near(fixed.memory_bytes as f64, 90e6);
    assert!(fixed.request.memory_bytes > 410_000_000);
    // As when it maps its input.
    assert_near(advice(|size| 90e6 + 10.0 * size).memory_bytes as f64, 410e6);
}

#[test]
fn a_run_that_met_a_neighbour_does_not_bend_the_law() {
    let probes = [(1e6, false), (2e6, false), (4e6, true)].map(|(size, is_shared)| {
        let (reading, slowdown) = if is_shared { (3.0, 1.5) } else { (2.0, 1.0) };
        let mut probe = probe(size, 1.0, &[&[("work", slowdown * size / 1e6)]]);
        let repeat = |seconds, reading| Repeat {
            seconds,
            counted_seconds: None,
            at: 0.0,
            readings: [reading; 2],
            copies: 1,
        };
        let windows = vec![[repeat(0.010, 2.0), repeat(0.015, 3.0)].repeat(8)];
        let timings = Timings { windows, ..Timings::default() };
        let origin = OriginFacts { readings: vec![reading; 200], timings, ..Default::default() };
        probe.run.as_mut().unwrap().origin = Some(origin);
        probe
    });
    let ratios = [1.0, 1.0, 1.0 / 1.5];
    let predictions = probes.iter().zip(ratios).map(|(it, ratio)| Some(predicted(it, ratio, 1.0)));
    let replays = Replays { predictions: predictions.collect(), turn_seconds: None };
    let advice = Plan::new(&probes, at_size(4e7)).unwrap().answer(&replays).unwrap();
    assert_eq!(advice.growth[0].law, "n");
    assert!((advice.seconds / 40.0 - 1.0).abs() < 0.05, "{advice:?}");
}
