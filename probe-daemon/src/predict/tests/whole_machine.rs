//! The terms for cores, copies, the kernel and the disk, on examples worked by hand.

use super::timings::{calm, repeat, timed};
use super::*;

fn origin(case: &mut Case) -> &mut OriginFacts {
    case.origin.as_mut().unwrap()
}

fn target(case: &mut Case) -> &mut TargetFacts {
    case.target.as_mut().unwrap()
}

/// Of a run on `there` cores, each stretch's seconds, running threads and wanted ones.
fn on_cores(mut case: Case, there: u32, stretches: &[[f64; 3]], here: u32) -> Case {
    let demand = |&[seconds, running, wanted]: &[f64; 3]| Demand {
        seconds,
        running,
        wanted,
        busiest: vec![],
    };
    (case.manifest.origin.cores, case.measurement.target.cores) = (there, here);
    (origin(&mut case).cores, target(&mut case).cores) = (there.into(), here.into());
    origin(&mut case).demand = stretches.iter().map(demand).collect();
    case
}

/// Also checks that the parts add up.
fn forecast(case: &Case) -> Forecast {
    let forecast = case.forecast().unwrap();
    let Prediction { predicted_seconds: total, time_split: split, .. } = forecast.prediction;
    let Causes { core, cores, sharing, kernel, disk, load } = forecast.outlook.causes.unwrap();
    assert_close(10.0 + core + cores + sharing + kernel + disk + load, total);
    assert_close(split.user + split.kernel + split.waiting + split.contention, total);
    assert_close(forecast.prediction.phases[0].seconds + split.waiting, total);
    assert_eq!(forecast.outlook.warning_codes.len(), forecast.prediction.warnings.len());
    forecast
}

fn seconds(case: &Case) -> f64 {
    forecast(case).prediction.predicted_seconds
}

fn warns(case: &Case, code: WarningCode) -> bool {
    forecast(case).outlook.warning_codes.contains(&code)
}

#[test]
fn only_threads_that_wanted_a_core_gain_from_more() {
    let from_one = |here| on_cores(calm(), 1, &[[2.0, 1.0, 1.0], [8.0, 1.0, 4.0]], here);
    for (here, truth) in [(1, 10.0), (2, 6.0), (4, 4.0), (64, 4.0)] {
        assert_close(seconds(&from_one(here)), truth);
    }
    assert_close(forecast(&from_one(2)).on_no_more_cores().predicted_seconds, 10.0);
    let to_one = on_cores(calm(), 2, &[[2.0, 1.0, 1.0], [8.0, 2.0, 4.0]], 1);
    assert_close(seconds(&to_one), 18.0);
    assert_close(forecast(&to_one).prediction.time_split.contention, 8.0);
}

#[test]
fn a_pool_as_large_as_the_origin_gets_both_answers() {
    let mut case = on_cores(calm(), 4, &[[2.0, 1.0, 1.0], [8.0, 4.0, 4.0]], 16);
    origin(&mut case).busy_threads = 4;
    assert_close(seconds(&case), 10.0);
    assert_close(forecast(&case).outlook.larger_pool_seconds.unwrap(), 4.0);
    assert!(warns(&case, WarningCode::PoolSize));
    origin(&mut case).busy_threads = 9;
    assert!(!warns(&case, WarningCode::PoolSize));
}

#[test]
fn a_pipeline_ends_with_the_stage_that_is_slowest_on_the_target() {
    for (ratios, truth) in [([1.0, 1.5], 10.0), ([1.0, 3.0], 15.0), ([2.0, 1.0], 20.0)] {
        let mut case = on_cores(calm(), 2, &[[10.0, 1.5, 1.5]], 8);
        origin(&mut case).demand[0].busiest = vec![(0, 1.0), (1, 0.5)];
        for window in 0..4 {
            origin(&mut case).windows[window].stage = Some(window as u32 % 2);
            target(&mut case).timings.windows[window][0].seconds = ratios[window % 2];
        }
        assert_close(seconds(&case), truth);
    }
}

#[test]
fn cores_that_share_are_compared_at_both_ends() {
    let with_copies = |slowdown| [repeat(1.0, 2.0, 1), repeat(slowdown, 2.0, 2)];
    let threaded =
        on_cores(timed(&with_copies(1.25), &with_copies(1.5)), 2, &[[10.0, 2.0, 2.0]], 2);
    assert_close(seconds(&threaded), 12.0);

    let mut array = timed(&[repeat(1.0, 2.0, 1)], &with_copies(1.5));
    for (copies, truth) in [(2, 15.0), (4, 30.0)] {
        target(&mut array).copies = copies;
        assert_close(seconds(&array), truth);
        assert_close(forecast(&array).outlook.jobs_per_hour.unwrap(), 480.0);
    }
}

#[test]
fn what_threads_lose_by_taking_turns_on_a_core_is_won_back_on_more() {
    let with_copies = |slowdown| [repeat(1.0, 2.0, 1), repeat(slowdown, 2.0, 2)];
    let [turns, apart] = [with_copies(2.0), with_copies(1.0)];
    assert_close(seconds(&on_cores(timed(&turns, &apart), 1, &[[10.0, 1.0, 2.0]], 2)), 2.5);
    assert_close(seconds(&on_cores(timed(&turns, &turns), 1, &[[10.0, 1.0, 2.0]], 1)), 10.0);
    assert_close(seconds(&on_cores(timed(&apart, &turns), 2, &[[10.0, 2.0, 2.0]], 1)), 40.0);
}

