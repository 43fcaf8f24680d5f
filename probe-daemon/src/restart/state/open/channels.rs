//! Matches up the ends of pipes and sockets, to tell those within the job from those that lead out of it.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::Description;
use super::pipes::Pipe;
use super::sockets::{self, Listener, Pair};
use super::survey::Held;
use crate::restart::error::Result;

/// A description, or what it is that leads out of the job.
type Within = std::result::Result<Description, &'static str>;

pub(super) struct Channels<'a> {
    held: &'a [Held],
    pipes: Vec<Pipe>,
    pairs: Vec<Pair>,
    /// For each inode seen, the index of its pipe or pair, and which end of a pair it is.
    seen: HashMap<(u64, u64), (usize, usize)>,
}

impl<'a> Channels<'a> {
    pub fn among(held: &'a [Held]) -> Self {
        Self { held, pipes: Vec::new(), pairs: Vec::new(), seen: HashMap::new() }
    }

    pub fn save(&mut self, held: &Held) -> Result<Within> {
        if held.metadata.file_type().is_fifo() { self.pipe(held) } else { self.socket(held) }
    }

    pub fn finish(self) -> (Vec<Pipe>, Vec<Pair>) {
        (self.pipes, self.pairs)
    }

    fn pipe(&mut self, held: &Held) -> Result<Within> {
        if !self.seen.contains_key(&held.inode()) {
            let ends: Vec<&Held> = self.held.iter().filter(|h| h.inode() == held.inode()).collect();
            let Some(pipe) = Pipe::save(&ends)? else {
                return Ok(Err("a pipe to a process outside the job"));
            };
            self.seen.insert(held.inode(), (self.pipes.len(), 0));
            self.pipes.push(pipe);
        }
        Ok(Ok(Description::Pipe { pipe: self.seen[&held.inode()].0, flags: held.flags }))
    }

    fn socket(&mut self, held: &Held) -> Result<Within> {
        if let Some(listener) = Listener::save(held) {
            return Ok(Ok(Description::Listener(listener)));
        }
        if !self.seen.contains_key(&held.inode()) {
            let Some(peer_inode) = sockets::unix_peer(held) else {
                return Ok(Err(sockets::describe(held)));
            };
            let is_peer = |h: &&Held| h.inode() == (held.metadata.dev(), peer_inode);
            let peer = self.held.iter().find(is_peer);
            if peer.is_none() && !sockets::has_lost_its_peer(held, peer_inode) {
                return Ok(Err("a socket connected to a process outside the job"));
            }
            self.seen.insert(held.inode(), (self.pairs.len(), 0));
            self.seen.extend(peer.map(|peer| (peer.inode(), (self.pairs.len(), 1))));
            self.pairs.push(Pair::save(held, peer)?);
        }
        let (pair, end) = self.seen[&held.inode()];
        Ok(Ok(Description::Socket { pair, end, flags: held.flags }))
    }
}
