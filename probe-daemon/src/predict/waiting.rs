//! The time in which no thread runs on the target: sleep and the rest as at the origin, and storage by a trial of the disk.

use super::Case;
use crate::model::Waits;

/// Linux lets about this share of the available memory wait to be written, before it makes writers wait.
const DIRTY_SHARE: f64 = 0.15;

/// In seconds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waiting {
    pub sleep: f64,
    pub storage: f64,
    /// For networks, pipes and other programs.
    pub other: f64,
    /// The part of `storage` that no trial bears out.
    pub untried: f64,
    /// How much longer it is if the program waits for all of its traffic.
    pub most_further: f64,
    /// How much shorter it is if the disk is fast, but held to an average speed, as by a cgroup or a cloud.
    pub most_saved: f64,
}

impl Waiting {
    pub fn at_origin(case: &Case) -> Self {
        let seconds = case.manifest.time_split.waiting.min(case.manifest.origin_seconds);
        let Waits { sleep, storage } = case.origin.as_ref().map(|it| it.waits).unwrap_or_default();
        let (sleep, storage) = (sleep * seconds, storage * seconds);
        Self {
            sleep,
            storage,
            other: seconds - sleep - storage,
            untried: storage,
            ..Self::default()
        }
    }

    /// For a run that computes for `busy` seconds there.
    pub fn on_target(case: &Case, busy: f64) -> Self {
        let there = Self::at_origin(case);
        let disk = case.target.as_ref().and_then(|target| target.disk);
        let (Some(origin), Some(disk)) = (&case.origin, disk) else { return there };
        let (traffic, copies) = (origin.traffic, f64::from(case.copies()));
        let written = copies * traffic.written_bytes as f64;
        let reading = copies * traffic.read_bytes as f64 / disk.read_bytes_per_second;
        let writing = written / disk.write_bytes_per_second;
        // Reading ahead and writing behind go on while the program computes.
        let beyond_computing = |seconds: f64| (seconds - busy - there.sleep - there.other).max(0.0);
        let (storage, untried, most_saved) = if traffic.syncs > 0 {
            let (syncing, least) =
                (traffic.syncs as f64 * disk.sync_seconds, beyond_computing(writing));
            let (waits, most_saved) = match disk.paced_sync_seconds {
                Some(wait) => {
                    let waits = (traffic.syncs as f64 * wait).max(least);
                    // The trial kept the origin's pace, and a throttle gives a slower one more time.
                    let further_rest = busy + there.seconds() - case.manifest.origin_seconds;
                    (waits, further_rest.min(waits - least).max(0.0))
                }
                None => (syncing + writing, writing - least),
            };
            (waits + beyond_computing(reading), syncing.min(waits), most_saved)
        } else {
            let cached = DIRTY_SHARE * case.measurement.available_memory_bytes.unwrap_or(0) as f64;
            let uncached = (written - cached).max(0.0) / disk.write_bytes_per_second;
            // Its waits may have been for seeks or for metadata, which the trial says nothing of.
            (beyond_computing(reading + uncached).max(there.storage), there.storage, 0.0)
        };
        let most_further = (reading + writing - storage).max(0.0);
        Self { storage, untried, most_further, most_saved, ..there }
    }

    pub fn seconds(&self) -> f64 {
        self.sleep + self.storage + self.other
    }
}
