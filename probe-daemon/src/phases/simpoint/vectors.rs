//! Reads a `.bb` file, keeping only what clustering and naming need of each vector.

use std::io::Read;
use std::sync::{Mutex, PoisonError};

use super::chunks::{Chunks, lines};
use super::line::{self, Line};
use super::outline::{self, Outline};
use super::{Error, Names};
use crate::observe::profile::{SAMPLED_MARK, TIME_MARK};
use crate::phases::mix::Mix;
use crate::phases::threads::on_threads;
use crate::phases::{Projection, sampled};

/// This many functions of each exact vector count towards its phase's name.
const FUNCTIONS_KEPT: usize = 12;

#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub projection: Projection,
    pub names: &'a Names,
    pub threads: usize,
}

/// The intervals of a run.
#[derive(Debug, Default)]
pub struct Vectors {
    /// Whether `probe profile` wrote them, so that the counts are samples.
    pub sampled: bool,
    /// Whether intervals are spans of time rather than of instructions.
    pub cut_by_time: bool,
    pub(super) dimensions: usize,
    /// The sum of each interval's counts. The other lists leave out the intervals where it is 0.
    pub(super) totals: Vec<f64>,
    pub(super) images: Vec<f32>,
    pub(super) outlines: Vec<Outline>,
    pub(super) mixes: Vec<Mix>,
}

/// What the threads share: the input, and how many chunks they have taken. None once one has failed.
type Source<R> = Mutex<Option<(Chunks<R>, usize)>>;

/// A chunk's vectors and its number of lines. An error counts lines from the chunk's start.
type Parsed = Result<(Vectors, usize), Error>;

impl Vectors {
    pub fn read(input: impl Read + Send, reading: Reading) -> Result<Self, Error> {
        let (mut chunks, mut head) = (Chunks::new(input), Vec::new());
        chunks.next_into(&mut head)?;
        let mut whole = Self { dimensions: reading.projection.dimensions, ..Self::marked(&head) };
        let source = Mutex::new(Some((chunks, 0)));
        let (mut parts, others) = on_threads(reading.threads, |thread| {
            let mut parser = Parser::new(reading, whole.sampled);
            let mut parts = Vec::from_iter((thread == 0).then(|| (0, parser.parse(&head))));
            parser.drain(&source, &mut parts);
            parts
        });
        parts.extend(others.into_iter().flatten());
        parts.sort_by_key(|part| part.0);

        let mut lines_before = 0;
        for (_, part) in parts {
            let (part, lines) = part.map_err(|error| match error {
                Error::Malformed { line, text } => {
                    Error::Malformed { line: lines_before + line, text }
                }
                other => other,
            })?;
            lines_before += lines;
            whole.totals.extend(part.totals);
            whole.images.extend(part.images);
            whole.outlines.extend(part.outlines);
            whole.mixes.extend(part.mixes);
        }
        if whole.images.is_empty() { Err(Error::NoVectors) } else { Ok(whole) }
    }

    /// Reads the comments with which `probe profile` opens a file.
    fn marked(head: &[u8]) -> Self {
        let comments = || lines(head).take_while(|line| !line.trim_ascii().starts_with(b"T:"));
        let says = |words: &str| {
            comments().any(|line| memchr::memmem::find(line, words.as_bytes()).is_some())
        };
        Self { sampled: says(SAMPLED_MARK), cut_by_time: says(TIME_MARK), ..Self::default() }
    }
}

struct Parser<'a> {
    reading: Reading<'a>,
    sampled: bool,
    entries: Vec<(u64, f32)>,
    /// A count for each function, all 0 between vectors.
    by_function: Vec<f64>,
}

impl<'a> Parser<'a> {
    fn new(reading: Reading<'a>, sampled: bool) -> Self {
        Self {
            reading,
            sampled,
            entries: Vec::new(),
            by_function: vec![0.0; reading.names.functions()],
        }
    }

    /// Parses chunks, and numbers them, until there are no more or one fails.
    fn drain(&mut self, source: &Source<impl Read>, parts: &mut Vec<(usize, Parsed)>) {
        let lock = || source.lock().unwrap_or_else(PoisonError::into_inner);
        let mut chunk = Vec::new();
        while parts.last().is_none_or(|part| part.1.is_ok()) {
            let (number, read) = match &mut *lock() {
                Some((chunks, taken)) => {
                    *taken += 1;
                    (*taken, chunks.next_into(&mut chunk))
                }
                None => return,
            };
            if read.is_ok() && chunk.is_empty() {
                return;
            }
            parts.push((number, read.and_then(|()| self.parse(&chunk))));
        }
        *lock() = None;
    }

    fn parse(&mut self, chunk: &[u8]) -> Parsed {
        let (mut vectors, mut number) = (Vectors::default(), 0);
        for text in lines(chunk) {
            number += 1;
            match line::parse(text, &mut self.entries) {
                Ok(Line::Vector) => self.keep(&mut vectors),
                Ok(Line::Other) => {}
                Err(text) => return Err(Error::Malformed { line: number, text }),
            }
        }
        Ok((vectors, number))
    }

    fn keep(&mut self, vectors: &mut Vectors) {
        let Reading { projection, names, .. } = self.reading;
        let total: f64 = self.entries.iter().map(|entry| f64::from(entry.1)).sum();
        vectors.totals.push(total);
        if total == 0.0 {
            return;
        }
        vectors.outlines.push(outline::of(&self.entries, total));
        if self.sampled {
            // A block that the map lacks stands for itself, under a number that no function has.
            let key = |block| names.function_of(block).map_or(!block, |function| function as u64);
            let mix = Mix::of_interval(self.entries.iter().map(|e| (key(e.0), f64::from(e.1))));
            sampled::project(&mix, projection, &mut vectors.images);
            vectors.mixes.push(mix);
        } else {
            projection.apply(&self.entries, (1.0 / total) as f32, &mut vectors.images);
            if names.functions() > 0 {
                vectors.mixes.push(self.hottest_functions());
            }
        }
    }

    fn hottest_functions(&mut self) -> Mix {
        let mut functions = Vec::new();
        for &(block, count) in &self.entries {
            let Some(function) = self.reading.names.function_of(block) else { continue };
            if self.by_function[function] == 0.0 {
                functions.push(function);
            }
            self.by_function[function] += f64::from(count);
        }
        let take =
            |function: usize| (function as u64, std::mem::take(&mut self.by_function[function]));
        let mut counts: Vec<_> = functions.into_iter().map(take).collect();
        if counts.len() > FUNCTIONS_KEPT {
            counts.select_nth_unstable_by(FUNCTIONS_KEPT, |a, b| b.1.total_cmp(&a.1));
        }
        Mix::of_interval(counts.iter().copied().take(FUNCTIONS_KEPT))
    }
}
