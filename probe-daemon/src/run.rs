//! Replays probes on this machine, and answers from them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::advise::{Advice, Plan, Probe, Question, Replays};
use crate::events::Subscriber;
use crate::image::{self, Reader};
use crate::median::median;
use crate::predict::{Case, Fit, PredictError, Prediction};
use crate::replay::trials::disk;
use crate::replay::{self, MeasureError, Request};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Measure(#[from] MeasureError),
    #[error("cannot try the disk in {folder}; --scratch needs a folder that you can write in")]
    Disk { folder: String, source: io::Error },
    #[error(transparent)]
    Predict(#[from] PredictError),
    /// The probes cannot answer the question. The text says what is needed.
    #[error("{0}")]
    Question(String),
    #[error("cannot run {}", path.display())]
    InProbe { path: PathBuf, source: Box<Error> },
}

fn in_probe<T>(path: &Path, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    work().map_err(|error| Error::InProbe { path: path.into(), source: error.into() })
}

fn open(path: &Path) -> Result<Reader<File>, Error> {
    let reader = File::open(path).map_err(image::Error::from).and_then(Reader::open);
    Ok(reader.map_err(MeasureError::File)?)
}

/// Predicts how long the run that the probe at `path` recorded takes on this machine, as `probe run` does.
pub fn predict(path: &Path, events: &dyn Subscriber) -> Result<Prediction, Error> {
    in_probe(path, || Ok(measure(&mut open(path)?, &Request::default(), events)?.predict()?))
}

/// Says what to request on this machine, from probes of one program, as `probe advise` does.
pub fn advise(
    paths: &[impl AsRef<Path>],
    question: Question,
    events: &dyn Subscriber,
) -> Result<Advice, Error> {
    let paths = || paths.iter().map(AsRef::as_ref);
    let readers: Vec<_> = paths().map(|it| in_probe(it, || open(it))).collect::<Result<_, _>>()?;
    let probes = Vec::from_iter(paths().zip(&readers).map(|(path, it)| head_of(path, it)));
    if probes.is_empty() {
        return Err(Error::Question("advice needs at least one probe".into()));
    }
    let plan = Plan::new(&probes, question).map_err(|error| Error::Question(error.to_string()))?;
    answer(&plan, paths().zip(readers), events)
}

/// Replays the plan's probes, each of which has just been opened.
pub(crate) fn answer<'a>(
    plan: &Plan,
    probes: impl Iterator<Item = (&'a Path, Reader<impl Read>)>,
    events: &dyn Subscriber,
) -> Result<Advice, Error> {
    let (mut predictions, mut turns) = (Vec::new(), Vec::new());
    for (path, mut reader) in probes {
        let case = in_probe(path, || measure(&mut reader, &Request::default(), events))?;
        turns.extend(case.measurement.windows.iter().filter_map(|window| window.turn_seconds));
        predictions.push(Some(in_probe(path, || Ok(case.forecast()?))?.on_no_more_cores()));
    }
    let advice = plan.answer(&Replays { predictions, turn_seconds: median(turns) });
    advice.ok_or_else(|| Error::Question("no probe gave a prediction here".into()))
}

pub(crate) fn head_of(path: &Path, reader: &Reader<impl Read>) -> Probe {
    let (manifest, run) = (reader.manifest().clone(), reader.run_facts().cloned());
    Probe { name: path.display().to_string(), manifest, run }
}

/// Times the windows of a probe that has just been opened, and tries the rest of this machine.
pub(crate) fn measure(
    reader: &mut Reader<impl Read>,
    request: &Request,
    events: &dyn Subscriber,
) -> Result<Case, Error> {
    let scratch = request.scenario.scratch.as_ref();
    let of_disk = |source| Error::Disk { folder: scratch.cloned().unwrap_or_default(), source };
    let file = scratch.map(tempfile::tempfile_in).transpose().map_err(of_disk)?;
    let (measurement, mut target) = replay::measure_target(reader, request, events)?;
    let (manifest, code) = (reader.manifest().clone(), &reader.code()[..measurement.windows.len()]);
    let origin = reader.run_facts().and_then(|run| run.origin.clone());
    let pace = origin.as_ref().and_then(|origin| disk::Pace::of(origin, &manifest, target.copies));
    target.disk = file.map(|file| disk::try_file(file, pace)).transpose().map_err(of_disk)?;
    let fit = Fit::of(&manifest, code, request.cpu);
    Ok(Case { manifest, origin, measurement, target: Some(target), fit, undisturbed: None })
}
