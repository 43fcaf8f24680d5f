//! A job's folder: two images that take turns, the name of the newer, and a log.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::{Pid, geteuid, gethostname};

use crate::events::{Event, Subscriber};
use crate::files::PendingFile;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::proc::Stat;
use crate::restart::{
    CheckpointOptions, Destination, Existing, Policy, Scope, Taken, checkpoint_with,
};

const LOG: &str = "ckpt.log";
/// Holds 1 or 2, the number of the newer image.
const CURRENT: &str = "currcpr";
/// Holds the id and start time of the process to checkpoint.
const RUNNING: &str = "running";

pub struct Store {
    folder: PathBuf,
    job: String,
    log: File,
}

impl Store {
    /// Opens `ckpt.JOB` under `parent`, making it if need be.
    pub fn open(parent: &Path, job: &str) -> Result<Self> {
        let folder = parent.join(format!("ckpt.{job}"));
        let open = || {
            if !job.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
                return Err(io::Error::other("that is not a job id"));
            }
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // Whoever can write an image here can run code as the job's owner.
            let metadata = folder.symlink_metadata()?;
            if !metadata.is_dir()
                || metadata.uid() != geteuid().as_raw()
                || metadata.mode() & 0o022 != 0
            {
                return Err(io::Error::other(
                    "another user can write there; remove it, or choose another folder",
                ));
            }
            File::options().create(true).append(true).mode(0o600).open(folder.join(LOG))
        };
        let log = open().doing(format_args!("keep checkpoints in {}", folder.display()))?;
        Ok(Self { folder, job: job.into(), log })
    }

    pub fn log(&self, text: impl Display) {
        let (now, host) = (
            humantime::format_rfc3339_seconds(SystemTime::now()),
            gethostname().unwrap_or_default(),
        );
        let line =
            format!("{now} {}: {text}", host.display()).replace(char::is_control, " ") + "\n";
        // A full disk must not stop the job.
        let _ = (&self.log).write_all(line.as_bytes());
    }

    /// Puts a failure in the log, since a scheduler may throw away what its commands say.
    pub fn logged<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.log(error))
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: impl Display) -> Result<()> {
        let mut file = PendingFile::create(&self.folder.join(name)).map_err(JobError::Output)?;
        writeln!(file, "{text}").and_then(|()| file.commit()).map_err(JobError::Output)
    }

    pub fn image(&self, number: u8) -> PathBuf {
        self.folder.join(format!("context_{}.{number}", self.job))
    }

    /// The numbers of the two images, the newer first. Either may be missing.
    pub fn newest_first(&self) -> [u8; 2] {
        match self.read(CURRENT).trim() {
            "1" => [1, 2],
            "2" => [2, 1],
            _ => {
                let written =
                    |number| self.image(number).metadata().and_then(|file| file.modified()).ok();
                if written(1) > written(2) { [1, 2] } else { [2, 1] }
            }
        }
    }

    pub fn set_current(&self, number: u8) -> Result<()> {
        self.write(CURRENT, number)
    }

    pub fn set_running(&self, pid: Pid) -> Result<()> {
        self.write(RUNNING, format_args!("{pid} {}", Stat::of(pid)?.get(Stat::START_TIME)))
    }

    /// The process to checkpoint, if the job is running here.
    pub fn running(&self) -> Option<Pid> {
        let text = self.read(RUNNING);
        let (pid, started) = text.trim().split_once(' ')?;
        let pid = Pid::from_raw(pid.parse().ok()?);
        (Stat::of(pid).ok()?.get(Stat::START_TIME) == started.parse::<i64>().ok()?).then_some(pid)
    }

    /// Checkpoints the job into the older image. With `hold`, the image is proved to restart,
    /// and the job stays stopped until the result is dropped.
    pub fn checkpoint(&self, pid: Pid, hold: bool) -> Result<Taken> {
        // Where a network file system has no locks, the second of two checkpoints fails to attach instead.
        let _ = self.log.lock();
        self.remove(|name| name.starts_with(".probe-"));
        let [_, older] = self.newest_first();
        let taken = Destination::file(&self.image(older), Existing::Replace)
            .and_then(|image| {
                checkpoint_with(
                    Scope::Tree(pid),
                    image,
                    &CheckpointOptions { hold, ..Default::default() },
                    Policy { prove: hold, ..Policy::default() },
                    self,
                )
            })
            .and_then(|taken| self.set_current(older).map(|()| taken));
        let _ = self.log.unlock();
        self.logged(taken)
            .inspect(|taken| self.log(format_args!("checkpoint {older}: {}", taken.summary)))
    }

    /// Removes all but the log.
    pub fn clear(&self) {
        self.remove(|name| name != LOG);
    }

    pub fn is_clear(&self) -> bool {
        fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten()
            .all(|entry| entry.file_name() == LOG)
    }

    fn remove(&self, unwanted: impl Fn(&str) -> bool) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(&unwanted) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Subscriber for Store {
    fn emit(&self, event: Event) {
        if let Event::Notice { text } = event {
            self.log(text);
        }
    }
}
