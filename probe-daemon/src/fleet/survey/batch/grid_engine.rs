//! Grid Engine's commands.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{JOB_NAME, JobState, Listing, Needs, Node, Request};
use crate::fleet::survey::command::output;

/// The letters of the states in which a queue instance takes no job, and their meanings.
const UNAVAILABLE: [(&str, &str); 8] = [
    ("u", "not responding"),
    ("E", "in an error state"),
    ("c", "configured ambiguously"),
    ("d", "disabled"),
    ("s", "suspended"),
    ("D", "disabled by its calendar"),
    ("C", "suspended by its calendar"),
    ("o", "orphaned"),
];

pub async fn list(batch: &Request, limit: Duration) -> Result<Listing, String> {
    if batch.options.iter().any(|option| option == "-q") {
        return Err(
            "give the queue with --queue, before the `--`, since it decides the nodes".into()
        );
    }
    let mut qselect = vec!["qselect"];
    qselect.extend(batch.queue.iter().flat_map(|queue| ["-q", queue]));
    // When nothing matches, it fails without a word.
    let instances = output(&qselect, "", limit).await.map_err(|why| {
        let queue = batch.queue.as_deref().unwrap_or("any queue");
        format!("found no hosts in {queue} ({why}); `qconf -sql` lists the queues")
    })?;
    let mut states = Vec::new();
    for (letter, meaning) in UNAVAILABLE {
        // It fails when no instance is in the state.
        let found = output(&[&qselect[..], &["-qs", letter]].concat(), "", limit).await;
        let found: HashSet<_> = found.unwrap_or_default().lines().map(String::from).collect();
        states.push((found, meaning));
    }
    let node = |instance: &str| {
        let (queue, host) = instance.split_once('@')?;
        let state = states.iter().find(|(found, _)| found.contains(instance));
        Some(Node {
            name: host.to_owned().try_into().ok()?,
            queue: queue.into(),
            cpus: None,
            mebibytes: None,
            unavailable: state.map(|(_, meaning)| format!("{instance} is {meaning}")),
        })
    };
    let mut nodes: Vec<_> = instances.lines().filter_map(node).collect();
    // A host that is in several queues counts once, by its first instance.
    nodes.sort_by_key(|node| node.unavailable.is_some());
    let variable = |name| std::env::var(name).unwrap_or_default();
    Ok(Listing {
        site: format!("grid-engine {}/{}", variable("SGE_ROOT"), variable("SGE_CELL")),
        nodes,
    })
}

/// More than one slot needs a parallel environment, whose name only the site knows.
pub fn submission(batch: &Request, node: &Node, needs: &Needs) -> Vec<String> {
    let resources = format!("hostname={},h_rt={}", node.name, needs.time.as_secs().max(1));
    let mut words = vec!["qsub", "-terse", "-b", "n", "-S", "/bin/sh", "-r", "n", "-wd", "/"];
    words.extend(["-j", "y", "-o", "/dev/null", "-N", JOB_NAME, "-l", &resources]);
    words.extend(batch.queue.iter().flat_map(|queue| ["-q", queue]));
    words.into_iter().map(String::from).collect()
}

pub async fn states(limit: Duration) -> Result<HashMap<String, JobState>, String> {
    Ok(output(&["qstat", "-s", "prs"], "", limit).await?.lines().filter_map(job).collect())
}

/// A line of `qstat`: id, priority, name, user, state, and more.
fn job(line: &str) -> Option<(String, JobState)> {
    let mut words = line.split_whitespace();
    let id = words.next().filter(|id| id.parse::<u64>().is_ok())?;
    let state = match words.nth(3)? {
        state if state.contains('E') => {
            JobState::Broken(format!("Grid Engine could not start job {id} (state {state})"))
        }
        state if state.contains('q') => JobState::Queued(state.into()),
        _ => JobState::Running,
    };
    Some((id.into(), state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_in_error_is_not_waited_for() {
        let state = |line| job(line).map(|(_, state)| state);
        assert_eq!(state("job-ID  prior   name       user         state submit/start at"), None);
        assert_eq!(
            state("  7 0.50000 probe-surv me r 01/02/2026 10:00:00 all.q@a 1"),
            Some(JobState::Running)
        );
        assert!(matches!(
            state("  8 0.50000 probe-surv me Eqw 01/02/2026 10:00:00 1"),
            Some(JobState::Broken(_))
        ));
    }
}
