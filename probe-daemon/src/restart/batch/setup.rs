//! The files that connect Probe to a scheduler.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::ask;
use super::htcondor::{CHECKPOINT_CODE, HOLD_CODE, TRANSFERRED};
use crate::files::PendingFile;
use crate::restart::error::{Doing, JobError, Result};

/// The checkpointing environment's name, for `qsub -ckpt`.
pub const ENVIRONMENT: &str = "probe";
pub(super) const WRAPPER: &str = "probe-job";
const DEFINITION: &str = "probe.ckpt";
const SUBMIT_LINES: &str = "probe.sub";
const GRID_ENGINE: &str = "Grid Engine";
const HOOK_ARGUMENTS: &str = "$job_id $job_pid $ckpt_dir $ja_task_id";

pub struct SetupFile {
    pub path: PathBuf,
    pub text: String,
}

/// Where things are, as every node sees them.
pub struct Places {
    pub probe: PathBuf,
    pub scripts: PathBuf,
}

fn unfit(path: &Path, why: &str) -> JobError {
    JobError::Io { action: format!("use {}", path.display()), cause: io::Error::other(why) }
}

fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().and_then(|text| shlex::try_quote(text).ok());
    text.map(String::from).ok_or_else(|| unfit(path, "its name is not text"))
}

/// Grid Engine splits its settings at spaces, and has no quoting. HTCondor splits lists at commas, and expands `$(…)`.
fn plain<'a>(path: &'a Path, scheduler: &str) -> Result<&'a str> {
    let is_plain = |text: &&str| text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    let why = format!("{scheduler} takes only letters, digits and /._-+ in such a path");
    path.to_str().filter(is_plain).ok_or_else(|| unfit(path, &why))
}

impl Places {
    fn script(&self, name: &str, purpose: &str, arguments: &str) -> Result<SetupFile> {
        let text = format!(
            "#!/bin/sh\n# {purpose}\nexec {} batch {arguments} \"$@\"\n",
            quoted(&self.probe)?
        );
        Ok(SetupFile { path: self.scripts.join(name), text })
    }

    fn wrapper(&self) -> Result<SetupFile> {
        let name = quoted(self.probe.file_name().unwrap_or_default().as_ref())?;
        let text = format!(
            "#!/bin/sh\n\
             # Runs a job's command, or restarts it from its last checkpoint.\n\
             probe={}\n\
             # HTCondor brings a copy to a machine that may have none.\n\
             [ -z \"$_CONDOR_SCRATCH_DIR\" ] || [ ! -f \"$_CONDOR_SCRATCH_DIR\"/{name} ] || \
             probe=$_CONDOR_SCRATCH_DIR/{name}\n\
             exec \"$probe\" batch run \"$@\"\n",
            quoted(&self.probe)?
        );
        Ok(SetupFile { path: self.scripts.join(WRAPPER), text })
    }

    pub fn wrapper_path(&self) -> Result<String> {
        quoted(&self.scripts.join(WRAPPER))
    }

    pub fn definition_path(&self) -> PathBuf {
        self.scripts.join(DEFINITION)
    }

    pub fn for_slurm(&self) -> Result<Vec<SetupFile>> {
        Ok(vec![self.wrapper()?])
    }

    /// The wrapper, and the lines that a submit file is to include.
    pub(crate) fn for_htcondor(&self) -> Result<[SetupFile; 2]> {
        let (scripts, probe) = (plain(&self.scripts, "HTCondor")?, plain(&self.probe, "HTCondor")?);
        let text = format!(
            "# Runs a job's arguments as a command, with checkpoints.\n\
             PROBE = {probe}\n\
             executable = {scripts}/{WRAPPER}\n\
             transfer_input_files = $(PROBE)\n\
             should_transfer_files = YES\n\
             when_to_transfer_output = ON_EXIT_OR_EVICT\n\
             checkpoint_exit_code = {CHECKPOINT_CODE}\n\
             transfer_checkpoint_files = {}\n\
             on_exit_hold = ExitCode =?= {HOLD_CODE}\n\
             on_exit_hold_reason = \"probe-job cannot resume the job; its standard error says why\"\n",
            TRANSFERRED.join(", ")
        );
        Ok([self.wrapper()?, SetupFile { path: self.scripts.join(SUBMIT_LINES), text }])
    }

    /// `images` is the checkpoint directory.
    pub fn for_grid_engine(&self, images: &Path) -> Result<Vec<SetupFile>> {
        let (scripts, images) = (plain(&self.scripts, GRID_ENGINE)?, plain(images, GRID_ENGINE)?);
        let text = format!(
            "ckpt_name        {ENVIRONMENT}\n\
             interface        APPLICATION-LEVEL\n\
             ckpt_command     {scripts}/probe-checkpoint {HOOK_ARGUMENTS}\n\
             migr_command     {scripts}/probe-migrate {HOOK_ARGUMENTS}\n\
             restart_command  none\n\
             clean_command    {scripts}/probe-clean {HOOK_ARGUMENTS}\n\
             ckpt_dir         {images}\n\
             signal           none\n\
             when             xsmr\n"
        );
        Ok(vec![
            SetupFile { path: self.definition_path(), text },
            self.script("probe-checkpoint", "Checkpoints a job, which runs on.", "checkpoint")?,
            self.script(
                "probe-migrate",
                "Checkpoints a job and ends it, to be run elsewhere.",
                "migrate",
            )?,
            self.script("probe-clean", "Removes the checkpoints of a deleted job.", "clean")?,
            self.wrapper()?,
        ])
    }
}

/// Makes a folder with `mode`, unless it exists.
pub fn make_folder(folder: &Path, mode: u32) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let made = fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(mode)));
    made.doing(format_args!("make {}", folder.display()))
}

impl SetupFile {
    pub fn install(&self) -> Result<()> {
        let write = || {
            let mut file = PendingFile::create(&self.path)?;
            file.write_all(self.text.as_bytes())?;
            let mode = if self.text.starts_with("#!") { 0o755 } else { 0o644 };
            file.file().set_permissions(Permissions::from_mode(mode))?;
            file.commit()
        };
        write().map_err(JobError::Output)
    }
}

/// Adds or updates the environment in Grid Engine, and offers it in `queues`. This takes a manager.
pub fn register(definition: &Path, queues: &[String]) -> Result<()> {
    let exists = ask("qconf", &["-sckpt", ENVIRONMENT]).is_ok();
    ask("qconf", &[if exists { "-Mckpt" } else { "-Ackpt" }, plain(definition, GRID_ENGINE)?])?;
    for queue in queues {
        let settings = ask("qconf", &["-sq", queue])?;
        let offered = settings.lines().filter(|line| line.starts_with("ckpt_list"));
        if !offered.flat_map(|line| line.split([' ', ','])).any(|name| name == ENVIRONMENT) {
            ask("qconf", &["-aattr", "queue", "ckpt_list", ENVIRONMENT, queue])?;
        }
    }
    Ok(())
}
