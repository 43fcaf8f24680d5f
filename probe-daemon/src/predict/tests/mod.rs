//! The estimate on worked examples, and the interval's coverage on simulated programs.

mod timings;
mod whole_machine;

use super::*;
use crate::model::*;

/// A single-threaded run that never waits, and its measurement.
#[derive(Clone)]
struct Example(Manifest, Measurement);

impl Example {
    fn new(seconds: f64, weights: &[f64]) -> Self {
        let phase = |&weight| Phase { weight: Weight(weight), ..Phase::default() };
        let manifest = Manifest {
            origin_seconds: seconds,
            time_split: TimeSplit { user: seconds, ..TimeSplit::default() },
            concurrency: vec![Concurrency { threads: 1.0, cpu_seconds: seconds }],
            phases: weights.iter().map(phase).collect(),
            ..Manifest::default()
        };
        Self(manifest, Measurement::default())
    }

    /// One phase, whose four windows all have this ratio.
    fn steady(seconds: f64, ratio: f64) -> Self {
        let positions = [0.125, 0.375, 0.625, 0.875].into_iter();
        positions.fold(Self::new(seconds, &[1.0]), |case, at| case.window(0, at, 1.0, ratio))
    }

    fn window(mut self, phase: usize, position: f64, origin_seconds: f64, seconds: f64) -> Self {
        let (window, verification) = (self.0.windows.len(), Verification::Exact);
        self.0.windows.push(WindowEntry { phase, position, origin_seconds, ..Default::default() });
        self.1.windows.push(WindowTiming {
            work: None,
            turn_seconds: None,
            window,
            verification,
            reason: None,
            seconds,
            error: 0.0,
            shared: false,
        });
        self
    }

    fn failing(mut self, window: usize, reason: &str) -> Self {
        self.1.windows[window].verification = Verification::Failed;
        self.1.windows[window].reason = Some(reason.into());
        self
    }

    fn contention(mut self, factors: &[f64]) -> Self {
        let point = |(threads, &factor)| Contention { threads, factor, error: 0.0 };
        self.1.contention = (1..).zip(factors).map(point).collect();
        self
    }

    fn predict(&self) -> Prediction {
        predict(&self.0, &self.1).unwrap()
    }

    fn width(&self) -> f64 {
        let [low, high] = self.predict().interval_seconds;
        high - low
    }

    #[track_caller]
    fn assert_warns(&self, words: &str) {
        let warnings = self.predict().warnings;
        assert!(warnings.iter().any(|warning| warning.contains(words)), "{warnings:?}");
    }
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-6 * expected.max(1.0), "{actual} is not {expected}");
}

fn papers_example() -> Example {
    let case = Example::new(3600.0, &[0.6, 0.3, 0.1]);
    case.window(0, 0.5, 2.0, 1.0).window(1, 0.5, 2.0, 1.5).window(2, 0.5, 1.0, 0.5)
}

#[test]
fn the_papers_example_takes_34_and_a_half_minutes() {
    let prediction = papers_example().predict();
    assert_close(prediction.predicted_seconds, 34.5 * 60.0);
    assert_close(prediction.phases[1].origin_seconds, 18.0 * 60.0);
    assert_close(prediction.phases[1].seconds, 13.5 * 60.0);
    assert_eq!(prediction.quality, 100.0);
    papers_example().assert_warns("phase 0, 60 % of the run, rests on 1 window");
    assert_eq!(Example::steady(10.0, 1.0).predict().warnings, [""; 0]);
    assert!(prediction.safe_limit_seconds > prediction.interval_seconds[1]);
}

#[test]
fn a_window_speaks_for_the_part_nearest_to_it() {
    let case = Example::new(10.0, &[1.0]).window(0, 0.3, 1.0, 2.0).window(0, 0.1, 1.0, 1.0);
    assert_close(case.predict().predicted_seconds, 2.0 + 16.0);
    assert_close(case.window(0, 0.3, 1.0, 3.0).predict().predicted_seconds, 2.0 + 8.0 + 12.0);
}

