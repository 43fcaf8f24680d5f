//! The files of vectors that a profile fills as it goes: one for the whole program, and perhaps one for each thread.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::cutter::{Cutter, Vector};
use super::output::{TextFile, thread_path, vector_line};
use crate::files::PendingFile;
use crate::observe::sampling::Hit;

pub const MAX_THREAD_FILES: usize = 256;
/// With this many threads on the books, those that ended without filling an interval are dropped.
const MANY_THREADS: usize = 4096;
/// SimPoint weighs intervals alike, so a last one that is less full than this is left out.
const LEAST_FILLING: f64 = 0.5;

#[derive(Default)]
struct Stream {
    cutter: Cutter,
    file: Option<TextFile>,
    intervals: usize,
}

impl Stream {
    /// Returns the vectors that went into the file.
    fn write(&mut self, mut vectors: Vec<Vector>) -> io::Result<Vec<Vector>> {
        let Some(file) = &mut self.file else { return Ok(Vec::new()) };
        vectors.retain(|vector| !vector.is_empty());
        vectors.iter().try_for_each(|vector| file.write(&vector_line(vector)))?;
        self.intervals += vectors.len();
        Ok(vectors)
    }

    fn close(&mut self) -> io::Result<Vec<Vector>> {
        let wanted = self.intervals == 0 || self.cutter.filled() >= LEAST_FILLING;
        let last = wanted.then(|| self.cutter.close());
        self.write(Vec::from_iter(last))
    }
}

pub struct Streams {
    path: PathBuf,
    header: String,
    whole: Stream,
    threads: Option<BTreeMap<Pid, Stream>>,
    thread_files: usize,
}

pub struct Finished {
    pub files: Vec<PendingFile>,
    pub intervals: usize,
    pub thread_files: usize,
}

impl Streams {
    pub fn create(path: &Path, header: String, per_thread: bool) -> io::Result<Self> {
        let mut file = TextFile::create(path)?;
        file.write(&header)?;
        let whole = Stream { file: Some(file), ..Stream::default() };
        Ok(Self {
            path: path.into(),
            header,
            whole,
            threads: per_thread.then(BTreeMap::new),
            thread_files: 0,
        })
    }

    /// As [`Cutter::add`]. Returns the whole program's new intervals.
    pub fn add(&mut self, hits: &mut [Hit], share: f64) -> io::Result<Vec<Vector>> {
        let closed = self.whole.cutter.add(hits, share);
        let written = self.whole.write(closed)?;
        let Some(threads) = &mut self.threads else { return Ok(written) };
        hits.sort_by_key(|hit| hit.thread);
        for hits in hits.chunk_by(|a, b| a.thread == b.thread) {
            let thread = hits[0].thread;
            let stream = threads.entry(thread).or_default();
            let closed = stream.cutter.add(hits, share);
            if !closed.is_empty() && stream.file.is_none() && self.thread_files < MAX_THREAD_FILES {
                self.thread_files += 1;
                let file = TextFile::create(&thread_path(&self.path, self.thread_files))?;
                stream.file.insert(file).write(&format!("{}# thread {thread}\n", self.header))?;
            }
            stream.write(closed)?;
        }
        if threads.len() % MANY_THREADS == 0 {
            let lives = |thread: &Pid| Path::new(&format!("/proc/{thread}")).exists();
            threads.retain(|thread, stream| stream.file.is_some() || lives(thread));
        }
        Ok(written)
    }

    /// Ends the open intervals. Returns the whole program's, if it is kept.
    pub fn close(&mut self) -> io::Result<Vec<Vector>> {
        for stream in self.threads.iter_mut().flat_map(BTreeMap::values_mut) {
            stream.close()?;
        }
        self.whole.close()
    }

    pub fn finish(mut self) -> io::Result<Finished> {
        let mut files = Vec::new();
        for stream in
            self.threads.iter_mut().flat_map(BTreeMap::values_mut).chain([&mut self.whole])
        {
            files.extend(stream.file.take().map(TextFile::finish).transpose()?);
        }
        Ok(Finished { files, intervals: self.whole.intervals, thread_files: self.thread_files })
    }
}
