//! Sorts probes into a series of sizes and a series of thread counts, or says what a question still needs.

use super::profile::Profile;
use super::whole_job::{Length, NoEvidence};
use super::{Probe, Question};
use crate::image::Size;
use crate::model::InputSize;

/// Sizes within this factor are one size.
const SAME_SIZE: f64 = 1.02;
/// A law needs sizes that differ by at least this factor.
const LEAST_SPAN: f64 = 1.2;
/// Input files that make up less than this share of what was read are not what the program works on.
const LEAST_FILE_SHARE: f64 = 0.02;
/// Runs with different numbers of threads are alike if their mean parallelism is within this factor.
const SAME_PARALLELISM: f64 = 1.4;
/// Runs of one size differ by less than this factor, and a larger run is never shorter by it.
const MOST_NOISE: f64 = 1.5;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "{0} and {1} are of unrelated programs: they run hardly any of the same code; give probes of one program"
    )]
    Unrelated(String, String),
    #[error("{0} is of a part of a run, and the whole is unknown: {1}")]
    NoWholeJob(String, NoEvidence),
    #[error(
        "{0} is of a part of a run, and cannot be combined with other probes; give it alone, or record whole runs"
    )]
    WatchedAmongOthers(String),
    #[error("--done is for a probe of a part of a run, and {0} is of a whole one")]
    AlreadyWhole(String),
    #[error(
        "{0} is from an older Probe, which did not note the size of the input; record it again"
    )]
    OlderProbe(String),
    #[error(
        "{0} was recorded with --input-size and {1} without; give it for every recording, or for none"
    )]
    MixedMeasures(String, String),
    #[error(
        "one size of input ({0}) does not show how the program grows; record it at two or more sizes, best three \
         that double, and name all the probes. If the size is not that of its input files, give `record` --input-size"
    )]
    OneSize(String),
    #[error(
        "{0} and {1} seem to have the same input, but one run is {2:.1} times as long; if their problems differ, \
         record each with --input-size"
    )]
    UnlikeRuns(String, String, f64),
    #[error(
        "{0} has a larger input than {1} but a much shorter run, so that size does not measure the work; \
         record each with an --input-size that does"
    )]
    Shrinks(String, String),
    #[error(
        "{0} and {1} differ in both input and threads, so the two effects cannot be told apart; record each size with \
         the same threads, and other thread counts at one of those sizes"
    )]
    Confounded(String, String),
    #[error(
        "the recorded run kept only one core busy, which does not show what more threads gain; add a probe of a run \
         with two or more threads, on as many cores"
    )]
    OneThread,
}

/// What the probes' sizes are sizes of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Given,
    Files,
    Read,
    Unknown,
}

/// Which probes answer which part of a question. It is the same for every machine.
#[derive(Debug, Clone)]
pub(crate) struct Plan<'a> {
    pub(super) probes: &'a [Probe],
    pub(super) question: Question,
    pub(super) measure: Measure,
    /// One for each probe.
    pub(super) sizes: Vec<f64>,
    /// The probes that show the growth, the smallest first. The answer starts from the last.
    pub(super) by_size: Vec<usize>,
    /// Probes of one size, grouped by their cores, the fewest first.
    pub(super) by_cores: Vec<Vec<usize>>,
    /// For a watched stretch.
    pub(super) length: Option<Length>,
}

fn span(sizes: impl Iterator<Item = f64> + Clone) -> f64 {
    sizes.clone().fold(0.0, f64::max) / sizes.fold(f64::MAX, f64::min)
}

impl Measure {
    /// The best measure that every probe has, and of those the best that tells them apart.
    fn of(probes: &[Probe]) -> Result<(Self, Vec<f64>), Error> {
        let input = |probe: &Probe| probe.run.as_ref().map(|run| run.input).unwrap_or_default();
        let given = |wanted| probes.iter().find(|probe| input(probe).given.is_some() == wanted);
        if let (Some(with), Some(without)) = (given(true), given(false)) {
            return Err(Error::MixedMeasures(with.name.clone(), without.name.clone()));
        }
        let sizes = |measure: Self| {
            let sizes = probes.iter().map(|probe| measure.size(input(probe)));
            Some((measure, sizes.collect::<Option<Vec<_>>>()?))
        };
        let known = || [Self::Given, Self::Files, Self::Read].into_iter().filter_map(sizes);
        let telling = known().find(|(measure, sizes)| {
            *measure == Self::Given || span(sizes.iter().copied()) >= LEAST_SPAN
        });
        Ok(telling.or_else(|| known().next()).unwrap_or((Self::Unknown, vec![1.0; probes.len()])))
    }

    fn size(self, input: InputSize) -> Option<f64> {
        let (files, read) = (input.file_bytes as f64, input.read_bytes as f64);
        let size = match self {
            Self::Given => input.given,
            Self::Files => (files >= LEAST_FILE_SHARE * read).then_some(files),
            Self::Read => Some(read),
            Self::Unknown => None,
        };
        size.filter(|&size| size > 0.0)
    }

    /// "4.0 MB", or "1500".
    pub fn show(self, size: f64) -> String {
        match self {
            Self::Given => size.to_string(),
            Self::Files | Self::Read => Size(size as u64).to_string(),
            Self::Unknown => "unknown".into(),
        }
    }
}

