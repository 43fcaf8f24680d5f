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
    fn write(&mut self, vectors: Vec<Vector>) -> io::Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        for vector in vectors.iter().filter(|vector| !vector.is_empty()) {
            file.write(&vector_line(vector))?;
            self.intervals += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<Option<PendingFile>> {
        if self.intervals == 0 || self.cutter.filled() >= LEAST_FILLING {
            let last = self.cutter.close();
            self.write(vec![last])?;
        }
        self.file.take().map(TextFile::finish).transpose()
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

    /// As [`Cutter::add`].
    pub fn add(&mut self, hits: &mut [Hit], share: f64) -> io::Result<()> {
        let closed = self.whole.cutter.add(hits, share);
        self.whole.write(closed)?;
        let Some(threads) = &mut self.threads else { return Ok(()) };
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
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Finished> {
        let mut files = Vec::new();
        for stream in
            self.threads.iter_mut().flat_map(BTreeMap::values_mut).chain([&mut self.whole])
        {
            files.extend(stream.finish()?);
        }
        Ok(Finished { files, intervals: self.whole.intervals, thread_files: self.thread_files })
    }
}
