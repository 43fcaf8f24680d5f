//! Writes the best probe that the options allow: the one way in which a probe file is made.

use std::io::{Read, Write};

use super::costs::Costs;
use super::select::{self, Plan};
use super::{DEFAULT_QUALITY, Options};
use crate::events::{Silent, Subscriber};
use crate::image::{self, Dropped, Reader, Size, Spool, SpoolId, Writer, quality_of};
use crate::model::{Manifest, RunFacts, WindowCode};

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
    Recording::new(manifest.clone(), spool, windows.into())?.write(options, &Silent, out)
}

/// The manifest with only `windows`, in their order. Phases that lose their last window say `why`.
fn keeping(manifest: &Manifest, windows: &[usize], why: impl Fn(usize) -> String) -> Manifest {
    let mut kept = manifest.clone();
    kept.windows = windows.iter().map(|&window| manifest.windows[window].clone()).collect();
    for entry in &manifest.windows {
        let remains = kept.windows.iter().any(|other| other.phase == entry.phase);
        kept.phases[entry.phase].gap = (!remains).then(|| why(entry.phase));
    }
    kept
}

fn covered_phases(manifest: &Manifest) -> usize {
    (0..manifest.phases.len()).filter(|&p| manifest.windows.iter().any(|w| w.phase == p)).count()
}

/// A manifest and its parked windows, from which probes of any size can be written.
pub struct Recording<'a> {
    manifest: Manifest,
    spool: &'a Spool,
    ids: Vec<SpoolId>,
    costs: Costs,
    dropped_before: Dropped,
    pub(crate) run: Option<RunFacts>,
}

/// A file with all but its head.
struct Attempt<'a> {
    writer: Writer<'a>,
    kept: Vec<usize>,
    /// By how much the estimates fell short, when that lost a phase that the plan had room for.
    shortfall: Option<u64>,
}

impl<'a> Recording<'a> {
    pub fn new(manifest: Manifest, spool: &'a Spool, ids: Vec<SpoolId>) -> Result<Self, Error> {
        assert_eq!(manifest.windows.len(), ids.len(), "each window needs its manifest entry");
        if ids.is_empty() {
            return Err(Error::NoWindows);
        }
        let sketches: Result<Vec<_>, _> = ids.iter().map(|&id| spool.sketch(id)).collect();
        let costs = Costs::of(&sketches?);
        Ok(Self { manifest, spool, ids, costs, dropped_before: Dropped::default(), run: None })
    }

    /// Parks the windows of a probe that has just been opened; of one that ends early, those that arrive.
    pub fn read(
        reader: &mut Reader<impl Read>,
        spool: &'a Spool,
        events: &dyn Subscriber,
    ) -> Result<Self, Error> {
        let (mut ids, listed) = (Vec::new(), reader.manifest().windows.len() as u64);
        while let Some((index, window)) = reader.next_window()? {
            ids.push(spool.put_with(&window, reader.code()[index].clone())?);
            events.progress("reading windows", ids.len() as u64, Some(listed));
        }
        let arrived = Vec::from_iter(0..ids.len());
        let manifest = keeping(reader.manifest(), &arrived, |_| CUT_OFF.into());
        let run = reader.run_facts().map(|run| run.keeping(&arrived));
        let dropped_before = reader.contents().dropped;
        Ok(Self { dropped_before, run, ..Self::new(manifest, spool, ids)? })
    }

    pub fn write(
        &self,
        options: &Options,
        events: &dyn Subscriber,
        out: impl Write,
    ) -> Result<Summary, Error> {
        Ok(self.write_and_describe(options, events, out)?.0)
    }

