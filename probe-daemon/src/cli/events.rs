//! `probe events`.

use std::io::{self, Write};

use clap::builder::PossibleValuesParser;
use serde_json::{Map, Value};

use super::output::timestamp;
use crate::cli::output::one_line;
use crate::daemon::client::Client;
use crate::daemon::protocol::{EVENT_KINDS, JobId, Numbered};

/// Print the events of your jobs as they happen
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe events --json --kind probe_written,job_failed")]
pub struct Args {
    /// Only this job's events, from its start to its end
    #[arg(long, value_name = "ID")]
    job: Option<JobId>,
    /// Only these kinds
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(EVENT_KINDS))]
    kind: Vec<String>,
    /// Resume after the event with this seq; 0 starts with the oldest one kept
    #[arg(long, visible_alias = "since", value_name = "SEQ")]
    after: Option<u64>,
    /// Print what has happened so far, and return
    #[arg(long)]
    no_follow: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, client: &Client) -> anyhow::Result<()> {
        let mut query = vec![format!("follow={}", !self.no_follow)];
        query.extend(self.job.map(|job| format!("job={job}")));
        query.extend(self.after.map(|seq| format!("after={seq}")));
        query.extend((!self.kind.is_empty()).then(|| format!("kind={}", self.kind.join(","))));
        for line in client.events(&query.join("&"))? {
            let line = if self.json { line? } else { describe(serde_json::from_str(&line?)?) };
            match io::stdout().write_all(line.as_bytes()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                written => written?,
            }
        }
        anyhow::ensure!(self.no_follow || self.job.is_some(), "the daemon has stopped");
        Ok(())
    }
}

fn describe(Numbered { seq, time, job, mut body }: Numbered<Map<String, Value>>) -> String {
    let kind = body.remove("kind").unwrap_or_default();
    let job = job.map(|id| format!("job {id}  ")).unwrap_or_default();
    let mut line =
        format!("{seq:>6}  {}  {job}{}", timestamp(time), kind.as_str().unwrap_or_default());
    for (name, value) in body.iter().filter(|(_, value)| !value.is_null()) {
        line += &match value.as_f64() {
            Some(number) if value.is_f64() => format!(" {name}={number:.4}"),
            _ => format!(" {name}={value}"),
        };
    }
    one_line(&line) + "\n"
}
