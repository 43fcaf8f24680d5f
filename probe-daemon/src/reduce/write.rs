//! Writes the best probe that the options allow: the one way in which a probe file is made.

use std::io::{Read, Write};

use super::costs::Costs;
use super::{Options, select};
use crate::image::{self, Dropped, Reader, Size, Spool, SpoolId, Writer, quality_of};
use crate::model::Manifest;

const DROPPED: &str = "dropped to make the probe smaller";
const CUT_OFF: &str = "its windows were lost when the file was cut short";
/// Under a size bound, so many windows may turn out not to fit before the file counts as full.
const MOST_MISSES: usize = 3;
/// A window is not tried when its estimate is this many times the room that is left.
const HOPELESS: u64 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no window to write")]
    NoWindows,
    #[error("no window fits in {}: the smallest probe takes {}; raise --max-size", Size(*.bound), Size(*.needed))]
    TooSmall { bound: u64, needed: u64 },
    #[error(transparent)]
    Image(#[from] image::Error),
}

/// What was written.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize)]
pub struct Summary {
    pub bytes: u64,
    pub quality: f64,
    pub windows: usize,
    /// The phases that have a window.
    pub phases: usize,
}

/// Writes a probe of the best of `windows`, which are those of `manifest.windows`, in the same order.
///
/// Nothing reaches `out` before the choice is final, so after [`Error::TooSmall`] it can be used again.
pub fn write(
    manifest: &Manifest,
    spool: &Spool,
    windows: &[SpoolId],
    options: &Options,
    out: impl Write,
) -> Result<Summary, Error> {
    assert_eq!(manifest.windows.len(), windows.len(), "each window needs its manifest entry");
    Recording::new(manifest, spool, windows, Dropped::default())?.write(options, out)
}

/// Reduces a probe that has just been opened. Of one that ends early, the windows that arrive are used.
pub fn rewrite(
    reader: &mut Reader<impl Read>,
    options: &Options,
    out: impl Write,
) -> Result<Summary, Error> {
    let spool = Spool::new()?;
    let mut windows = Vec::new();
    while let Some((_, window)) = reader.next_window()? {
        windows.push(spool.put(&window)?);
    }
    let manifest = keeping(reader.manifest(), &Vec::from_iter(0..windows.len()), CUT_OFF);
    Recording::new(&manifest, &spool, &windows, reader.contents().dropped)?.write(options, out)
}

/// The manifest with only `windows`, in their order. Phases that lose their last window say `why`.
fn keeping(manifest: &Manifest, windows: &[usize], why: &str) -> Manifest {
    let mut kept = manifest.clone();
    kept.windows = windows.iter().map(|&window| manifest.windows[window].clone()).collect();
    for entry in &manifest.windows {
        let remains = kept.windows.iter().any(|other| other.phase == entry.phase);
        kept.phases[entry.phase].gap = (!remains).then(|| why.into());
    }
    kept
}

fn covered_phases(manifest: &Manifest) -> usize {
    (0..manifest.phases.len()).filter(|&p| manifest.windows.iter().any(|w| w.phase == p)).count()
}

struct Recording<'a> {
    manifest: &'a Manifest,
    spool: &'a Spool,
    ids: &'a [SpoolId],
    costs: Costs,
    dropped_before: Dropped,
}

impl<'a> Recording<'a> {
    fn new(
        manifest: &'a Manifest,
        spool: &'a Spool,
        ids: &'a [SpoolId],
        dropped_before: Dropped,
    ) -> Result<Self, Error> {
        if ids.is_empty() {
            return Err(Error::NoWindows);
        }
        let sketches: Result<Vec<_>, _> = ids.iter().map(|&id| spool.sketch(id)).collect();
        Ok(Self { manifest, spool, ids, costs: Costs::of(&sketches?), dropped_before })
    }

    fn write(&self, options: &Options, out: impl Write) -> Result<Summary, Error> {
        let plan = select::plan(self.manifest, &self.costs, options);
        let expected = &plan.order[..plan.order.len().min(plan.fitting + MOST_MISSES)];
        let expected: Vec<_> = expected.iter().map(|&window| self.ids[window]).collect();
        let mut writer = Writer::new(self.spool, &expected, options.compression)?;
        let kept = match options.max_size {
            Some(bound) => self.pack_within(bound, &plan.order, &mut writer)?,
            None => {
                for &window in &plan.order {
                    let packed = writer.pack(self.ids[window])?;
                    writer.push(packed)?;
                }
                plan.order
            }
        };
        let (manifest, dropped) = self.head(&kept);
        let (quality, phases) =
            (quality_of(&manifest, &manifest.windows), covered_phases(&manifest));
        let bytes = writer.finish(manifest, dropped, out)?;
        Ok(Summary { bytes, quality, windows: kept.len(), phases })
    }

    /// Packs each window of `order` that really fits, and returns those.
    fn pack_within(
        &self,
        bound: u64,
        order: &[usize],
        writer: &mut Writer,
    ) -> Result<Vec<usize>, Error> {
        let smallest = order.iter().copied().min_by_key(|&window| self.costs.added_by(window));
        let mut costs = self.costs.clone();
        let (mut kept, mut bytes, mut misses) = (Vec::new(), 0, Vec::new());
        for &window in order {
            let hopeless = costs.added_by(window) / HOPELESS > bound - bytes;
            let last_hope = kept.is_empty() && Some(window) == smallest;
            if (hopeless || misses.len() >= MOST_MISSES) && !last_hope {
                continue;
            }
            let packed = writer.pack(self.ids[window])?;
            let (manifest, dropped) = self.head(&[&kept[..], &[window]].concat());
            match writer.bytes_with(&packed, manifest, dropped)? {
                total if total > bound => misses.push(total),
                total => {
                    writer.push(packed)?;
                    costs.pay(window);
                    kept.push(window);
                    bytes = total;
                }
            }
        }
        match misses.into_iter().min() {
            Some(needed) if kept.is_empty() => Err(Error::TooSmall { bound, needed }),
            _ => Ok(kept),
        }
    }

    fn head(&self, kept: &[usize]) -> (Manifest, Dropped) {
        let manifest = keeping(self.manifest, kept, DROPPED);
        let mut costs = self.costs.clone();
        kept.iter().for_each(|&window| costs.pay(window));
        let phases = covered_phases(self.manifest) - covered_phases(&manifest);
        let before = self.dropped_before;
        let dropped = Dropped {
            phases: before.phases.saturating_add(phases as u32),
            windows: before.windows.saturating_add((self.ids.len() - kept.len()) as u32),
            bytes: before.bytes.saturating_add(costs.rest()),
        };
        (manifest, dropped)
    }
}
