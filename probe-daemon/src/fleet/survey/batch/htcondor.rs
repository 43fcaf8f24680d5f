//! HTCondor's commands. Its machines need share no folder with this one, so each job takes its files along.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use super::{JOB_NAME, JobFiles, JobState, Listing, Needs, Node, Request};
use crate::arch::abi;
use crate::fleet::survey::command::output;

/// HTCondor's default is fitted to the size of the executable, which here is a short script.
const MEMORY_MEBIBYTES: u64 = 2048;
const SLOT_ATTRIBUTES: [&str; 6] =
    ["Machine", "OpSys", "Arch", "State", "TotalSlotCpus", "TotalSlotMemory"];
/// The values of `HoldReasonCode` for a job that its user has put on hold, and may release.
const HELD_BY_USER: [&str; 2] = ["1", "15"];

/// Whether an option would replace the requirement that keeps a job on its machine.
fn sets_requirements(option: &str) -> bool {
    let name = option.split_once('=').map(|(name, _)| name.trim().to_lowercase());
    name.is_some_and(|name| ["requirements", "+requirements", "my.requirements"].contains(&&*name))
}

pub async fn list(request: &Request, limit: Duration) -> Result<Listing, String> {
    if request.options.iter().any(|option| sets_requirements(option)) {
        return Err(
            "choose machines with --constraint, before the `--`, not with requirements".into()
        );
    }
    let mut status = vec!["condor_status"];
    status.extend(request.queue.iter().flat_map(|expression| ["-constraint", expression]));
    status.extend(["-autoformat:t"].iter().chain(&SLOT_ATTRIBUTES));
    let slots = output(&status, "", limit).await?;
    let collectors = output(&["condor_config_val", "COLLECTOR_HOST"], "", limit).await?;
    let pool = collectors.trim().split([',', ' ', '?']).next().unwrap_or_default();
    let nodes = nodes(&slots, pool);
    if nodes.is_empty() {
        let which = request.queue.as_ref().map(|it| format!(" with {it}")).unwrap_or_default();
        return Err(format!("HTCondor has no machines{which}; `condor_status` lists them"));
    }
    Ok(Listing { site: format!("htcondor {pool}"), nodes })
}

/// One for each slot. A machine counts by its first, so the largest that can take a job come first.
fn nodes(slots: &str, pool: &str) -> Vec<Node> {
    let node = |line: &str| {
        let [name, system, architecture, state, cpus, memory] =
            line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let unavailable = match (system, architecture, state) {
            ("LINUX", abi::HTCONDOR_ARCH, "Owner") => Some("its owner is using it".into()),
            ("LINUX", abi::HTCONDOR_ARCH, "Drained") => Some("drained".into()),
            ("LINUX", abi::HTCONDOR_ARCH, _) => None,
            _ => Some(format!("it runs {system} on {architecture}")),
        };
        Some(Node {
            name: name.to_owned().try_into().ok()?,
            queue: pool.into(),
            cpus: cpus.parse().ok().map(|cpus: f64| cpus as u32),
            mebibytes: memory.parse().ok(),
            unavailable,
        })
    };
    let mut nodes: Vec<_> = slots.lines().filter_map(node).collect();
    nodes.sort_by_key(|node| (node.unavailable.is_some(), Reverse(node.cpus)));
    nodes
}

/// A path in which HTCondor finds no macro.
fn literal(path: &Path) -> String {
    path.to_string_lossy().replace('$', "$(DOLLAR)")
}

/// The command reads the line `queue` from its input.
pub fn submission(node: &Node, needs: &Needs, files: &JobFiles) -> Vec<String> {
    let fixed = [
        "condor_submit",
        "-terse",
        "-",
        "should_transfer_files=YES",
        "when_to_transfer_output=ON_EXIT",
        "transfer_output_files=\"\"",
        "notification=Never",
    ];
    let particular = [
        format!("batch_name={JOB_NAME}"),
        format!("requirements=TARGET.Machine == \"{}\"", node.name),
        format!("request_cpus={}", needs.threads.min(node.cpus.unwrap_or(1)).max(1)),
        format!("request_memory={}", MEMORY_MEBIBYTES.min(node.mebibytes.unwrap_or(u64::MAX))),
        format!("allowed_execute_duration={}", needs.time.as_secs().max(1)),
        format!("initialdir={}", literal(files.cache)),
        format!("transfer_input_files={}", files.inputs.join(",")),
        format!("executable={}", literal(&files.script_path())),
        format!("output={}", literal(&files.replies)),
    ];
    fixed.map(String::from).into_iter().chain(particular).collect()
}

pub async fn states(limit: Duration) -> Result<HashMap<String, JobState>, String> {
    let queue =
        ["condor_q", "-autoformat:t", "ClusterId", "JobStatus", "HoldReasonCode", "HoldReason"];
    Ok(output(&queue, "", limit).await?.lines().filter_map(job).collect())
}

fn job(line: &str) -> Option<(String, JobState)> {
    let [id, status, code, reason] = line.splitn(4, '\t').collect::<Vec<_>>().try_into().ok()?;
    let state = match status {
        "1" => JobState::Queued("idle".into()),
        "5" if HELD_BY_USER.contains(&code) => JobState::Queued("held".into()),
        "5" => JobState::Broken(format!("HTCondor has put job {id} on hold: {reason}")),
        // Removed, and completed.
        "3" | "4" => return None,
        _ => JobState::Running,
    };
    Some((id.into(), state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_counts_by_its_largest_usable_slot() {
        let slots = "a\tLINUX\tX86_64\tOwner\t16\t9000\na\tLINUX\tX86_64\tClaimed\t1\t500\n\
                     a\tLINUX\tX86_64\tUnclaimed\t8.0\t4000\nw\tWINDOWS\tX86_64\tUnclaimed\t4\t1\n";
        let nodes = nodes(slots, "pool");
        assert_eq!((nodes[0].cpus, nodes[0].mebibytes), (Some(8), Some(4000)));
        assert_eq!(nodes[3].unavailable.as_deref(), Some("it runs WINDOWS on X86_64"));
    }
}