#[test]
fn more_windows_of_the_same_snapshots_do_not_narrow_the_interval() {
    let with = |each: usize| {
        let windows = [(0.25, 1.0), (0.75, 1.1)].repeat(each).into_iter();
        windows.fold(Example::new(10.0, &[1.0]), |case, (at, ratio)| case.window(0, at, 1.0, ratio))
    };
    assert_close(with(4).width(), with(1).width());
    with(4).assert_warns("rests on 8 windows of only 2 snapshots");
    let of_one = |other| {
        Example::new(10.0, &[1.0]).window(0, 0.5, 1.0, 1.0 + other).window(0, 0.5, 1.0, 1.0 - other)
    };
    assert!(of_one(0.4).width() > 1.5 * of_one(0.0).width());
}

#[test]
fn waiting_is_not_scaled_and_the_origin_predicts_itself() {
    for (ratio, seconds) in [(1.0, 10.0), (2.0, 15.0)] {
        let mut case = Example::steady(10.0, ratio);
        case.0.time_split = TimeSplit { user: 4.4, kernel: 1.1, waiting: 5.0 };
        assert_close(case.predict().predicted_seconds, seconds);
        assert_close(case.predict().time_split.kernel, ratio);
        case.assert_warns("is waiting");
    }
}

#[test]
fn fewer_cores_lengthen_only_the_parallel_part() {
    let mut case = Example::steady(10.0, 1.0).contention(&[1.0, 1.0, 1.5, 2.0]);
    case.0.concurrency = [(1.0, 6.0), (3.5, 14.0)]
        .map(|(threads, cpu_seconds)| Concurrency { threads, cpu_seconds })
        .into();
    assert_close(case.predict().predicted_seconds, 6.0 + 14.0 / 2.0);
    assert_close(case.predict().time_split.contention, 3.0);
    case.assert_warns("23 % of the predicted time is contention");
}

#[test]
fn threads_that_meet_at_barriers_lose_more_to_a_busy_machine() {
    let predicted = |threads: f64, turn_seconds| {
        let mut case = Example::steady(10.0, 1.0).contention(&[2.0, 2.0]);
        case.0.concurrency = vec![Concurrency { threads, cpu_seconds: 10.0 * threads }];
        case.1.lockstep = 0.45;
        case.1.windows.iter_mut().for_each(|window| window.turn_seconds = turn_seconds);
        case.predict().predicted_seconds
    };
    assert_close(predicted(2.0, Some(1e-3)), 29.0);
    assert_close(predicted(2.0, None), 20.0);
    assert_close(predicted(1.0, Some(1e-3)), 20.0);

    let mut idle = Example::steady(10.0, 1.0).contention(&[1.0, 1.0, 1.5]);
    (idle.0.concurrency[0].threads, idle.1.lockstep) = (2.0, 0.33);
    assert_close(idle.predict().predicted_seconds, 10.0);
}

#[test]
fn what_is_not_measured_is_named_and_widens_the_interval() {
    let plain = Example::steady(10.0, 1.0).width();
    let failed = Example::steady(10.0, 1.0).failing(1, "it needs avx512f");
    failed.assert_warns("1 window for 25 % of the run failed: it needs avx512f");

    let mut dropped = Example::steady(10.0, 1.0);
    dropped.0.phases[0].weight = Weight(0.8);
    let gap = Some("dropped to save space".into());
    dropped.0.phases.push(Phase { weight: Weight(0.2), gap, ..Phase::default() });
    dropped.assert_warns("20 % of the run (phase 1) is not measured: dropped to save space");
    assert_eq!(dropped.predict().quality, 80.0);
    assert_close(dropped.predict().predicted_seconds, 10.0);

    let mut kernel = Example::steady(10.0, 1.0);
    kernel.0.time_split = TimeSplit { user: 6.0, kernel: 4.0, waiting: 0.0 };
    kernel.assert_warns("40 % of the predicted time is kernel time");

    let mut noisy = Example::steady(10.0, 1.0);
    noisy.1.windows.iter_mut().for_each(|timing| timing.error = 0.1);
    for case in [failed, dropped, kernel, noisy] {
        assert!(case.width() > 1.1 * plain, "{} against {plain}", case.width());
    }
}

