//! `probe jobs`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::output::timestamp;
use super::routing::remote;
use crate::cli::output;
use crate::cli::output::one_line;
use crate::daemon::client::Client;
use crate::daemon::protocol::{self, Job, JobId, JobState, LabelledJob, ProbeId, StoredProbe};
use crate::files::PendingFile;
use crate::image::Size;
use crate::predict::text::seconds;

/// List your jobs on the daemon, or act on one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe jobs\n  probe jobs cancel 7")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// List this many of the newest jobs
    #[arg(long, global = true, default_value_t = 100, value_name = "N")]
    limit: u32,
    /// Print one JSON document
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List your jobs, newest first; this is the default
    #[command(after_help = "Example:\n  probe jobs list --limit 10")]
    List,
    /// Show a job and its result
    #[command(after_help = "Example:\n  probe jobs show 7 --json")]
    Show { id: JobId },
    /// Follow a job to its end, and fail unless it finished
    #[command(after_help = "Example:\n  probe jobs wait 7")]
    Wait { id: JobId },
    /// Send a job SIGTERM: a live process's recording ends and is kept, and a launched program gets the signal
    #[command(after_help = "Example:\n  probe jobs stop 7")]
    Stop { id: JobId },
    /// End a job at once; its program runs on
    #[command(after_help = "Example:\n  probe jobs cancel 7")]
    Cancel { id: JobId },
    /// Copy the probe that a job left with the daemon
    #[command(after_help = "Example:\n  probe jobs fetch 7 -o solver.probe")]
    Fetch {
        id: JobId,
        /// Where to write it
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// List the probes that the daemon keeps for you
    #[command(after_help = "Example:\n  probe jobs probes")]
    Probes,
    /// Delete a kept probe, to free your quota
    #[command(after_help = "Example:\n  probe jobs discard 3")]
    Discard {
        /// Its number in `probe jobs probes`
        probe: ProbeId,
    },
}

#[derive(Serialize, Deserialize)]
struct Jobs {
    jobs: Vec<LabelledJob>,
}

#[derive(Serialize, Deserialize)]
struct Probes {
    probes: Vec<StoredProbe>,
}

impl Args {
    pub fn run(self, client: &Client) -> anyhow::Result<ExitCode> {
        match self.action.as_ref().unwrap_or(&Action::List) {
            Action::List => {
                self.print(&client.get(&format!("/v1/jobs?limit={}", self.limit))?, job_table)
            }
            Action::Show { id } => self.print(&client.get(&format!("/v1/jobs/{id}"))?, details),
            Action::Stop { id } => {
                self.print(&client.post(&format!("/v1/jobs/{id}/stop"))?, state_line)
            }
            Action::Cancel { id } => {
                self.print(&client.post(&format!("/v1/jobs/{id}/cancel"))?, state_line)
            }
            Action::Wait { id } => {
                let ended = remote::follow(client, *id)?;
                self.print(&ended, details)?;
                return Ok(ExitCode::from(u8::from(ended.job.state != JobState::Finished)));
            }
            Action::Fetch { id, output } => {
                let mut file = PendingFile::create(output)?;
                client.download(&format!("/v1/jobs/{id}/probe"), &mut file)?;
                file.commit()?;
                self.print(&serde_json::json!({ "path": output.to_string_lossy() }), |_| {
                    String::new()
                })
            }
            Action::Probes => self.print(&client.get("/v1/probes")?, probe_table),
            Action::Discard { probe } => {
                client.delete(&format!("/v1/probes/{probe}"))?;
                self.print(&serde_json::json!({ "probe": probe }), |_| String::new())
            }
        }?;
        Ok(ExitCode::SUCCESS)
    }

    fn print<T: Serialize>(&self, value: &T, text: fn(&T) -> String) -> anyhow::Result<()> {
        if self.json { output::print_json(value) } else { output::print(text(value)) }
    }
}

fn state_line(LabelledJob { job, .. }: &LabelledJob) -> String {
    let state = if job.state == JobState::Running { "told to end" } else { job.state.name() };
    format!("job {}: {state}\n", job.id)
}

