//! What recording a workload cost, and what came of it.

use anyhow::Result;

use super::cases;
use crate::bench::job::Job;
use crate::bench::machine::Machine;
use crate::bench::overhead::{MEDIAN_SLOWDOWN, ORIGIN_TOLERANCE, WORST_SLOWDOWN};
use crate::bench::pairs::{Series, Treatment};
use crate::bench::prediction::{self, Contents, Replay};
use crate::bench::recording::{self, MOST_RECORDER_BYTES, Recording};
use crate::bench::table::{Figures, Table, Unit};
use crate::bench::workloads::{Group, Shape, Workload};
use crate::bench::{Bench, pause, stats};

pub struct Cost {
    workload: &'static Workload,
    series: Series,
    contents: Option<Contents>,
    /// `probe run` on the origin.
    replays: Vec<Replay>,
}

impl Cost {
    pub fn load(bench: &Bench, job: &Job) -> Result<Self> {
        let file = recording::probe_file(bench, job)?;
        Ok(Self {
            workload: job.workload,
            series: Series::load(bench, job, Treatment::Recorded),
            contents: file.exists().then(|| prediction::inspect(bench, &file)).transpose()?,
            replays: cases::saved_replays(bench, job, Machine::Origin),
        })
    }

    fn slowdown(&self) -> f64 {
        self.series.ratio().value
    }

    fn is_unharmed(&self) -> bool {
        self.series.0.iter().all(|pair| pair.same_result)
    }

    fn worst(&self, value: impl Fn(&Recording) -> f64) -> f64 {
        stats::max(&self.series.recordings().map(value).collect::<Vec<_>>())
    }

    fn finishing_seconds(&self) -> f64 {
        self.worst(|recording| recording.finishing_seconds)
    }

    fn recorder_bytes(&self) -> f64 {
        self.worst(|recording| recording.watching_bytes as f64)
    }

    fn of_file(&self, value: impl Fn(&Contents) -> f64) -> f64 {
        self.contents.as_ref().map_or(f64::NAN, value)
    }

    /// The share of the run that windows cover which verify in `probe run`.
    fn quality(&self) -> f64 {
        let prediction = self.replays.first().and_then(|replay| replay.outcome.as_ref().ok());
        prediction.map_or(0.0, |prediction| prediction.quality / 100.0)
    }

    fn saving(&self) -> f64 {
        self.of_file(|file| 1.0 - file.bytes as f64 / file.full_bytes as f64)
    }

    /// The run's time as the probe has it, over that of the plain run beside the recording.
    fn origin_ratio(&self) -> f64 {
        let plain = self.series.0.first().map_or(f64::NAN, |pair| pair.plain_seconds);
        self.of_file(|file| file.origin_seconds) / plain
    }

    fn has_true_origin_time(&self) -> bool {
        let plain = self.series.values(|pair| pair.plain_seconds);
        let spread = stats::max(&plain) / stats::min(&plain) - 1.0;
        (self.origin_ratio() - 1.0).abs() <= spread.max(ORIGIN_TOLERANCE)
    }

    fn pause(&self) -> f64 {
        self.of_file(|file| file.overhead.longest_pause_seconds)
    }

    fn allowed_pause(&self) -> f64 {
        pause::allowed_seconds(stats::max(&self.series.values(|p| p.plain_peak_bytes as f64)))
    }

    fn run_seconds(&self) -> f64 {
        stats::median(&self.replays.iter().map(|replay| replay.seconds).collect::<Vec<_>>())
    }

    fn worst_run_seconds(&self) -> f64 {
        stats::max(&self.replays.iter().map(|replay| replay.seconds).collect::<Vec<_>>())
    }

    fn failure(&self) -> Option<&str> {
        self.series.failure().or_else(|| Some(self.replays.first()?.outcome.as_ref().err()?))
    }

    pub fn summary(&self) -> String {
        let outcome = self.failure().map_or_else(
            || {
                let size = Unit::Megabytes.show(self.of_file(|file| file.bytes as f64));
                format!("quality {}, {size}", Unit::Share.show(self.quality()))
            },
            |why| format!("failed: {why}"),
        );
        format!(
            "{:14} {:14} slowdown {}, {outcome}",
            self.workload.name,
            "recorded",
            self.series.ratio()
        )
    }

