//! Keeps a large process's last reading of `smaps`, so that a partial copy need not walk all of its page tables again.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::copied::total_bytes;
use super::cost::{PARTIAL_BYTES, walk_time};
use super::maps::{self, Mapping};
use super::partial;
use crate::sys::pagemap::Pagemap;

/// The kernel joins and splits huge pages unseen, so a reading serves only this many times as long as it takes.
const LIFETIME_FACTOR: u32 = 200;

struct Reading {
    mappings: Vec<Mapping>,
    private_bytes: u64,
    expires: Instant,
}

/// Never for a fork: `madvise` can hide memory from one without any change to `maps`.
#[derive(Default)]
pub(crate) struct MapsCache(HashMap<Pid, Reading>);

impl MapsCache {
    /// The mappings of `pid`, which has so many private bytes, if they are as they were last read.
    fn unchanged(&self, pid: Pid, private_bytes: u64) -> Option<&[Mapping]> {
        let reading = self.0.get(&pid).filter(|it| {
            Instant::now() < it.expires && it.private_bytes.abs_diff(private_bytes) <= PARTIAL_BYTES
        })?;
        let now = maps::current(pid, &[]).ok()?;
        let headings = |mappings: &[Mapping]| {
            Vec::from_iter(mappings.iter().map(|it| (it.region.clone(), it.file.clone())))
        };
        (headings(&now) == headings(&reading.mappings)).then_some(&reading.mappings)
    }

    /// The CPU time that [`detailed`](Self::detailed) would take now.
    pub fn work(&self, pid: Pid, private_bytes: u64) -> Duration {
        self.unchanged(pid, private_bytes).map_or(walk_time(private_bytes), |_| Duration::ZERO)
    }

    pub(super) fn detailed(&mut self, pid: Pid, private_bytes: u64) -> io::Result<Vec<Mapping>> {
        if let Some(mappings) = self.unchanged(pid, private_bytes) {
            let (mut mappings, pagemap) = (mappings.to_vec(), Pagemap::open(pid)?);
            // A program can empty one mapping and fill another, and one that looks small is copied whole.
            for mapping in mappings.iter_mut().filter(|it| partial::may_be_copied_whole(it)) {
                mapping.details.private = total_bytes(&pagemap.private(mapping.span())?);
            }
            return Ok(mappings);
        }
        let (mappings, now) = (maps::detailed(pid)?, Instant::now());
        let expires = now + walk_time(private_bytes) * LIFETIME_FACTOR;
        self.0.retain(|_, reading| now < reading.expires);
        self.0.insert(pid, Reading { mappings: mappings.clone(), private_bytes, expires });
        Ok(mappings)
    }
}

#[test]
fn a_reading_serves_until_the_process_grows_or_maps_something_else() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

    const LARGE: u64 = 1 << 40;
    let mut shell =
        Command::new("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_raw(shell.id().cast_signed());
    let mut answers = BufReader::new(shell.stdout.take().unwrap()).lines();
    let mut ask = |line: &str| {
        writeln!(shell.stdin.as_ref().unwrap(), "{line}").unwrap();
        answers.next().unwrap().unwrap();
    };
    ask("echo");
    let mut cache = MapsCache::default();
    let walks = |cache: &MapsCache, bytes| !cache.work(pid, bytes).is_zero();
    assert!(walks(&cache, LARGE));
    cache.detailed(pid, LARGE).unwrap();
    let grown = [0, PARTIAL_BYTES, 2 * PARTIAL_BYTES].map(|more| walks(&cache, LARGE + more));
    assert_eq!(grown, [false, false, true]);
    let private = |mappings: &[Mapping]| mappings.iter().map(|it| it.details.private).sum::<u64>();
    let stale = &mut cache.0.get_mut(&pid).unwrap().mappings;
    let before = private(stale);
    stale.iter_mut().for_each(|mapping| mapping.details.private = 0);
    assert_eq!(private(&cache.detailed(pid, LARGE).unwrap()), before);
    ask("exec sh -c 'echo; exec cat'");
    assert!(walks(&cache, LARGE));
    drop(shell.stdin.take());
    shell.wait().unwrap();
}