#[test]
fn a_kernel_trial_that_met_a_neighbour_is_moved_to_the_runs_own_disturbance() {
    let mut case = calm();
    case.manifest.time_split = TimeSplit { user: 6.0, kernel: 4.0, waiting: 0.0 };
    let (fault, slowed) =
        (KernelWork::PageFault, (Constants::fitted().sensitivity * SHARED_DISTURBANCE).exp());
    origin(&mut case).kernel_counts = [(fault, 4.0)].into();
    origin(&mut case).kernel_prices = [(fault, 1.0)].into();
    target(&mut case).kernel_prices = [(fault, slowed)].into();
    assert_close(seconds(&case), 6.0 + 4.0 * slowed);
    origin(&mut case).kernel_trials = [(fault, vec![repeat(1.0, 2.0, 1)])].into();
    target(&mut case).kernel_trials = [(fault, vec![repeat(slowed as f32 / 1.5, 4.0, 1)])].into();
    assert!((seconds(&case) - 10.0).abs() < 1e-4);
}

#[test]
fn the_idle_time_leaves_out_other_programs_and_keeps_a_quota() {
    let mut case = calm();
    target(&mut case).cores = 0.5;
    case.measurement.contention = vec![Contention { threads: 1, factor: 3.0, error: 0.0 }];
    assert_close(seconds(&case), 30.0);
    assert_close(forecast(&case).outlook.idle_seconds.unwrap(), 20.0);
}

#[test]
fn kernel_time_goes_by_its_counts_and_prices() {
    let mut case = calm();
    case.manifest.time_split = TimeSplit { user: 6.0, kernel: 4.0, waiting: 0.0 };
    let [huge, call] = [KernelWork::AdvisedHugePage, KernelWork::SystemCall];
    origin(&mut case).kernel_counts = [(huge, 1000.0)].into();
    origin(&mut case).kernel_prices = [(huge, 1e-3), (call, 1e-6)].into();
    target(&mut case).kernel_prices = [(huge, 8e-3), (call, 3e-6)].into();
    assert_close(seconds(&case), 17.0);
    target(&mut case).call_rates = vec![250_000.0; 4];
    assert_close(forecast(&case).outlook.causes.unwrap().kernel, 7.0 + 1.5 * 2.0);

    // The calls cost more than all the kernel time that was booked.
    origin(&mut case).kernel_counts = [(call, 8e6)].into();
    assert_close(seconds(&case), 10.0 + 8.0 * 2.0);
}

#[test]
fn storage_waits_follow_a_disk_that_was_tried_and_are_warned_of_otherwise() {
    let mut case = calm();
    case.manifest.time_split = TimeSplit { user: 8.0, kernel: 0.0, waiting: 2.0 };
    origin(&mut case).waits = Waits { sleep: 0.75, storage: 0.25 };
    origin(&mut case).traffic = Traffic { read_bytes: 0, written_bytes: 200_000_000, syncs: 100 };
    assert!(seconds(&case) == 10.0 && warns(&case, WarningCode::SlowDisk));

    let slow = Disk {
        read_bytes_per_second: 2e7,
        write_bytes_per_second: 2e7,
        sync_seconds: 0.01,
        paced_sync_seconds: None,
    };
    target(&mut case).disk = Some(slow);
    assert_close(seconds(&case), 8.0 + 1.5 + 10.0 + 1.0);
    // A limit on the average speed would let it write while it computes.
    assert!(forecast(&case).prediction.interval_seconds[0] < 11.0);
    assert!(!warns(&case, WarningCode::SlowDisk));

    // A trial at its own pace shows that, but cannot make it faster than the average.
    for (wait, truth) in [(0.02, 11.5), (0.0, 10.0)] {
        target(&mut case).disk = Some(Disk { paced_sync_seconds: Some(wait), ..slow });
        assert_close(seconds(&case), truth);
    }
    target(&mut case).disk = Some(slow);

    // The page cache takes what is never synced, but the interval allows that it is.
    origin(&mut case).traffic.syncs = 0;
    case.measurement.available_memory_bytes = Some(10_000_000_000);
    assert_close(seconds(&case), 10.0);
    assert!(forecast(&case).prediction.interval_seconds[1] > 19.5);
    origin(&mut case).traffic.read_bytes = 600_000_000;
    assert_close(seconds(&case), 30.0);
}

#[test]
fn what_is_not_measured_is_said() {
    type Change = fn(&mut Case);
    let changes: [(WarningCode, Change); 4] = [
        (WarningCode::Gpu, |case| origin(case).uses_gpu = true),
        (WarningCode::RemoteRanks, |case| {
            origin(case).ranks = Some(Ranks { all: 8, on_this_machine: 2 })
        }),
        (WarningCode::FewerCoresThanAsked, |case| target(case).scenario.cores = Some(64)),
        (WarningCode::OlderProbe, |case| (case.origin, target(case).cores) = (None, 8.0)),
    ];
    for (code, change) in changes {
        let mut case = calm();
        assert!(!warns(&case, code));
        change(&mut case);
        assert!(warns(&case, code), "{code:?}");
    }
}