fn elapsed(job: &Job) -> String {
    seconds((job.ended.unwrap_or_else(protocol::now) - job.started).max(0.0))
}

fn subject(job: &Job) -> String {
    let words = job.command.iter().map(String::as_str);
    let what = match (job.pid, &job.input) {
        (Some(pid), _) => format!("PID {pid}"),
        (_, Some(path)) => path.display().to_string(),
        _ if job.command.is_empty() => "a kept probe".into(),
        _ => shlex::try_join(words).unwrap_or_else(|_| job.command.join(" ")),
    };
    one_line(&job.rule.as_ref().map_or(what.clone(), |rule| format!("{what}, by rule {rule}")))
}

fn job_table(Jobs { jobs }: &Jobs) -> String {
    let row = |[id, kind, state, owner, started, took, subject]: [&str; 7]| {
        format!(
            "{id:>6}  {kind:<10}  {state:<11}  {owner:>6}  {started:<20}  {took:>9}  {subject}\n"
        )
    };
    let rows = jobs.iter().map(|LabelledJob { job, label }| {
        let (id, owner, started) =
            (job.id.to_string(), job.owner.to_string(), timestamp(job.started));
        row([
            &id,
            job.kind.name(),
            job.state.name(),
            &owner,
            &started,
            &elapsed(job),
            &label
                .as_ref()
                .map_or(subject(job), |it| format!("{}: {}", one_line(it), subject(job))),
        ])
    });
    row(["JOB", "KIND", "STATE", "UID", "STARTED", "TIME", "OF"]) + &rows.collect::<String>()
}

fn probe_table(Probes { probes }: &Probes) -> String {
    let row = |[id, job, owner, size, created]: [&str; 5]| {
        format!("{id:>6}  {job:>6}  {owner:>6}  {size:>9}  {created}\n")
    };
    let rows = probes.iter().map(|probe| {
        let job = probe.job.map_or("-".into(), |id| id.to_string());
        let (id, owner, size) = (probe.id.to_string(), probe.owner.to_string(), Size(probe.bytes));
        row([&id, &job, &owner, &size.to_string(), &timestamp(probe.created)])
    });
    row(["PROBE", "JOB", "UID", "SIZE", "KEPT SINCE"]) + &rows.collect::<String>()
}

fn details(LabelledJob { job, label }: &LabelledJob) -> String {
    let result = job.result.as_ref().unwrap_or(&Value::Null);
    let time = |value: &Value| value.as_f64().map(seconds);
    let prediction = || {
        let (low, high) =
            (time(&result["interval_seconds"][0])?, time(&result["interval_seconds"][1])?);
        Some(format!(
            "{} ({low} to {high}), for the same input and thread count",
            time(&result["predicted_seconds"])?
        ))
    };
    let warnings = result["warnings"].as_array().into_iter().flatten();
    let cores: Vec<_> = job.cores.iter().map(usize::to_string).collect();
    let fields = [
        ("job", Some(format!("{}: {} {}", job.id, job.kind.name(), subject(job)))),
        ("label", label.clone()),
        ("state", Some(job.state.name().into())),
        ("started", Some(format!("{}, by UID {}", timestamp(job.started), job.owner))),
        ("time", Some(elapsed(job))),
        (
            "ran in",
            job.cgroup.as_ref().map(|cgroup| format!("cgroup {cgroup}, cores {}", cores.join(","))),
        ),
        ("exit status", job.exit_status.map(|status| status.to_string())),
        ("error", job.error.clone()),
        ("output", job.output.as_ref().map(|path| path.display().to_string())),
        ("kept probe", job.probe.map(|id| id.to_string())),
        ("size", result["bytes"].as_u64().map(|bytes| Size(bytes).to_string())),
        ("quality", result["quality"].as_f64().map(|quality| format!("{:.0} %", quality.floor()))),
        ("prediction", prediction()),
    ];
    let fields =
        fields.into_iter().chain(warnings.map(|text| ("warning", text.as_str().map(Into::into))));
    fields.filter_map(|(name, value)| Some(format!("{name:<12} {}\n", one_line(&value?)))).collect()
}
