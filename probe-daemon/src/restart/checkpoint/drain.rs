//! Moves pieces into the image on several threads, and tells the calling thread as each is done.

use std::io::Write;
use std::sync::{Mutex, PoisonError, mpsc};

use super::Base;
use super::pages::{CHUNK_BYTES, Piece};
use super::relief::Relief;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::{CHUNK_PAGES, Chunk, Mark, Writer};
use crate::sys::threads::start_some;

/// What is to be done, and by how many threads.
pub struct Work<'a> {
    pub pieces: Vec<Piece<'a>>,
    pub reliefs: Vec<Relief<'a>>,
    pub threads: usize,
}

/// `done` runs on the calling thread, which is the only one that may use ptrace. An error from it stops the work.
pub fn drain(
    Work { pieces, reliefs, threads }: Work,
    base: Option<&Base>,
    writer: &Writer<impl Write + Send>,
    mut done: impl FnMut(&Piece, &Chunk) -> Result<()>,
) -> Result<()> {
    let pieces = Mutex::new(pieces.into_iter());
    let next = || {
        reliefs.iter().for_each(Relief::take_turn);
        pieces.lock().unwrap_or_else(PoisonError::into_inner).next()
    };
    let store = |piece: &Piece, buffer: &mut [u8]| {
        let (chunk, stored) = piece.read(base, buffer)?;
        if chunk.count(Mark::Absent) < CHUNK_PAGES {
            writer.add(&chunk, stored).map_err(JobError::Output)?;
        }
        Ok(chunk)
    };
    std::thread::scope(|scope| {
        let (report, reports) = mpsc::channel::<(Piece, Result<Chunk>)>();
        let work = move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Some(piece) = next() {
                let stored = store(&piece, &mut buffer);
                if report.send((piece, stored)).is_err() {
                    break;
                }
            }
        };
        start_some(scope, threads, work).doing("write the image")?;
        reports.into_iter().try_for_each(|(piece, chunk)| done(&piece, &chunk?))
    })
}
