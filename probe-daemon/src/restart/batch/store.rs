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
use crate::restart::proc;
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

/// A key as it is, if that makes a plain name that no job id has. Otherwise its digest keeps it apart from its likes.
fn folder_for(key: &str) -> String {
    const LONGEST: usize = 100;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let plain: String =
        key.chars().map(|c| if is_plain(c) { c } else { '_' }).take(LONGEST).collect();
    if plain == key && !key.chars().all(|c| c.is_ascii_digit() || c == '.') {
        return format!("ckpt.{key}");
    }
    format!("ckpt.{plain}+{}", &blake3::hash(key.as_bytes()).to_hex()[..16])
}

impl Store {
    /// Opens `ckpt.JOB` under `parent`, making it if need be.
    pub fn open(parent: &Path, job: &str) -> Result<Self> {
        let folder = parent.join(format!("ckpt.{job}"));
        if !job.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            return Err(io::Error::other("that is not a job id"))
                .doing(format_args!("keep checkpoints in {}", folder.display()));
        }
        Self::at(&folder, job)
    }

    /// The same for a step of a workflow, whose key may be any text.
    pub fn for_key(parent: &Path, key: &str) -> Result<Self> {
        Self::at(&parent.join(folder_for(key)), "step")
    }

    fn at(folder: &Path, job: &str) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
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
            let log =
                File::options().create(true).append(true).mode(0o600).open(folder.join(LOG))?;
            Ok(Self { folder: folder.canonicalize()?, job: job.into(), log })
        };
        open().doing(format_args!("keep checkpoints in {}", folder.display()))
    }

    /// It is absolute, and free of links.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join(LOG)
    }

    /// Moves the lines of an earlier run's log, if there is one, into this one.
    pub fn take_in_log(&self, earlier: &Path) {
        let _ = fs::read(earlier).and_then(|lines| (&self.log).write_all(&lines));
        let _ = fs::remove_file(earlier);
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

    /// Opens a file of the wrapper's own to read and write, making it if need be.
    pub fn open_file(&self, name: &str) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).open(self.folder.join(name))
    }

    /// Where the job's own files are kept, if they go with that image.
    pub fn archive(&self, number: u8) -> PathBuf {
        self.folder.join(format!("files.{number}"))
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

    pub fn note_restart(&self, number: u8) -> Result<()> {
        self.set_current(number)?;
        self.log(format_args!("restarted from checkpoint {number}"));
        Ok(())
    }

    fn set_current(&self, number: u8) -> Result<()> {
        self.write(CURRENT, number)
    }

    pub fn set_running(&self, pid: Pid) -> Result<()> {
        self.write(RUNNING, format_args!("{pid} {}", proc::stat(pid)?.starttime))
    }

    /// The process to checkpoint, if the job is running here.
    pub fn running(&self) -> Option<Pid> {
        let text = self.read(RUNNING);
        let (pid, started) = text.trim().split_once(' ')?;
        let pid = Pid::from_raw(pid.parse().ok()?);
        let stat = proc::stat(pid).ok().filter(|stat| stat.state != 'Z')?;
        (stat.starttime == started.parse::<u64>().ok()?).then_some(pid)
    }

    /// Checkpoints the job into the older image. With `hold`, the image is proved to restart,
    /// and the job stays stopped until the result is dropped.
    pub fn checkpoint(&self, pid: Pid, hold: bool) -> Result<Taken> {
        self.checkpoint_and(pid, (hold, hold), |_| Ok(()))
    }

    /// The image counts as the newer only once `complete` has been given its number, and has succeeded.
    pub fn checkpoint_and(
        &self,
        pid: Pid,
        (hold, prove): (bool, bool),
        complete: impl FnOnce(u8) -> Result<()>,
    ) -> Result<Taken> {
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
                    Policy { prove, ..Policy::default() },
                    self,
                )
            })
            .and_then(|taken| {
                complete(older).and_then(|()| self.set_current(older)).map(|()| taken)
            });
        let _ = self.log.unlock();
        self.logged(taken)
            .inspect(|taken| self.log(format_args!("checkpoint {older}: {}", taken.summary)))
    }

    /// Removes all but the log.
    pub fn clear(&self) {
        self.remove(|name| name != LOG);
    }

    pub fn remove_images(&self) {
        self.remove(|name| ["context_", "files.", CURRENT].iter().any(|it| name.starts_with(it)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_a_plain_folder_of_its_own() {
        let (long, longer) = ("x".repeat(300), "x".repeat(301));
        let names = ["a_b", "a/b", "a b", "../b", "7", &long, &longer].map(folder_for);
        assert_eq!(names[0], "ckpt.a_b");
        assert!(
            names.iter().all(|it| it.len() < 200 && !it.contains(['/', ' ']) && it != "ckpt.7")
        );
        assert_eq!(std::collections::HashSet::from(names).len(), 7);
    }
}
