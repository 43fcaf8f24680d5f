//! Warnings about the target's memory, cores, kernel and disk, and about work that is done outside it.

use super::{Findings, NOTABLE_SHARE, Warning, WarningCode, Weighed};
use crate::image::Size;
use crate::predict::Constants;
use crate::predict::text::{count, percent, seconds};

/// No disk or network file system in use is much slower than this, in bytes a second.
const SLOWEST_DISK: f64 = 5e6;

impl Findings<'_> {
    fn share_of(&self, seconds: f64) -> f64 {
        seconds / self.estimate.seconds()
    }

    /// A warning about a part of the time, if that is notable. `text` gets its share in words.
    fn if_notable(
        &self,
        seconds: f64,
        code: WarningCode,
        text: impl Fn(String) -> String,
    ) -> Option<Weighed> {
        let share = self.share_of(seconds);
        (share >= NOTABLE_SHARE).then(|| (share, code.says(text(percent(share)))))
    }

    pub(super) fn of_machine(&self) -> impl Iterator<Item = Weighed> {
        let estimate = self.estimate;
        let kernel = estimate.busy * estimate.unpriced_kernel_share;
        let waiting = estimate.waiting.other + estimate.waiting.untried;
        let what = match &self.case.origin {
            None => "sleep, disk or network",
            Some(_) if estimate.waiting.untried > estimate.waiting.other => "for storage",
            Some(_) => "for a network, a pipe or another program",
        };
        [
            self.if_notable(kernel, WarningCode::KernelTime, |share| {
                format!("{share} of the predicted time is kernel time that no trial measures; it is scaled like user time")
            }),
            self.if_notable(waiting, WarningCode::Waiting, |share| {
                format!("{share} of the predicted time is waiting ({what}), which is not measured here")
            }),
            self.if_notable(estimate.split().contention, WarningCode::Contention, |share| {
                format!("{share} of the predicted time is contention (other programs, a CPU quota or too few cores), which is assumed to last")
            }),
            self.threads_share_cores(),
            self.untried_cores(),
            self.pool_size(),
            self.slow_disk(),
            self.older_probe(),
        ]
        .into_iter()
        .flatten()
        .chain(self.outside())
    }

    pub(super) fn memory(&self) -> Option<Warning> {
        let (available, copies) =
            (self.case.measurement.available_memory_bytes?, self.case.copies());
        let peak = self.case.manifest.peak_memory_bytes.saturating_mul(copies.into());
        let whose = if copies > 1 { format!("the {copies} jobs'") } else { "the program's".into() };
        (peak > available).then(|| {
            WarningCode::MemoryShort.says(format!(
                "{whose} peak memory, {} MB, does not fit in the {} MB available here: \
                 it would swap or be killed, and the prediction allows for neither",
                peak.div_ceil(1_000_000),
                available / 1_000_000
            ))
        })
    }

    pub(super) fn fewer_cores_than_asked(&self) -> Option<Warning> {
        let offered = self.case.measurement.target.cores;
        let asked = self.case.target.as_ref()?.scenario.cores.filter(|&asked| asked > offered)?;
        Some(WarningCode::FewerCoresThanAsked.says(format!(
            "{asked} cores were asked about, but only {offered} can be used here, so the time is for {}; more were not tried",
            count(offered as usize, "core"),
        )))
    }

    fn threads_share_cores(&self) -> Option<Weighed> {
        let has_ranks = self.case.origin.as_ref().is_some_and(|origin| origin.ranks.is_some());
        let meet = has_ranks || self.evidence.windows().any(|(_, window)| window.in_lockstep);
        let is_new = self.estimate.cores.for_each_copy < self.case.manifest.origin.cores.into();
        let seconds = self.estimate.busy * self.estimate.cores.short_share();
        let warning = self.if_notable(seconds, WarningCode::ThreadsShareCores, |share| {
            format!(
                "for {share} of the time, threads or ranks that wait for each other must share a core; \
                 if they spin while they wait, the run takes far longer, so start no more than there are cores"
            )
        });
        warning.filter(|_| meet && is_new)
    }

    fn untried_cores(&self) -> Option<Weighed> {
        let (busy, tried) = (self.estimate.cores.busy_cores(), self.evidence.sharing[1]?.copies);
        let text = format!(
            "about {busy:.0} cores will be busy, but only {tried:.0} could be tried at once; more may slow each other further"
        );
        (busy >= 1.5 * tried).then(|| (NOTABLE_SHARE, WarningCode::UntriedCores.says(text)))
    }

    /// The time with a thread for each of the target's cores, if the program had one for each of the origin's.
    pub fn larger_pool_seconds(&self) -> Option<f64> {
        let there = self.case.manifest.origin.cores;
        // A pool often has a thread beside its workers.
        let as_many = |busy: u32| (there..=there + 1).contains(&busy);
        let is_pool = self.case.origin.as_ref().is_none_or(|origin| as_many(origin.busy_threads));
        let gain = self.share_of(self.estimate.seconds() - self.estimate.with_larger_pool);
        (self.case.target.is_some() && is_pool && gain >= NOTABLE_SHARE)
            .then_some(self.estimate.with_larger_pool)
    }

    fn pool_size(&self) -> Option<Weighed> {
        let other = self.larger_pool_seconds()?;
        let text = format!(
            "the program kept all {} cores of the origin busy for {} of its run, so it may start a thread for each core; \
             if it does, it takes {} or more on the {:.0} here",
            self.case.manifest.origin.cores,
            percent(self.estimate.cores.saturated_share()),
            seconds(other),
            self.estimate.cores.for_each_copy,
        );
        Some((1.0 - self.share_of(other), WarningCode::PoolSize.says(text)))
    }

    /// Without a trial of the disk: the speed at which the program's traffic would use up the interval.
    fn slow_disk(&self) -> Option<Weighed> {
        let (traffic, target) = (self.case.origin.as_ref()?.traffic, self.case.target.as_ref()?);
        let bytes = traffic.read_bytes.saturating_add(traffic.written_bytes);
        let room = self.errors.interval(Constants::fitted())[1] - self.errors.seconds;
        let speed =
            bytes as f64 * f64::from(target.copies) / (room + self.estimate.waiting.storage);
        let text = format!(
            "the program reads and writes {} of storage, which was not tried; on a disk slower than {}/s \
             the prediction may not hold, and --scratch DIR tries one",
            Size(bytes),
            Size(speed as u64),
        );
        let matters = target.disk.is_none() && speed >= SLOWEST_DISK;
        matters.then(|| (NOTABLE_SHARE, WarningCode::SlowDisk.says(text)))
    }

    fn older_probe(&self) -> Option<Weighed> {
        let (manifest, target) = (&self.case.manifest, self.case.target.as_ref()?);
        let matters = target.cores > manifest.origin.cores.into()
            || target.scenario != Default::default()
            || self.share_of(self.estimate.waiting.seconds()).max(self.estimate.kernel_share)
                >= NOTABLE_SHARE;
        let text = "this probe is from an older Probe, and lacks what the run asked of cores, kernel and disks; \
            further cores, another kernel or another disk count for nothing until it is recorded again";
        (self.case.origin.is_none() && matters)
            .then(|| (NOTABLE_SHARE, WarningCode::OlderProbe.says(text)))
    }

    /// A program may spin while it waits for either, so any of its time can depend on them.
    fn outside(&self) -> impl Iterator<Item = Weighed> {
        let origin = self.case.origin.as_ref();
        let waiting = percent(self.share_of(self.estimate.waiting.other));
        let unmeasured = format!(
            "the program waited for {waiting} of the run, and may have spun for any of the rest"
        );
        let gpu = origin.filter(|origin| origin.uses_gpu).map(|_| {
            WarningCode::Gpu.says(format!("the GPU's work is not measured; {unmeasured}"))
        });
        let ranks = origin.and_then(|origin| origin.ranks).filter(|it| it.on_this_machine < it.all);
        let ranks = ranks.map(|ranks| {
            let (remote, all) = (ranks.all - ranks.on_this_machine, ranks.all);
            WarningCode::RemoteRanks.says(format!(
                "{remote} of the job's {all} ranks ran on other machines, and neither they nor the network are measured; {unmeasured}"
            ))
        });
        gpu.into_iter().chain(ranks).map(|warning| (1.0, warning))
    }
}