#[test]
fn a_file_that_ends_early_is_partial() {
    let mut case = papers_example();
    case.1.windows.pop();
    assert_eq!((case.predict().partial, case.predict().quality), (true, 90.0));
    case.assert_warns("without 1 of its 3 windows");
}

#[test]
fn under_half_the_run_is_an_error_with_its_reasons() {
    let Example(manifest, measurement) = papers_example().failing(0, "it needs amx");
    let message = predict(&manifest, &measurement).unwrap_err().to_string();
    assert!(message.contains("cover 40 %") && message.contains("it needs amx"), "{message}");
}

#[test]
fn warns_when_memory_is_short() {
    let mut case = Example::steady(10.0, 1.0);
    (case.0.peak_memory_bytes, case.1.available_memory_bytes) =
        (3_000_000_000, Some(1_000_000_000));
    case.assert_warns("3000 MB, does not fit in the 1000 MB");
}

#[test]
fn the_gravest_warning_comes_first_and_trivia_only_on_request() {
    let mut case = Example::new(10.0, &[0.9795, 0.02, 0.0005]).window(0, 0.5, 1.0, 1.0);
    (case.0.time_split.waiting, case.0.peak_memory_bytes) = (4.0, 2);
    case.0.phases[2].gap = Some("it was brief".into());
    case.0.notes = vec!["the origin was busy".into(), format!("{ENDING_NOTE} was cut short")];
    case.1.available_memory_bytes = Some(1);
    let prediction = case.predict();
    let expected = ["peak memory", "cut short", "waiting", "rests on", "phase 1", "was busy"];
    assert_eq!(prediction.warnings.len(), expected.len(), "{:?}", prediction.warnings);
    assert!(prediction.warnings.iter().zip(expected).all(|(said, words)| said.contains(words)));
    let trivia = ["<0.1 % of the run (phase 2) is not measured: it was brief"];
    assert_eq!(trivial_gaps(&prediction), trivia.map(|it| WarningCode::PhasesUnmeasured.says(it)));
}

#[test]
fn nonsense_never_becomes_a_number() {
    let faults: [fn(&mut Example); 6] = [
        |case| case.0.origin_seconds = f64::NAN,
        |case| case.0.phases[0].weight = Weight(-1.0),
        |case| case.0.windows[0].phase = 9,
        |case| case.0.concurrency[0].threads = 0.0,
        |case| case.0.windows[0].origin_seconds = 0.0,
        |case| case.1.windows[0].window = 9,
    ];
    for fault in faults {
        let mut case = papers_example();
        fault(&mut case);
        assert!(predict(&case.0, &case.1).is_err());
    }
}

