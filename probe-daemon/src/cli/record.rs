//! `probe record`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use regex_lite::Regex;

use crate::advise::text::duration;
use crate::advise::{self, Probe};
use crate::arch::level::{Level, switches};
use crate::cli::args::LabelArg;
use crate::cli::args::TargetArgs;
use crate::cli::args::{parse_amount, parse_done};
use crate::cli::{Status, output};
use crate::events::Subscriber;
use crate::image::Size;
use crate::model::{RunFacts, Scope};
use crate::observe::FAILURE_STATUS;
use crate::predict::LEAST_QUALITY;
use crate::predict::text::{percent, seconds};
use crate::record::{self, Extras, Hints, LogPattern, Recorded};
use crate::reduce;
use crate::replay;
use crate::replay::cut::{self, Length};

const SHORTEST_WINDOW: Duration = Duration::from_millis(1);
/// Below these, the user is told that the probe is poor.
const GOOD_QUALITY: f64 = 90.0;
const ENOUGH_WINDOWS: usize = 4;
const PART: &str = "For a part of a job";

/// Watch a program once, at native speed, and write a probe of it
///
/// The program keeps its input, output and signals, and its exit status becomes ours. If recording fails, the program
/// still runs to its end, and the status is 125.
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Example:\n  probe record -o xz.probe -- xz -k big.tar\n  probe record --pid 4312 --duration 60s\n  \
        probe record --duration 5m --kill --progress 'step (\\d+) of (\\d+)' -- ./simulate > run.log"
)]
pub struct Args {
    /// The probe to write [default: the program's name, with .probe]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub size: reduce::Args,
    /// Never slow the program by more than this percentage [default: about 3; up to 7 to reach every phase, and 16 while most of the run has no snapshot]
    #[arg(long, value_name = "PCT", value_parser = parse_overhead, allow_negative_numbers = true)]
    pub max_overhead: Option<f64>,
    /// The length of each window's timed part: a time or, where they can be counted, instructions (100M)
    #[arg(long, value_name = "LENGTH", default_value = "10ms", value_parser = parse_window)]
    pub window: Length,
    /// How long each window runs before it is timed
    #[arg(long, value_name = "LENGTH", default_value = "2ms", value_parser = parse_length)]
    pub warmup: Length,
    /// Keep every bit of floating-point data, for a larger probe
    #[arg(long)]
    pub exact: bool,
    /// Steer the libraries that choose their code by the CPU to this level, so that the probe runs on older CPUs
    #[arg(long, value_enum, value_name = "LEVEL", conflicts_with = "pid")]
    pub level: Option<Level>,
    /// The same as --level x86-64-v2
    #[arg(long, conflicts_with_all = ["pid", "level"])]
    pub portable: bool,
    /// The size of the problem in any measure, for `probe advise` [default: the bytes of input]
    #[arg(long, value_name = "N", value_parser = parse_amount)]
    pub input_size: Option<f64>,
    /// End the command after --duration, and exit with 0
    #[arg(long, requires = "duration", conflicts_with = "pid", help_heading = PART)]
    pub kill: bool,
    /// Find the job's progress in its log: one group for a percentage, or two for the work done and the total
    #[arg(long, value_name = "REGEX", value_parser = parse_progress, allow_hyphen_values = true, help_heading = PART)]
    pub progress: Option<Regex>,
    /// The total, for a --progress that captures only the work done
    #[arg(long, value_name = "N", value_parser = parse_amount, requires = "progress", help_heading = PART)]
    pub progress_total: Option<f64>,
    /// The log [default: the program's standard output and error, and its files named *.log]
    #[arg(long, value_name = "FILE", requires = "progress", help_heading = PART)]
    pub progress_log: Option<PathBuf>,
    /// How much of the job is done when the watch ends, such as 12%
    #[arg(long, value_name = "PCT", value_parser = parse_done, conflicts_with = "progress", help_heading = PART)]
    pub done: Option<f64>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    label: LabelArg,
}