impl<'a> Plan<'a> {
    /// `probes` is not empty.
    pub fn new(probes: &'a [Probe], question: Question) -> Result<Self, Error> {
        let profile = |probe| Profile::of(probe, &probes[0], None);
        if let Some(other) =
            probes.iter().find(|it| !profile(it).is_related_to(&profile(&probes[0])))
        {
            return Err(Error::Unrelated(probes[0].name.clone(), other.name.clone()));
        }
        let length = match probes.iter().find(|probe| probe.is_watched()) {
            Some(probe) if probes.len() > 1 => Err(Error::WatchedAmongOthers(probe.name.clone())),
            Some(probe) => (Length::of(probe, question.done).map(Some))
                .map_err(|why| Error::NoWholeJob(probe.name.clone(), why)),
            None if question.done.is_some() => Err(Error::AlreadyWhole(probes[0].name.clone())),
            None => Ok(None),
        }?;
        let older = probes.iter().find(|probe| probe.run.is_none());
        if let Some(older) = older.filter(|_| question.input_size.is_some()) {
            return Err(Error::OlderProbe(older.name.clone()));
        }
        let (measure, sizes) = Measure::of(probes)?;
        let (by_size, by_cores) = (Vec::new(), Vec::new());
        let mut plan = Self { probes, question, measure, sizes, by_size, by_cores, length };
        plan.sort()?;
        plan.check()?;
        Ok(plan)
    }

    fn sort(&mut self) -> Result<(), Error> {
        let (probes, sizes) = (self.probes, &mut self.sizes);
        let mut order = Vec::from_iter(0..probes.len());
        order.sort_by(|&a, &b| sizes[a].total_cmp(&sizes[b]));
        for pair in order.windows(2).rev() {
            if sizes[pair[1]] <= SAME_SIZE * sizes[pair[0]] {
                sizes[pair[0]] = sizes[pair[1]];
            }
        }
        order.sort_by(|&a, &b| {
            sizes[a].total_cmp(&sizes[b]).then(probes[a].cores().cmp(&probes[b].cores()))
        });

        let of_each_size = order.chunk_by(|&a, &b| sizes[a] == sizes[b]);
        let by_cores = |of_size: &[usize]| {
            let groups = of_size.chunk_by(|&a, &b| probes[a].cores() == probes[b].cores());
            Vec::from_iter(groups.map(<[_]>::to_vec))
        };
        self.by_cores = of_each_size.clone().map(by_cores).max_by_key(Vec::len).unwrap_or_default();

        // For each size, the runs with the threads of `like`; or else those that were about as parallel.
        let series = |&like: &usize| {
            let of_size = |of_size: &[usize]| {
                let those = |test: &dyn Fn(&Probe) -> bool| {
                    Vec::from_iter(of_size.iter().copied().filter(|&index| test(&probes[index])))
                };
                let same = those(&|probe| probe.cores() == probes[like].cores());
                let parallelisms =
                    |probe: &Probe| [probe.parallelism(), probes[like].parallelism()];
                let similar = those(&|it| span(parallelisms(it).into_iter()) <= SAME_PARALLELISM);
                if same.is_empty() { similar } else { same }
            };
            Vec::from_iter(of_each_size.clone().flat_map(of_size))
        };
        let spans = |series: &Vec<usize>| span(series.iter().map(|&index| sizes[index]));
        let widest = order.iter().map(series).max_by(|a, b| spans(a).total_cmp(&spans(b)));
        self.by_size = widest.unwrap_or_default();

        let is_used = |index| self.by_size.contains(index) || self.by_cores.len() > 1;
        match order.iter().find(|index| !is_used(index)) {
            Some(&other) => {
                Err(Error::Confounded(self.base().name.clone(), probes[other].name.clone()))
            }
            None => Ok(()),
        }
    }

    fn check(&self) -> Result<(), Error> {
        for pair in self.by_size.windows(2) {
            let (smaller, larger) = (&self.probes[pair[0]], &self.probes[pair[1]]);
            let names = || (larger.name.clone(), smaller.name.clone());
            let ratio = larger.manifest.origin_seconds / smaller.manifest.origin_seconds;
            if !same_origin([smaller, larger]) {
                continue;
            } else if self.sizes[pair[0]] < self.sizes[pair[1]] && ratio * MOST_NOISE < 1.0 {
                return Err(Error::Shrinks(names().0, names().1));
            } else if self.sizes[pair[0]] == self.sizes[pair[1]]
                && ratio.max(ratio.recip()) > MOST_NOISE
            {
                return Err(Error::UnlikeRuns(names().0, names().1, ratio.max(ratio.recip())));
            }
        }
        if self.is_another_input() && !self.shows_growth() {
            return Err(Error::OneSize(self.measure.show(self.base_size())));
        }
        if self.cores() > 1 && self.base().cores() == 1 && self.by_cores.len() == 1 {
            return Err(Error::OneThread);
        }
        Ok(())
    }

    pub(super) fn shows_growth(&self) -> bool {
        span(self.by_size.iter().map(|&index| self.sizes[index])) >= LEAST_SPAN
    }

    /// The probe that the answer starts from.
    pub fn base(&self) -> &'a Probe {
        &self.probes[self.by_size[self.by_size.len() - 1]]
    }

    pub(super) fn base_size(&self) -> f64 {
        self.sizes[self.by_size[self.by_size.len() - 1]]
    }

    /// Whether the question is about another input than that probe's.
    pub(super) fn is_another_input(&self) -> bool {
        self.question
            .input_size
            .is_some_and(|size| span([size, self.base_size()].into_iter()) > SAME_SIZE)
    }

    pub(super) fn cores(&self) -> u32 {
        self.question.threads.unwrap_or_else(|| self.base().cores())
    }
}

/// Whether the probes' times at their origins can be compared as they are.
pub fn same_origin<'a>(probes: impl IntoIterator<Item = &'a Probe>) -> bool {
    let mut machines = probes.into_iter().map(|it| &it.manifest.origin);
    machines.next().is_none_or(|first| machines.all(|machine| machine.is_same_as(first)))
}
