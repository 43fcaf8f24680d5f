//! Predictions from raw timings, on hosts whose speed comes and goes.

use super::*;

const CALM: f32 = 2.0;
const SHARED: f32 = 4.0;

/// A timing of a window that takes `seconds` on a calm core, and half as long again on a shared one.
pub fn repeat(seconds: f32, reading: f32, copies: u32) -> Repeat {
    let seconds = if reading == SHARED { 1.5 * seconds } else { seconds };
    Repeat { seconds, counted_seconds: None, at: 0.0, readings: [reading; 2], copies }
}

/// A serial run of 10 s on two cores at both ends. Each of its four windows has these timings there and here.
pub fn timed(there: &[Repeat], here: &[Repeat]) -> Case {
    let Example(mut manifest, mut measurement) = Example::steady(10.0, 1.0);
    (manifest.origin.cores, measurement.target.cores) = (2, 2);
    let timings = |repeats: &[Repeat]| Timings {
        seconds: 1.0,
        cycles_alone: Some(CALM),
        windows: vec![repeats.to_vec(); 4],
        ..Timings::default()
    };
    let origin = OriginFacts {
        timings: timings(there),
        cores: 2.0,
        busy_threads: 1,
        demand: vec![Demand { seconds: 10.0, running: 1.0, wanted: 1.0, busiest: Vec::new() }],
        windows: vec![WindowDemand { running: 1.0, wanted: 1.0, stage: None }; 4],
        ..OriginFacts::default()
    };
    let target =
        TargetFacts { timings: timings(here), cores: 2.0, copies: 1, ..Default::default() };
    Case { manifest, measurement, origin: Some(origin), target: Some(target), ..Case::default() }
}

pub fn calm() -> Case {
    timed(&[repeat(1.0, CALM, 1)], &[repeat(1.0, CALM, 1)])
}

/// So many of ten timings meet a shared core.
fn mixed(seconds: f32, shared: usize) -> Vec<Repeat> {
    (0..10).map(|it| repeat(seconds, if it < shared { SHARED } else { CALM }, 1)).collect()
}

fn ratio(case: &Case) -> f64 {
    case.predict().unwrap().ratio
}

fn width([low, high]: [f64; 2]) -> f64 {
    high - low
}

#[test]
fn the_origins_timings_are_moved_to_what_the_run_itself_met() {
    for (reading, truth) in [(CALM, 2.0), (SHARED, 2.0 / 1.5)] {
        let mut case = timed(&mixed(1.0, 5), &mixed(2.0, 0));
        case.origin.as_mut().unwrap().readings = vec![reading; 250];
        case.target.as_mut().unwrap().timings.seconds = 300.0;
        assert!((ratio(&case) / truth - 1.0).abs() < 0.04, "{} for {truth}", ratio(&case));
    }
}

#[test]
fn a_chance_difference_in_sharing_moves_little_and_a_lasting_one_moves_all() {
    assert!((ratio(&timed(&mixed(1.0, 4), &mixed(1.0, 5))) - 1.0).abs() < 0.015);
    assert!((ratio(&timed(&mixed(1.0, 0), &mixed(1.0, 10))) - 1.5).abs() < 1e-6);
}

#[test]
fn one_timing_that_was_slow_for_no_known_reason_is_left_out() {
    let here = [1.0, 1.0, 3.0].map(|seconds| repeat(seconds, CALM, 1));
    assert_close(ratio(&timed(&mixed(1.0, 0), &here)), 1.0);
}

#[test]
fn an_unsteady_host_widens_the_interval_and_a_longer_look_narrows_it() {
    let cases = [(0, 1.0), (5, 1.0), (5, 30.0)].map(|(shared, seconds)| {
        let mut case = timed(&mixed(1.0, 0), &mixed(1.0, shared));
        case.target.as_mut().unwrap().timings.seconds = seconds;
        case
    });
    // How much it narrows depends on these, which each fit changes.
    let deviations = [(ErrorSource::Drift, 1.0), (ErrorSource::Neighbours, 0.1)].into();
    let constants = Constants { deviations, ..Constants::fitted().clone() };
    let [steady, short, long] = cases.each_ref().map(|case| {
        let errors = case.errors(&constants).unwrap();
        width(errors.mean_interval(&constants)) / errors.seconds
    });
    assert!(steady < long && long < 0.9 * short, "{steady}, {long}, {short}");
    let [steady, short, long] = cases.map(|case| case.forecast().unwrap());
    for it in [&steady, &short, &long] {
        assert!(
            width(it.outlook.mean_interval_seconds.unwrap())
                < width(it.prediction.interval_seconds)
        );
    }
    assert_eq!(steady.outlook.warning_codes, []);
}

#[test]
fn each_way_of_timing_has_its_own_origin_and_a_wild_counter_is_ignored() {
    let both = |seconds, counted_seconds| [Repeat { counted_seconds, ..repeat(seconds, CALM, 1) }];
    for (counted, truth) in [(Some(16.0), 2.0), (None, 2.1), (Some(4.0), 2.1)] {
        assert_close(ratio(&timed(&both(10.0, Some(8.0)), &both(21.0, counted))), truth);
    }
}

#[test]
fn an_older_probes_calm_times_are_moved_to_the_sharing_that_it_met() {
    let mut case = Case { origin: None, ..calm() };
    case.manifest.origin_shared_time = 1.0;
    case.manifest.windows.iter_mut().for_each(|entry| entry.shared_origin_seconds = Some(1.5));
    assert!((1.0 / ratio(&case) / 1.5 - 1.0).abs() < 0.03, "{}", ratio(&case));
}

#[test]
fn a_case_reads_back_and_keeps_no_names_on_request() {
    let mut case = timed(&mixed(1.0, 3), &mixed(2.0, 6));
    (case.manifest.command, case.manifest.origin.host) = (vec!["secret".into()], "secret".into());
    let before = ratio(&case);
    case.keep_only_numbers();
    let text = serde_json::to_string(&case).unwrap();
    assert!(!text.contains("secret"));
    assert_close(ratio(&serde_json::from_str(&text).unwrap()), before);
}

#[test]
fn readings_that_differ_among_shared_timings_do_not_flatten_the_sensitivity() {
    let predicted = |readings: [f32; 2]| {
        let shared = |reading| Repeat { readings: [reading; 2], ..repeat(1.0, SHARED, 1) };
        let mut case = timed(&readings.map(shared).repeat(5), &mixed(1.0, 0));
        case.origin.as_mut().unwrap().readings = vec![CALM; 250];
        ratio(&case)
    };
    assert_close(predicted([2.7, 4.0]), predicted([4.0, 4.0]));
    assert!((predicted([2.7, 4.0]) - 1.0).abs() < 0.15);
}

#[test]
fn probes_of_one_program_learn_its_sensitivity_from_each_other() {
    // It takes twice as long on a shared core. Only the second probe's timings meet both kinds.
    let (calm, shared) = (repeat(1.0, CALM, 1), repeat(2.0 / 1.5, SHARED, 1));
    let mut slowed = timed(&[calm; 4], &[calm; 4]);
    slowed.origin.as_mut().unwrap().readings = vec![SHARED; 250];
    let mut probes =
        [vec![slowed], vec![timed(&[calm; 8], &[shared; 8]), timed(&[calm; 8], &[calm; 8])]];
    leave_undisturbed(&mut probes);
    for (case, truth) in probes.iter().flatten().zip([0.5, 1.0, 1.0]) {
        assert!((ratio(case) / truth - 1.0).abs() < 0.03, "{} for {truth}", ratio(case));
    }
}
