//! A running `ballast.c`: a job that holds memory, and says how much time it has lost.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::bench::job::Job;

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Ballast {
    child: Child,
    folder: PathBuf,
}

/// What has happened since the last report.
pub struct Report {
    pub seconds: f64,
    pub steps: f64,
    pub longest_step: f64,
}

impl Ballast {
    /// Returns once its memory is filled. It leads a session, as CRIU wants.
    pub fn start(job: &Job) -> Result<Self> {
        let child = job.command_under(Command::new("setsid"))?.spawn()?;
        let ballast = Self { child, folder: job.folder().into() };
        ballast.report().map(|_| ballast)
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn tell(&self, order: &str) -> Result<()> {
        let (path, asked) = (self.folder.join(order), Instant::now());
        fs::write(&path, "")?;
        while path.exists() {
            ensure!(asked.elapsed() < TIMEOUT, "the job does not answer");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    pub fn report(&self) -> Result<Report> {
        self.tell("report")?;
        let answer = fs::read_to_string(self.folder.join("answer"))?;
        let numbers = answer.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let [seconds, steps, longest_step] = numbers[..] else {
            bail!("the job answered {answer:?}")
        };
        Ok(Report { seconds, steps, longest_step })
    }

    /// Ends the job, and has any restart of it exit at once.
    pub fn stop(self) -> Result<()> {
        Ok(fs::write(self.folder.join("stop"), "")?)
    }
}

impl Drop for Ballast {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