fn parse_overhead(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|&percent| percent > 0.0 && percent <= 1000.0)
        .ok_or("expected a percentage above 0, such as 1")
}

fn parse_progress(text: &str) -> Result<Regex, String> {
    let regex = Regex::new(text).map_err(|error| error.to_string())?;
    match regex.captures_len() - 1 {
        1 | 2 => Ok(regex),
        _ => Err(
            r"it needs one or two groups in parentheses, such as '(\d+)%' or 'step (\d+) of (\d+)'"
                .into(),
        ),
    }
}

fn parse_length(text: &str) -> Result<Length, &'static str> {
    let digits = text.trim_end_matches(['k', 'K', 'M', 'G']);
    let scale = match &text[digits.len()..] {
        "" => Some(1),
        "k" | "K" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        _ => None,
    };
    match digits.parse::<u64>().ok().zip(scale).map(|(count, scale)| count.saturating_mul(scale)) {
        Some(0) => Ok(Length::Time(Duration::ZERO)),
        Some(count) if replay::counted_event().is_some() => Ok(Length::Instructions(count)),
        Some(_) => {
            Err("this machine has no instruction counter that counts; give a time, such as 10ms")
        }
        None => (humantime::parse_duration(text)
            .ok()
            .filter(|time| *time <= cut::LONGEST)
            .map(Length::Time))
        .ok_or("expected a time of up to 1s, such as 10ms, or instructions, such as 100M"),
    }
}

fn parse_window(text: &str) -> Result<Length, &'static str> {
    Some(parse_length(text)?)
        .filter(|length| length.at_most() >= SHORTEST_WINDOW)
        .ok_or("a window takes at least 1ms, or 1M instructions")
}