    fn row(&self) -> Vec<String> {
        let peak = self.worst(|recording| recording.peak_bytes as f64);
        vec![
            self.workload.name.into(),
            self.workload.group.to_string(),
            Unit::Seconds.show(stats::mean(&self.series.values(|pair| pair.plain_seconds))),
            self.series.ratio().to_string(),
            Unit::Ratio.show(self.origin_ratio()),
            if self.is_unharmed() { "yes" } else { "**no**" }.into(),
            [self.pause(), self.allowed_pause()].map(|s| Unit::Milliseconds.show(s)).join(" / "),
            [self.recorder_bytes(), peak].map(|bytes| Unit::Megabytes.show(bytes)).join(" / "),
            Unit::Seconds.show(self.finishing_seconds()),
            Unit::Megabytes.show(self.of_file(|file| file.bytes as f64)),
            Unit::Share.show(self.saving()),
            Unit::Seconds.show(self.run_seconds()),
            self.failure().map_or_else(
                || Unit::Share.show(self.quality()),
                |why| format!("**failed**: {why}"),
            ),
        ]
    }
}

fn measured(costs: &[Cost]) -> impl Iterator<Item = &Cost> {
    costs.iter().filter(|cost| !cost.series.0.is_empty())
}

pub fn table(costs: &[Cost]) -> Table {
    let mut table = Table::new(&[
        "workload",
        "group",
        "plain",
        "slowdown ± s.e. (pairs)",
        "origin's time / plain",
        "same result",
        "pause / allowed",
        "recorder, own / peak",
        "end to file",
        "size",
        "smaller by",
        "`run`",
        "quality",
    ]);
    measured(costs).for_each(|cost| table.row(cost.row()));
    table
}

pub fn figures(costs: &[Cost]) -> Figures {
    type Filter = fn(&Workload) -> bool;
    let any: Filter = |_| true;
    let one_thread: Filter = |w| w.shape == Shape::OneThread && w.group != Group::Given;
    let values = |keep: Filter, value: fn(&Cost) -> f64| -> Vec<f64> {
        let kept = measured(costs).filter(|cost| keep(cost.workload));
        kept.map(value).filter(|value| !value.is_nan()).collect()
    };
    let median = |keep, value| stats::median(&values(keep, value));
    let worst = |keep, value| stats::max(&values(keep, value));
    let count = |passes: fn(&&Cost) -> bool| measured(costs).filter(passes).count();
    let total = count(|_| true);

    let mut f = Figures::default();
    f.all("workloads recorded in the time given", total, costs.len());
    f.all("same output and status under `record`", count(|c| c.is_unharmed()), total);
    let good = count(|cost| cost.quality() >= cost.workload.least_quality);
    f.all("quality of at least 90 % (hpcc: 50 %)", good, total);
    f.at_most("median slowdown", Unit::Ratio, median(any, Cost::slowdown), MEDIAN_SLOWDOWN);
    f.at_most("worst slowdown", Unit::Ratio, worst(any, Cost::slowdown), WORST_SLOWDOWN);
    let origin = median(any, Cost::origin_ratio);
    f.note("origin's time in the probe over the plain run's, median", Unit::Ratio, origin);
    f.all("… within 5 %, or the plain runs' spread", count(|c| c.has_true_origin_time()), total);
    let brief = count(|cost| cost.pause() <= cost.allowed_pause());
    f.all(
        "longest pause, by its own account, within 5 ms + 20 ms per GiB, or 40 ms above 32 MiB",
        brief,
        total,
    );
    let memory = worst(any, Cost::recorder_bytes);
    f.at_most(
        "recorder's memory beside its snapshots",
        Unit::Megabytes,
        memory,
        MOST_RECORDER_BYTES,
    );
    let finishing = worst(any, Cost::finishing_seconds);
    f.at_most("program's end to finished file, worst", Unit::Seconds, finishing, 5.0);
    f.at_most("median `probe run`", Unit::Seconds, median(any, Cost::run_seconds), 1.0);
    f.at_most("worst `probe run`", Unit::Seconds, worst(any, Cost::worst_run_seconds), 2.0);
    let saving = median(one_thread, Cost::saving);
    f.at_least("median saving over whole snapshots, one thread", Unit::Share, saving, 0.9);
    f
}
