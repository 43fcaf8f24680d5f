//! Slurm's commands.

use std::collections::HashMap;
use std::time::Duration;

use super::{JOB_NAME, JobState, Listing, Needs, Node, Request};
use crate::fleet::survey::command::output;

/// How the names of the states begin in which a node takes no job.
const UNAVAILABLE: [&str; 7] = ["down", "drain", "fail", "future", "inval", "maint", "unknown"];

pub async fn list(batch: &Request, limit: Duration) -> Result<Listing, String> {
    if batch.options.iter().any(|o| o.starts_with("--partition") || o.starts_with("-p")) {
        return Err("give --partition before the `--`, since it decides the nodes".into());
    }
    let mut sinfo =
        ["sinfo", "--noheader", "--Node", "--format=%N %P %c %T"].map(String::from).to_vec();
    sinfo.extend(batch.queue.iter().map(|queue| format!("--partition={queue}")));
    let nodes = nodes(&output(&sinfo, "", limit).await?, batch.queue.is_none());
    if nodes.is_empty() {
        let queue = batch.queue.as_deref().unwrap_or("any partition");
        return Err(format!("Slurm has no nodes in {queue}; `sinfo` lists the partitions"));
    }
    let config = output(&["scontrol", "show", "config"], "", limit).await.unwrap_or_default();
    let name = config.lines().find_map(|line| line.strip_prefix("ClusterName")?.split_once('='));
    Ok(Listing { site: format!("slurm {}", name.unwrap_or_default().1.trim()), nodes })
}

/// A star after a partition marks the default one; after a state, a node that does not respond.
fn nodes(listing: &str, default_only: bool) -> Vec<Node> {
    let rows = listing
        .lines()
        .filter_map(|line| <[&str; 4]>::try_from(line.split_whitespace().collect::<Vec<_>>()).ok());
    let mut rows: Vec<_> = rows.collect();
    if default_only && rows.iter().any(|[_, queue, ..]| queue.ends_with('*')) {
        rows.retain(|[_, queue, ..]| queue.ends_with('*'));
    }
    let node = |[name, queue, cpus, state]: [&str; 4]| {
        let unavailable = match state.strip_suffix('*') {
            Some(state) => Some(format!("{state}, not responding")),
            None => UNAVAILABLE.iter().any(|word| state.starts_with(word)).then(|| state.into()),
        };
        Some(Node {
            name: name.to_owned().try_into().ok()?,
            queue: queue.trim_end_matches('*').into(),
            cpus: cpus.parse().ok(),
            mebibytes: None,
            unavailable,
        })
    };
    rows.into_iter().filter_map(node).collect()
}

pub fn submission(node: &Node, needs: &Needs) -> Vec<String> {
    let fixed = [
        "sbatch",
        "--parsable",
        "--nodes=1",
        "--ntasks=1",
        "--no-requeue",
        "--chdir=/",
        "--output=/dev/null",
    ];
    let particular = [
        format!("--job-name={JOB_NAME}"),
        format!("--partition={}", node.queue),
        format!("--nodelist={}", node.name),
        format!("--cpus-per-task={}", needs.threads.min(node.cpus.unwrap_or(1))),
        format!("--time={}", needs.time.as_secs().div_ceil(60).max(1)),
    ];
    fixed.map(String::from).into_iter().chain(particular).collect()
}

pub async fn states(limit: Duration) -> Result<HashMap<String, JobState>, String> {
    let user = format!("--user={}", nix::unistd::getuid());
    let listing =
        output(&["squeue", "--noheader", "--all", &user, "--format=%A|%T|%r"], "", limit).await?;
    let job = |line: &str| {
        let (id, rest) = line.trim().split_once('|')?;
        let state = match rest.split_once('|')? {
            ("PENDING", reason) => JobState::Queued(reason.into()),
            _ => JobState::Running,
        };
        Some((id.to_owned(), state))
    };
    Ok(listing.lines().filter_map(job).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_partition_and_unavailable_nodes_are_recognised() {
        let listing = "a main* 8 mixed\nb main* 8 idle*\nc main* 8 draining\nd main* 8 idle~\ng gpu 64 idle\n";
        let states: Vec<_> =
            nodes(listing, true).into_iter().map(|node| node.unavailable).collect();
        assert_eq!(
            states,
            [None, Some("idle, not responding".into()), Some("draining".into()), None]
        );
        assert_eq!(nodes(listing, false).len(), 5);
    }
}