fn default_output(command: &[String]) -> PathBuf {
    let program = command.first().and_then(|program| Path::new(program).file_name());
    format!("{}.probe", program.map_or("program".into(), |name| name.to_string_lossy())).into()
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<ExitCode> {
        // A switch makes its library run that level's code, whether the CPU has it or not.
        if let Some(Err(error)) = self.level.map(Level::check_here) {
            return Err(Status { code: FAILURE_STATUS, what: error.to_string() }.into());
        }
        let level = self.level.or(self.portable.then_some(Level::V2));
        let environment = level.map(switches::environment).unwrap_or_default();
        let log = self.progress.clone().map(|regex| LogPattern {
            regex,
            total: self.progress_total,
            file: self.progress_log.clone(),
        });
        let hints = Hints { input_size: self.input_size, done: self.done, log };
        let extras = Extras { held_to: level, hints, kill: self.kill };
        self.target.watch(self.output.as_deref(), &environment, |target| {
            let options = record::Options {
                output: self.output.clone().unwrap_or_else(|| default_output(target.command())),
                duration: self.target.duration,
                max_overhead: self.max_overhead.map(|percent| percent / 100.0),
                cut: cut::Options { warmup: self.warmup, timed: self.window, thin: !self.exact },
                size: self.size.options(),
            };
            let outcome = record::record_with(target, &extras, &options, events);
            if self.kill {
                target.end();
            }
            let has_failed = target.wait(Duration::ZERO).is_some_and(|exit| exit.status() != 0);
            match outcome {
                Ok((recorded, portability, facts)) => {
                    let mut lines = report(&recorded, facts, &options);
                    lines.push(format!("this probe runs on {}", portability.cpus()));
                    lines.extend(portability.advice(&recorded.manifest.command));
                    if target.is_launched() && !target.has_ended() {
                        lines.push("the program runs on, no longer watched".into());
                    }
                    lines.iter().for_each(|line| events.notice(output::one_line(line)));
                }
                // A program that failed says more by its own status than we could by ours.
                Err(error @ record::Error::Unsuitable(_)) if has_failed && !target.was_ended() => {
                    output::say_failure(&error.into());
                }
                Err(error) => return Err(error.into()),
            }
            Ok(())
        })
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// What a watched stretch says of its whole job.
fn whole_job(probe: &Probe) -> String {
    match advise::Length::of(probe, None) {
        Ok(length) => format!(
            "at that pace the whole job takes about {}; `probe advise` says what to request for it",
            duration(length.stretches().value * probe.manifest.origin_seconds)
        ),
        Err(why) => format!("the length of the whole job is unknown, since {why}"),
    }
}

/// What the user is told of a finished recording, a line each.
fn report(
    Recorded { summary, manifest }: &Recorded,
    facts: RunFacts,
    options: &record::Options,
) -> Vec<String> {
    let overhead = manifest.overhead;
    let mut lines = vec![
        format!(
            "wrote {} ({}): {} in {}, quality {:.0} %",
            options.output.display(),
            Size(summary.bytes),
            counted(summary.windows, "window"),
            counted(summary.phases, "phase"),
            summary.quality.floor(),
        ),
        format!(
            "the {} took {}; overhead about {:.1} %, longest pause {:.1} ms",
            if manifest.scope == Scope::WholeRun { "run" } else { "stretch that was watched" },
            seconds(manifest.origin_seconds),
            100.0 * overhead.seconds / manifest.origin_seconds,
            1e3 * overhead.longest_pause_seconds,
        ),
    ];
    lines.extend(shortcoming(summary, manifest.windows.len(), options));
    lines.extend(manifest.notes.iter().cloned());
    let probe = Probe { manifest: manifest.clone(), run: Some(facts), ..Probe::default() };
    lines.extend(probe.is_watched().then(|| whole_job(&probe)));
    let gaps = manifest.phases.iter().filter_map(|phase| Some((phase, phase.gap.as_ref()?)));
    lines.extend(gaps.filter(|(phase, _)| phase.weight.0 >= 0.02).map(|(phase, gap)| {
        let place =
            phase.functions.first().map(|function| format!(" (in {function})")).unwrap_or_default();
        format!("{} of the run{place} has no window, because {gap}", percent(phase.weight.0))
    }));
    lines
}

/// Why a probe for which so many windows were `captured` will predict badly, if it will.
fn shortcoming(
    summary: &reduce::Summary,
    captured: usize,
    options: &record::Options,
) -> Option<String> {
    let remedy = "a longer run or a higher --max-overhead helps";
    if summary.quality < LEAST_QUALITY {
        Some(format!(
            "this probe is poor: below {LEAST_QUALITY} % quality, `probe run` predicts nothing from it"
        ))
    } else if summary.quality < GOOD_QUALITY.min(options.size.quality) {
        let remedy =
            if options.size.max_size.is_some() { "a larger --max-size may help" } else { remedy };
        Some(format!("this probe is poor, so its interval will be wide; {remedy}"))
    } else if captured < ENOUGH_WINDOWS {
        Some(format!(
            "with only {}, the interval will be wide; {remedy}",
            counted(captured, "window")
        ))
    } else {
        None
    }
}

#[test]
fn full_quality_is_never_poor_and_the_flag_that_buys_more_is_named() {
    let said = |quality, max_overhead| {
        let options = record::Options {
            output: PathBuf::new(),
            duration: None,
            max_overhead,
            cut: cut::Options {
                warmup: Length::Time(SHORTEST_WINDOW),
                timed: Length::Time(SHORTEST_WINDOW),
                thin: true,
            },
            size: reduce::Options::default(),
        };
        shortcoming(&reduce::Summary { bytes: 1, quality, windows: 2, phases: 1 }, 2, &options)
            .unwrap()
    };
    assert_eq!(
        said(100.0, None),
        "with only 2 windows, the interval will be wide; a longer run or a higher --max-overhead helps"
    );
    assert!(
        said(70.0, Some(0.01)).starts_with("this probe is poor")
            && said(70.0, Some(0.01)).contains("--max-overhead")
    );
}