#[test]
fn the_text_says_what_it_is_of_and_keeps_names_as_text() {
    let mut case = Example::steady(20.6, 2.0);
    (case.0.scope, case.0.processes) = (Scope::Watched, 3);
    case.0.phases[0].functions = vec!["deflate\x1b[2J".into()];
    let mut prediction = case.predict();
    prediction.interval_seconds = [39.87, 42.51];
    let text = prediction.to_string();
    assert!(
        text.starts_with("predicted 41.2 s (39.8 to 42.6)") && !text.contains('\x1b'),
        "{text}"
    );
    for words in ["20.6 s that were watched", "2.00 times", "3 processes", "same input", "4 exact"]
    {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn the_document_reads_back() {
    let document = serde_json::to_value(papers_example().predict()).unwrap();
    assert_eq!(document["phases"][0]["verification"], "exact");
    assert_eq!(serde_json::from_value::<Prediction>(document).unwrap(), papers_example().predict());
}

/// A program whose phases differ in speed, drift, and scatter by `scatter`; and its true time.
/// Overall it is as fast as at the origin, which leaves out the allowance for a change: no model error is simulated.
fn simulate(random: &mut fastrand::Rng, windows: f64, scatter: f64) -> (Example, f64) {
    let sizes: Vec<_> = (0..random.usize(1..8)).map(|_| random.f64().powi(2) + 0.02).collect();
    let weights: Vec<_> = sizes.iter().map(|size| size / sizes.iter().sum::<f64>()).collect();
    let (mut case, mut truth) = (Example::new(1.0, &weights), 0.0);
    for (phase, weight) in weights.into_iter().enumerate() {
        let (mean, drift) = (1.0 + 0.45 * random.f64(), 0.2 * (random.f64() - 0.5));
        truth += weight * mean;
        let count = (weight * windows).round();
        for index in 0..count as usize {
            let position = (index as f64 + random.f64()) / count;
            let normal = (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
            let ratio = mean * (1.0 + drift * (position - 0.5) + scatter * normal);
            case = case.window(phase, position, 1.0, ratio);
        }
    }
    case.1.windows.iter_mut().for_each(|timing| timing.seconds /= truth);
    (case, 1.0)
}

/// The share of simulated programs whose interval holds the truth, and the median half-width.
fn coverage(windows: f64, scatter: f64, constants: &Constants) -> (f64, f64) {
    const PROGRAMS: usize = 500;
    let mut random = fastrand::Rng::with_seed(7);
    let (mut inside, mut half_widths) = (0.0, Vec::new());
    for _ in 0..PROGRAMS {
        let (Example(manifest, measurement), truth) = simulate(&mut random, windows, scatter);
        let case = Case { manifest, measurement, ..Case::default() };
        let [low, high] = case.errors(constants).unwrap().interval(constants);
        inside += f64::from((low..=high).contains(&truth));
        half_widths.push((high - low) / 2.0 / truth);
    }
    half_widths.sort_by(f64::total_cmp);
    (inside / PROGRAMS as f64, half_widths[PROGRAMS / 2])
}

#[test]
fn the_interval_is_narrow_for_a_typical_probe_on_a_like_machine() {
    let (inside, half_width) = coverage(24.0, 0.06, Constants::fitted());
    assert!(inside >= 0.95 && half_width <= 0.08, "{inside} within {half_width}");
}

#[test]
fn a_large_change_in_speed_is_less_certain_than_none() {
    let relative = |ratio: f64| Example::steady(10.0, ratio).width() / ratio;
    assert!(relative(1.0) < relative(1.4) && relative(1.4) < relative(4.0));
    assert_close(relative(0.5), relative(2.0));
}

#[test]
fn the_interval_holds_where_scatter_dwarfs_the_floor() {
    // The simulated programs have no other source of error, so only this one can show an interval that is too wide.
    let mut own = Constants::fitted().clone();
    own.deviations.retain(|&source, _| source == ErrorSource::Windows);
    for windows in [6.0, 12.0, 24.0] {
        let inside = [Constants::fitted(), &own].map(|it| coverage(windows, 0.25, it).0);
        assert!(inside[0] >= 0.92 && inside[1] < 0.995, "{inside:?} with {windows} windows");
    }
}

#[test]
fn threads_that_lack_cores_may_also_wait_for_each_other() {
    let mut case = Example::steady(10.0, 1.0).contention(&[2.0, 2.0]);
    case.1.lockstep = 0.45;
    let serial = case.predict().interval_seconds;
    case.0.concurrency[0].threads = 2.0;
    let parallel = case.predict().interval_seconds;
    assert_close(parallel[1] - serial[1], 9.0);
    case.1.lockstep = 0.0;
    assert_close(case.predict().interval_seconds[0], serial[0]);

    // Where the windows show them to, the interval still reaches down to a run without that waiting.
    case.1.lockstep = 2.0;
    case.1.windows.iter_mut().for_each(|window| window.turn_seconds = Some(1e-3));
    let meeting = case.predict();
    assert_close(meeting.predicted_seconds, 60.0);
    assert!(meeting.interval_seconds[0] < 20.0);
}
