//! Grid Engine: the job's wrapper, and the commands of an APPLICATION-LEVEL checkpointing environment.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::store::Store;
use super::wrapper::{Launch, Noted, Running};
use super::{ask, is_rerun, variable};
use crate::restart::error::{JobError, Result};

/// A job that exits with one of these is run again: at once, or when its error state is cleared.
const RERUN_CODES: [i32; 2] = [99, 100];

/// A job, as the environment's commands are told of it.
pub struct Job {
    pub id: u64,
    /// 0 outside array jobs.
    pub task: u64,
    pub folder: PathBuf,
}

impl Job {
    fn store(&self) -> Result<Store> {
        let Self { id, task, folder } = self;
        Store::open(folder, &if *task == 0 { id.to_string() } else { format!("{id}.{task}") })
    }

    pub fn checkpoint(&self) -> Result<()> {
        let store = self.store()?;
        store.running().map_or(Ok(()), |pid| store.checkpoint(pid, false).map(drop))
    }

    /// Checkpoints the job and ends it, with the script that `leader` runs. If the checkpoint fails, it runs on.
    pub fn migrate(&self, leader: Pid) -> Result<()> {
        let store = self.store()?;
        let taken = store.running().map(|pid| store.checkpoint(pid, true)).transpose()?;
        store.log("migrating");
        // The script goes first, or it would take the command's death for its end, and go on.
        let _ = killpg(leader, Signal::SIGKILL);
        taken.into_iter().for_each(|taken| taken.signal(libc::SIGKILL));
        Ok(())
    }

    /// Removes the images of a job that was deleted. Grid Engine also cleans before a rerun, which needs them.
    pub fn clean(&self) -> Result<()> {
        let store = self.store()?;
        if store.is_clear() {
            return Ok(());
        }
        let table = store.logged(ask("qstat", &["-u", "*", "-s", "r", "-g", "d"]))?;
        if self.is_deleted_in(&table) {
            store.clear();
            store.log("deleted; its checkpoints are removed");
        }
        Ok(())
    }

    /// Reads `qstat`'s rows: id, priority, name, user, state, date, time, queue, slots and task.
    fn is_deleted_in(&self, table: &str) -> bool {
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()).any(|row| {
            let number = |word: Option<&&str>| word.and_then(|word| word.parse::<u64>().ok());
            number(row.first()) == Some(self.id)
                && (self.task == 0 || number(row.last()) == Some(self.task))
                && row.get(4).is_some_and(|state| state.contains('d'))
        })
    }
}

/// Runs `command` as the job that the environment describes, and returns how it ended.
pub fn run(command: &[OsString]) -> Result<ExitStatus> {
    run_as(&Launch { command: command.into(), ..Launch::default() })
}

pub(crate) fn run_as(launch: &Launch) -> Result<ExitStatus> {
    let number = |name| variable(name).and_then(|text| text.parse().ok());
    let folder = variable("SGE_CKPT_DIR").map(PathBuf::from);
    let (Some(id), Some(folder)) = (number("JOB_ID"), folder) else {
        return Err(JobError::Outside(
            "a Grid Engine job that was submitted with `qsub -ckpt probe`",
        ));
    };
    let store = Job { id, task: number("SGE_TASK_ID").unwrap_or(0), folder }.store()?;
    // The warnings of `qsub -notify` go to the whole process group.
    let _warnings = [Noted::new(Signal::SIGUSR1)?, Noted::new(Signal::SIGUSR2)?];
    let status = store
        .logged(Running::start(&store, is_rerun("RESTARTED"), launch).and_then(Running::wait))?;
    store.log(format_args!("ended with {status}"));
    let runs_again = status.code().is_some_and(|code| RERUN_CODES.contains(&code));
    if !runs_again && status.signal() != Some(libc::SIGKILL) {
        store.clear();
    }
    Ok(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_deleted_task_counts_as_deleted() {
        let table = "job-ID prior name user state submit/start at queue slots ja-task-ID\n---\n\
            7 0.5 d job r 01/02/2030 10:00:00 all.q@n 1 1\n\
            7 0.5 d job dr 01/02/2030 10:00:00 all.q@n 1 2\n\
            8 0.5 d job dRr 01/02/2030 10:00:00 all.q@n 1\n";
        let deleted = |id, task| Job { id, task, folder: PathBuf::new() }.is_deleted_in(table);
        assert_eq!(
            [deleted(7, 1), deleted(7, 2), deleted(8, 0), deleted(9, 0)],
            [false, true, true, false]
        );
    }
}
