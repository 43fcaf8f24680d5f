//! The choice, against cases worked out on paper and against a task-by-task simulation.

use super::*;

pub fn fleet(seconds: &[f64]) -> Fleet {
    let node = |(index, &seconds): (usize, &f64)| Node {
        name: format!("n{index}").try_into().unwrap(),
        cluster: "near".into(),
        slots: None,
        seconds,
        interval_seconds: [0.9 * seconds, 1.1 * seconds],
    };
    Fleet { nodes: seconds.iter().enumerate().map(node).collect(), ..Fleet::default() }
}

fn job(tasks: u64) -> Job {
    Job { tasks, tasks_per_run: 1.0, bytes_per_task: 0, slots: 1, min_efficiency: 0.0 }
}

fn link(bytes_per_second: f64) -> Link {
    Link { bytes_per_second, round_trip_seconds: 0.0 }
}

fn shares(selection: &Selection) -> Vec<u64> {
    selection.used.iter().map(|used| used.tasks).collect()
}

fn causes(selection: &Selection) -> Vec<(&str, Cause)> {
    selection.discarded.iter().map(|node| (node.node.as_str(), node.cause)).collect()
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 1e-6, "{value} is not {expected}");
}

#[test]
fn shares_follow_speed() {
    let selection = select(&fleet(&[4.0, 1.0, 2.0]), &job(70)).unwrap();
    assert_eq!(shares(&selection), [40, 20, 10]);
    assert_near(selection.finish_seconds, 40.0);
    assert_near(selection.efficiency, 100.0);
    assert_near(selection.interval_seconds[1], 44.0);
}

#[test]
fn slots_and_tasks_per_run_divide_the_time() {
    let job = Job { slots: 4, tasks_per_run: 10.0, ..job(80) };
    assert_near(select(&fleet(&[10.0, 10.0]), &job).unwrap().finish_seconds, 10.0);
}

#[test]
fn a_node_whose_last_task_would_end_last_is_discarded() {
    // The slow node would take its second task at 10 s and hold everyone until 20 s.
    let selection = select(&fleet(&[1.0, 10.0]), &job(15)).unwrap();
    assert_eq!(causes(&selection), [("n1", Cause::Straggler)]);
    assert_near(selection.finish_seconds, 15.0);
}

#[test]
fn nodes_that_gain_nothing_are_discarded() {
    let selection = select(&fleet(&[1.0; 9]), &job(10)).unwrap();
    assert_eq!(shares(&selection), [2; 5]);
    assert!(selection.discarded.iter().all(|node| node.cause == Cause::Surplus));
}

#[test]
fn nodes_that_the_link_cannot_feed_are_discarded() {
    // A task takes 1 s to send and 2 s to do, so three nodes fill the link.
    let mut fleet = fleet(&[2.0, 2.0, 2.0, 2.5, 3.0]);
    let job = Job { bytes_per_task: 1000, ..job(300) };
    assert!(matches!(select(&fleet, &job), Err(Error::UnknownLink(_))));
    fleet.links.insert("near".into(), link(1000.0));
    let selection = select(&fleet, &job).unwrap();
    assert_eq!(causes(&selection), [("n3", Cause::Link), ("n4", Cause::Link)]);
    assert_near(selection.finish_seconds, 302.0);
    assert_near(selection.best_possible_seconds, 200.0);
}

#[test]
fn the_least_efficiency_is_kept_or_refused() {
    let mut fleet = fleet(&[0.1, 4.0, 4.0]);
    fleet.nodes[0].cluster = "far".into();
    fleet.links.extend([("far".into(), link(1e3)), ("near".into(), link(1e5))]);
    let at =
        |min_efficiency| select(&fleet, &Job { bytes_per_task: 1000, min_efficiency, ..job(1000) });
    assert!(at(0.0).unwrap().efficiency < 20.0);
    let selection = at(90.0).unwrap();
    assert_eq!(causes(&selection), [("n0", Cause::Efficiency)]);
    assert!(selection.efficiency > 99.0);
    assert!(matches!(at(100.0), Err(Error::Inefficient { reached, .. }) if reached > 99.0));
}

#[test]
fn many_nodes_and_tasks_are_all_accounted_for() {
    let seconds: Vec<_> = (0..2000).map(|index| 1.0 + f64::from(index % 7)).collect();
    let selection = select(&fleet(&seconds), &job(MAX_TASKS)).unwrap();
    assert_eq!(shares(&selection).iter().sum::<u64>(), MAX_TASKS);
    assert_eq!(selection.used.len(), 2000);
    assert_near(selection.efficiency, 100.0);
}

/// Plays the job task by task on the chosen nodes, and returns when it ends.
fn simulate(selection: &Selection, fleet: &Fleet, job: &Job) -> f64 {
    let mut workers: Vec<_> = (selection.used.iter())
        .flat_map(|used| (0..used.slots).map(move |_| (0.0, used)))
        .collect();
    let mut link_free = HashMap::new();
    for _ in 0..job.tasks {
        let (free, used) = workers.iter_mut().min_by(|a, b| f64::total_cmp(&a.0, &b.0)).unwrap();
        let link = fleet.links[&used.cluster];
        let sent = link_free.entry(&used.cluster).or_insert(0.0);
        *sent = f64::max(*sent, *free) + job.bytes_per_task as f64 / link.bytes_per_second;
        *free = *sent + link.round_trip_seconds + used.task_seconds;
    }
    workers.iter().map(|worker| worker.0).fold(0.0, f64::max)
}

#[test]
fn the_finish_time_agrees_with_a_simulation() {
    let mut random = fastrand::Rng::with_seed(9);
    for case in 0..300 {
        let seconds: Vec<_> = (0..random.usize(1..16)).map(|_| 1.0 + 3.0 * random.f64()).collect();
        let mut fleet = fleet(&seconds);
        for node in &mut fleet.nodes {
            node.cluster = random.char('a'..='c').into();
            node.slots = Some(random.u32(1..4));
            let link = Link {
                bytes_per_second: 10f64.powf(3.0 + 2.0 * random.f64()),
                round_trip_seconds: 0.1 * random.f64(),
            };
            fleet.links.insert(node.cluster.clone(), link);
        }
        let job = Job { bytes_per_task: random.u64(0..2000), ..job(random.u64(200..600)) };
        let selection = select(&fleet, &job).unwrap();
        assert_eq!(shares(&selection).iter().sum::<u64>(), job.tasks);
        assert_eq!(selection.used.len() + selection.discarded.len(), seconds.len());
        let error = selection.finish_seconds / simulate(&selection, &fleet, &job) - 1.0;
        assert!(error.abs() < 0.1, "case {case} errs by {error}: {selection:#?}");
    }
}
