//! The buffered socket to Probe, on descriptor 0.

use crate::kernel::{exit, must, nr};

const CAPACITY: usize = 64 << 10;

pub struct Link {
    input: [u8; CAPACITY],
    taken: usize,
    received: usize,
    output: [u8; CAPACITY],
    queued: usize,
}

impl Link {
    pub const fn new() -> Self {
        Self { input: [0; CAPACITY], taken: 0, received: 0, output: [0; CAPACITY], queued: 0 }
    }

    pub fn receive(&mut self, mut into: &mut [u8]) {
        while !into.is_empty() {
            if self.taken == self.received {
                self.refill();
            }
            let count = into.len().min(self.received - self.taken);
            let (now, later) = into.split_at_mut(count);
            now.copy_from_slice(&self.input[self.taken..self.taken + count]);
            self.taken += count;
            into = later;
        }
    }

    pub fn receive_words<const N: usize>(&mut self) -> [u64; N] {
        let mut words = [[0; 8]; N];
        self.receive(words.as_flattened_mut());
        words.map(u64::from_ne_bytes)
    }

    pub fn send(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.queued == CAPACITY {
                self.flush();
            }
            let (now, later) = bytes.split_at(bytes.len().min(CAPACITY - self.queued));
            self.output[self.queued..self.queued + now.len()].copy_from_slice(now);
            self.queued += now.len();
            bytes = later;
        }
    }

    pub fn send_words<const N: usize>(&mut self, words: &[u64; N]) {
        self.send(words.map(u64::to_ne_bytes).as_flattened());
    }

    /// Answers go out only when there is nothing left to do, so that a batch of requests costs one wake-up.
    fn refill(&mut self) {
        self.flush();
        // SAFETY: the buffer has room for that many bytes.
        self.received =
            unsafe { must(nr::READ, [0, self.input.as_mut_ptr() as u64, CAPACITY as u64]) }
                as usize;
        self.taken = 0;
        if self.received == 0 {
            exit(0);
        }
    }

    fn flush(&mut self) {
        let mut rest = &self.output[..self.queued];
        while !rest.is_empty() {
            // SAFETY: the kernel reads only `rest`.
            rest = &rest[unsafe { must(nr::WRITE, [0, rest.as_ptr() as u64, rest.len() as u64]) }
                as usize..];
        }
        self.queued = 0;
    }
}
