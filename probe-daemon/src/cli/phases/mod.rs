//! `probe phases`: reads the vectors, finds the points, writes the files and prints.

mod flags;
mod summary;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use serde::Serialize;

use super::outputs::Batch;
use crate::cli::input::cannot_read;
use crate::cli::output;
use crate::events::Subscriber;
use crate::observe::profile::map_beside;
use crate::phases::Trial;
use crate::phases::simpoint::{Analysis, Names, Reading, Selection, Vectors};
pub use flags::Args;
pub(super) use flags::Outputs;
pub use flags::with_simpoint_flags;
use summary::Summary;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    selection: &'a Selection,
    sampled: bool,
    cut_by_time: bool,
    trials: &'a [Trial],
}

pub fn run(args: &Args, events: &dyn Subscriber) -> Result<()> {
    let file = args.file();
    let (names, map) = read_names(args, &file, events)?;
    let reading = Reading { projection: args.projection(), names: &names, threads: args.threads() };
    let vectors = read(&file, events, |input| Ok(Vectors::read(input, reading)?))?;
    if vectors.cut_by_time {
        events.notice(format!(
            "the intervals of {} are cut by time, so its points give a simulator no instruction offsets",
            file.display()
        ));
    }
    let settings = args.settings();
    let analysis = Analysis::new(&vectors, &settings);
    let selection = analysis.chosen(&names);

    let mut batch = Batch::default();
    if args.outputs.save_all {
        for (run, trial) in (1..).zip(analysis.trials()) {
            let suffix = format!(".run_{run}_k_{}", trial.k);
            batch.add(&args.outputs, &analysis.of_trial(trial, &names), &suffix);
        }
    } else {
        batch.add(&args.outputs, &selection, "");
    }
    batch.write(&[&file, map.as_deref().unwrap_or(&file)])?;

    if args.json {
        let Vectors { sampled, cut_by_time, .. } = vectors;
        output::print_json(&Document {
            selection: &selection,
            sampled,
            cut_by_time,
            trials: analysis.trials(),
        })
    } else {
        output::print(Summary(&selection))
    }
}

/// The names of the blocks, and the file that they came from.
fn read_names(
    args: &Args,
    vectors: &Path,
    events: &dyn Subscriber,
) -> Result<(Names, Option<PathBuf>)> {
    let read_map = |path: &Path| read(path, events, |input| Ok(Names::read(input)?));
    if let Some(path) = &args.map {
        return Ok((read_map(path)?, Some(path.clone())));
    }
    // A file that was not asked for may be something else altogether.
    let found = maps_beside(vectors).into_iter().filter(|path| path.is_file());
    let mut usable = found.filter_map(|path| Some((read_map(&path).ok()?, Some(path))));
    Ok(usable.next().unwrap_or_default())
}

/// Where `probe profile` and exp-bbv put the map of a file of vectors.
fn maps_beside(vectors: &Path) -> Vec<PathBuf> {
    let name = vectors.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    let mut paths = Vec::from_iter(map_beside(vectors));
    paths.extend(name.strip_suffix(".bb").map(|stem| vectors.with_file_name(format!("{stem}.pc"))));
    paths.extend(
        name.strip_prefix("bb.out").map(|end| vectors.with_file_name(format!("pc.out{end}"))),
    );
    paths
}

/// Gives `parse` the text of a file, or of stdin for `-`, unpacked if it is gzipped.
fn read<T>(
    path: &Path,
    events: &dyn Subscriber,
    parse: impl FnOnce(&mut (dyn Read + Send)) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let (source, total): (Box<dyn Read + Send>, _) = if path == Path::new("-") {
            (Box::new(io::stdin()), None)
        } else {
            let file = File::open(path)?;
            let bytes = file.metadata()?.len();
            (Box::new(file), (bytes > 0).then_some(bytes))
        };
        let mut input =
            BufReader::with_capacity(BUFFER_BYTES, Reporting { source, events, done: 0, total });
        if input.fill_buf()?.starts_with(&GZIP_MAGIC) {
            parse(&mut Unpacking(MultiGzDecoder::new(input)))
        } else {
            parse(&mut input)
        }
    };
    attempt().with_context(|| cannot_read(path))
}

/// Reports how much of a file has been read.
struct Reporting<'a, R> {
    source: R,
    events: &'a dyn Subscriber,
    done: u64,
    total: Option<u64>,
}

impl<R: Read> Read for Reporting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.source.read(buffer)?;
        self.done += bytes as u64;
        self.events.progress("reading", self.done, self.total);
        Ok(bytes)
    }
}

/// Puts the decoder's errors in the user's terms.
struct Unpacking<R>(MultiGzDecoder<R>);

impl<R: BufRead> Read for Unpacking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let words =
                format!("its gzip data is damaged or ends early ({error}); copy or write it again");
            io::Error::new(error.kind(), words)
        })
    }
}