    /// Also returns the file's manifest, and the code of its windows.
    pub(crate) fn write_and_describe(
        &self,
        options: &Options,
        events: &dyn Subscriber,
        out: impl Write,
    ) -> Result<(Summary, Manifest, Vec<WindowCode>), Error> {
        let mut best = self.attempt(options, 0, events)?;
        if let Some(shortfall) = best.shortfall {
            let quality = |attempt: &Attempt| {
                let manifest = keeping(&self.manifest, &attempt.kept, |_| String::new());
                quality_of(&manifest, &manifest.windows)
            };
            let again = self.attempt(options, shortfall, events).into_iter();
            best = again.fold(best, |a, b| if quality(&b) > quality(&a) { b } else { a });
        }
        let (manifest, dropped) = self.head(&best.kept, options);
        let (quality, phases) =
            (quality_of(&manifest, &manifest.windows), covered_phases(&manifest));
        let code = best.writer.code();
        best.writer.run = self.run.as_ref().map(|run| run.keeping(&best.kept));
        let bytes = best.writer.finish(manifest.clone(), dropped, out)?;
        Ok((Summary { bytes, quality, windows: best.kept.len(), phases }, manifest, code))
    }

    /// Plans with `margin` bytes less than the bound, and packs each window of the plan that really fits.
    fn attempt(
        &self,
        options: &Options,
        margin: u64,
        events: &dyn Subscriber,
    ) -> Result<Attempt<'a>, Error> {
        let max_size = options.max_size.map(|bound| bound.saturating_sub(margin));
        let Plan { order, fitting } =
            select::plan(&self.manifest, &self.costs, &Options { max_size, ..*options });
        let expected =
            Vec::from_iter(order.iter().take(fitting + MOST_MISSES).map(|&w| self.ids[w]));
        let mut writer = Writer::new(self.spool, &expected, options.compression)?;
        let bound = options.max_size.unwrap_or(u64::MAX);
        let smallest = order.iter().copied().min_by_key(|&window| self.costs.added_by(window));
        let mut costs = self.costs.clone();
        let (mut kept, mut bytes, mut misses, mut shortfall) = (Vec::new(), 0, Vec::new(), None);
        for (place, &window) in order.iter().enumerate() {
            events.progress("packing windows", place as u64, Some(order.len() as u64));
            let hopeless = costs.added_by(window) / HOPELESS > bound - bytes;
            let last_hope = kept.is_empty() && Some(window) == smallest;
            if (hopeless || misses.len() >= MOST_MISSES) && !last_hope {
                continue;
            }
            let packed = writer.pack(self.ids[window])?;
            let with_it = [&kept[..], &[window]].concat();
            let (manifest, dropped) = self.head(&with_it, options);
            writer.run = self.run.as_ref().map(|run| run.keeping(&with_it));
            let total = writer.bytes_with(&packed, manifest, dropped)?;
            if total <= bound {
                writer.push(packed)?;
                costs.pay(window);
                kept.push(window);
                bytes = total;
                continue;
            }
            misses.push(total);
            let phase = |window: usize| self.manifest.windows[window].phase;
            if place < fitting && kept.iter().all(|&other| phase(other) != phase(window)) {
                let estimate = self.costs.rest() - costs.rest() + costs.added_by(window);
                shortfall.get_or_insert(total.saturating_sub(estimate));
            }
        }
        match misses.into_iter().min() {
            Some(needed) if kept.is_empty() => Err(Error::TooSmall { bound, needed }),
            _ => Ok(Attempt { writer, kept, shortfall }),
        }
    }

    fn head(&self, kept: &[usize], options: &Options) -> (Manifest, Dropped) {
        let mut costs = self.costs.clone();
        kept.iter().for_each(|&window| costs.pay(window));
        // Someone who asked for no smaller probe is told what was saved, which may be far more than is left.
        let was_asked = options.quality != DEFAULT_QUALITY || options.max_size.is_some();
        let why = |phase| match select::cheapest(&self.manifest, &costs, phase) {
            Some(window) if !was_asked => {
                format!("its window would add {} to the probe", Size(costs.added_by(window)))
            }
            _ => DROPPED.into(),
        };
        let manifest = keeping(&self.manifest, kept, why);
        let phases = covered_phases(&self.manifest) - covered_phases(&manifest);
        let before = self.dropped_before;
        let dropped = Dropped {
            phases: before.phases.saturating_add(phases as u32),
            windows: before.windows.saturating_add((self.ids.len() - kept.len()) as u32),
            bytes: before.bytes.saturating_add(costs.rest()),
        };
        (manifest, dropped)
    }
}
