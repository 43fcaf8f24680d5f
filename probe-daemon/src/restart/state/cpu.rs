//! The processor's features. Libraries choose their routines when they start, and never ask again.

use clap::ValueEnum;
use nix::unistd::Pid;

use super::layout::Layout;
use crate::arch::level::Level;
use crate::arch::{cpu, lazy_binding};
use crate::restart::error::{JobError, Result};
use crate::restart::job::Job;
use crate::restart::proc;
use crate::restart::remote::{EmptyTask, Remote};
use crate::sys::fault;

/// With it, `cr_run --level` says to which level it has held a process.
pub const LEVEL_VARIABLE: &str = "PROBE_JOB_LEVEL";
/// What a signal takes on the stack beside the vector registers.
const FRAME_BYTES: u64 = 1024;

pub fn save() -> Vec<String> {
    let present =
        cpu::dispatched().into_iter().filter(|(name, present)| *present && !fault::without(name));
    present.map(|(name, _)| name.into()).collect()
}

/// The level that a job was held to: that of its first process, which is the one that `cr_run` became, or of any other
/// that was given a higher one. Other processes may have written over their environment, as to change their title.
pub fn level_of(pids: &[Pid]) -> Option<Level> {
    let level =
        |&pid: &Pid| Level::from_str(proc::variable(pid, LEVEL_VARIABLE)?.to_str()?, false).ok();
    level(pids.first()?).and(pids.iter().filter_map(level).max())
}

/// Fails if the job needs a feature that is missing here. Returns a warning if only its level says that it does not.
pub fn check(saved: &[String], level: Option<Level>) -> Result<Option<String>> {
    let here = save();
    let missing = saved.iter().filter(|name| !here.contains(name)).map(String::as_str);
    let (needed, beyond): (Vec<_>, Vec<_>) =
        missing.partition(|name| level.is_none_or(|level| level.has_dispatched(name)));
    if needed.is_empty() {
        return Ok(level.filter(|_| !beyond.is_empty()).map(|level| {
            format!(
                "this processor lacks {}; the job was held to {level}, but a program that chooses its code \
                 by itself would die of SIGILL",
                beyond.join(", ")
            )
        }));
    }
    Err(JobError::Unfit(format!(
        "this processor lacks {}, which the job may have chosen to use; restart on a node like the one that took the checkpoint, \
         or try --ignore-cpu. A job that is started with a low enough --level can move here",
        needed.join(", ")
    )))
}

/// The room that this processor's registers take when they are saved.
pub fn register_bytes() -> u64 {
    lazy_binding::area_bytes()
}

/// Whether this processor may have more registers to save than the job's last one. Older images tell only its features.
pub fn may_have_more_registers(job: &Job) -> bool {
    let has_more_features = || save().iter().any(|name| !job.cpu_features.contains(name));
    job.register_bytes.map_or_else(has_more_features, |bytes| bytes < register_bytes())
        || fault::without("same-registers")
}

/// What a signal takes on the stack here.
pub fn signal_frame_bytes() -> u64 {
    lazy_binding::area_bytes() + FRAME_BYTES
}

/// Has the dynamic loader leave room for all this processor's registers.
pub fn widen_lazy_binding(task: &EmptyTask, layout: &Layout) -> Result<()> {
    let Some(span) = layout.loader_code() else { return Ok(()) };
    // The code may end in pages past the end of its file.
    let mut code = vec![0; span.len() as usize];
    task.memory().read_shared_runs(&[span], &mut code);
    let variables = lazy_binding::room_variables(&code, span.start).ok_or_else(|| {
        let why = "this processor has more registers than the job's dynamic loader has left room for, \
                   and Probe does not know that loader; restart on a node like the first";
        JobError::Unfit(why.into())
    })?;
    for variable in variables {
        if task.read::<u64>(variable.0, 1)?[0] < lazy_binding::room_needed() {
            task.poke(variable.0, &[lazy_binding::room_needed()])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_feature_is_named() {
        let mut features = save();
        assert_eq!(check(&features, None).unwrap(), None);
        features.push("avx1024".into());
        assert!(check(&features, None).unwrap_err().to_string().contains("lacks avx1024, which"));
        assert!(check(&features, Some(Level::V4)).unwrap().unwrap().contains("lacks avx1024; the"));
    }
}
