//! Moves pieces into the image on several threads, and tells the calling thread as each is done.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::Base;
use super::pages::{Buffers, Piece};
use super::prefault::Prefaulter;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{CHUNK_PAGES, Chunk, Mark, Writer};
use crate::sys::threads::start_some;

/// The calling thread has a turn at least this often.
const TICK: Duration = Duration::from_millis(5);

pub struct Drain<'a, W> {
    pub writer: &'a Writer<W>,
    pub base: Option<&'a Base>,
    pub prefaulters: &'a [Prefaulter<'a>],
    pub threads: usize,
    /// Kept from one call to the next, since a job may have thousands of small processes.
    pub buffers: Mutex<Vec<Buffers>>,
}

impl<W: Write + Send> Drain<'_, W> {
    fn store(&self, piece: &Piece, buffers: &mut Buffers) -> Result<Chunk> {
        let (chunk, stored) = piece.read(self.base, buffers)?;
        if chunk.count(Mark::Absent) < CHUNK_PAGES {
            self.writer.add(&chunk, stored).map_err(JobError::Output)?;
        }
        Ok(chunk)
    }

    /// `turn` runs on the calling thread, which is the only one that may use ptrace: for each piece that is done,
    /// and now and then for none. An error from it stops the work.
    pub fn run(
        &self,
        pieces: Vec<Piece>,
        mut turn: impl FnMut(Option<(&Piece, &Chunk)>) -> Result<()>,
    ) -> Result<()> {
        let (threads, pieces) = (self.threads.min(pieces.len()), Mutex::new(pieces.into_iter()));
        let next = || {
            self.prefaulters.iter().for_each(Prefaulter::take_turn);
            pieces.lock().unwrap_or_else(PoisonError::into_inner).next()
        };
        let spare = || self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        std::thread::scope(|scope| {
            let (report, reports) = mpsc::channel::<(Piece, Result<Chunk>)>();
            let work = move || {
                let mut buffers = spare().pop().unwrap_or_default();
                while let Some(piece) = next() {
                    let stored = self.store(&piece, &mut buffers);
                    if report.send((piece, stored)).is_err() {
                        break;
                    }
                }
                spare().push(buffers);
            };
            start_some(scope, threads, work).doing("write the image")?;
            loop {
                match reports.recv_timeout(TICK) {
                    Ok((piece, chunk)) => turn(Some((&piece, &chunk?)))?,
                    Err(RecvTimeoutError::Timeout) => turn(None)?,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })
    }
}
