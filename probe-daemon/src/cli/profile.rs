//! `probe profile`: basic-block vectors alone, in SimPoint's format.

use std::path::{PathBuf, absolute};
use std::process::ExitCode;
use std::time::Duration;

use super::args::{LabelArg, TargetArgs};
use crate::events::Subscriber;
use crate::observe::Error;
use crate::observe::profile::{self, Length, Request};

/// Write a program's basic-block vectors for SimPoint, at native speed
///
/// The program keeps stdin, stdout and stderr, and its exit status becomes ours. If profiling fails,
/// the program still runs to its end, and the status is 125.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe profile -o xz.bb.gz -- xz -k big.tar")]
#[command(mut_arg("duration", |duration| {
    duration.conflicts_with("command").help("With --pid, stop watching after this long, such as 60s or 5m")
}))]
pub struct Args {
    /// Where the vectors go; gzipped if the name ends in .gz
    #[arg(short, long, value_name = "FILE.bb")]
    output: PathBuf,
    /// The length of an interval: user CPU time (50ms) or, with a counter, instructions (100M)
    #[arg(long, value_name = "LENGTH", default_value = "50ms")]
    interval: Length,
    /// Where the map from block number to file, offset and symbol goes [default: FILE.bb.map]
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Also write FILE.thread-N.bb for each thread that fills an interval
    #[arg(long)]
    per_thread: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    label: LabelArg,
}

pub fn run(args: Args, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
    let request = Request {
        vectors: args.output,
        map: args.map,
        length: args.interval,
        per_thread: args.per_thread,
        duration: args.target.duration,
    };
    args.target.watch(Some(&request.vectors), &[], |target| {
        anyhow::ensure!(
            request
                .map
                .as_ref()
                .is_none_or(|map| absolute(map).ok() != absolute(&request.vectors).ok()),
            "--map and --output name the same file; choose another for the map"
        );
        let failed = || target.wait(Duration::ZERO).is_some_and(|exit| exit.status() != 0);
        let written = match profile::write(target, &request, events) {
            // A program that failed at once is better explained by its own status.
            Err(error @ Error::NoSamples { .. }) if failed() => {
                events.notice(error.to_string());
                return Ok(());
            }
            outcome => outcome?,
        };
        let map = written.map.map(|map| format!("; map: {}", map.display()));
        let threads =
            request.per_thread.then(|| format!("; thread files: {}", written.thread_files));
        events.notice(format!(
            "wrote {} (intervals: {}; blocks: {}{}{})",
            request.vectors.display(),
            written.intervals,
            written.blocks,
            map.unwrap_or_default(),
            threads.unwrap_or_default(),
        ));
        Ok(())
    })
}
