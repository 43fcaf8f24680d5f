//! Tries a file system with one unnamed file, for a bounded time and size.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::fstatvfs;
use statrs::statistics::Statistics;

use crate::median::median;
use crate::model::{Disk, Manifest, OriginFacts, Traffic};

const MOST_BYTES: u64 = 128 << 20;
/// The file takes no more than this share of the free space.
const MOST_SHARE_OF_FREE: u64 = 4;
/// The first write is this small, for a slow disk. They double up to the largest.
const FIRST_BLOCK_BYTES: usize = 256 << 10;
const LARGEST_BLOCK_BYTES: usize = 8 << 20;
const SMALL_WRITE_BYTES: usize = 4096;
const SYNCS: usize = 15;
/// No further step of a part starts after this long. A throttle acts over tenths of a second.
const SYNCING: Duration = Duration::from_millis(200);
const STREAMING: Duration = Duration::from_millis(800);
/// The program's own pace is kept up for this long, if so many of its syncs fit in that.
const PACING: Duration = Duration::from_millis(500);
const FEWEST_PACED_SYNCS: u32 = 4;

/// What a program writes between two syncs, and how long it does other things meanwhile.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pace {
    bytes: usize,
    rest: Duration,
}

impl Pace {
    /// Of so many `copies` of the recorded run. `None` if it syncs too rarely, or too much at a time, to be tried.
    pub fn of(origin: &OriginFacts, manifest: &Manifest, copies: u32) -> Option<Self> {
        let Traffic { written_bytes, syncs, .. } = origin.traffic;
        let bytes = written_bytes.saturating_mul(copies.into()).checked_div(syncs)? as usize;
        let seconds = manifest.origin_seconds - origin.waits.storage * manifest.time_split.waiting;
        let rest = Duration::try_from_secs_f64(seconds / syncs as f64).ok()?;
        ((1..=LARGEST_BLOCK_BYTES).contains(&bytes) && rest <= PACING / FEWEST_PACED_SYNCS)
            .then_some(Self { bytes, rest })
    }
}

/// The file must be empty.
pub(crate) fn try_file(mut file: File, pace: Option<Pace>) -> io::Result<Disk> {
    let space = fstatvfs(&file)?;
    let free = space.blocks_available() * space.fragment_size() / MOST_SHARE_OF_FREE;
    // A write past `ulimit -f` would kill this process.
    let room = MOST_BYTES.min(free).min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
    let room = room.saturating_sub((SYNCS * SMALL_WRITE_BYTES) as u64);
    let streamed = if pace.is_some() { room / 2 } else { room };
    if streamed < FIRST_BLOCK_BYTES as u64 {
        return Err(io::ErrorKind::StorageFull.into());
    }
    // Some file systems compress, or store equal blocks once.
    let (mut random, mut data) = (fastrand::Rng::new(), vec![0; LARGEST_BLOCK_BYTES]);
    let sync_seconds = small_syncs(&mut file, &mut random)?;

    let (mut written, mut block, mut writing) = (0, FIRST_BLOCK_BYTES, Duration::ZERO);
    let mut waiting = 0.0;
    while writing < STREAMING && written + block as u64 <= streamed {
        random.fill(&mut data[..block]);
        let (elapsed, waited) = timed(|| file.write_all(&data[..block]).and(file.sync_data()))?;
        // Each block pays for a sync too, which the model counts apart.
        waiting += (waited - sync_seconds).max(waited / 2.0);
        (written, writing) = (written + block as u64, writing + elapsed);
        block = LARGEST_BLOCK_BYTES.min(2 * block);
    }

    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    let (mut read, started) = (0, Instant::now());
    let (_, reading) = timed(|| {
        while read < written && started.elapsed() < STREAMING / 2 {
            file.read_exact_at(&mut data[..FIRST_BLOCK_BYTES], read)?;
            read += FIRST_BLOCK_BYTES as u64;
        }
        Ok(())
    })?;
    let write_bytes_per_second = written as f64 / waiting;
    let fits = |pace: &Pace| {
        let each = pace.bytes as f64 / write_bytes_per_second + sync_seconds;
        each * f64::from(FEWEST_PACED_SYNCS) <= PACING.as_secs_f64()
    };
    let paced = |pace: Pace| paced_syncs(&mut file, pace, room - written, &mut data[..pace.bytes]);
    let paced_sync_seconds = pace.filter(fits).map(paced).transpose()?.flatten();
    Ok(Disk {
        read_bytes_per_second: read as f64 / reading,
        write_bytes_per_second,
        sync_seconds,
        paced_sync_seconds,
    })
}

/// The elapsed time of `work`, and the seconds of it off the CPU. The rest is kernel time, which is priced apart.
fn timed(work: impl FnOnce() -> io::Result<()>) -> io::Result<(Duration, f64)> {
    const LEAST_SECONDS: f64 = 1e-6;
    let on_cpu = || {
        let thread = procfs::process::Process::myself().and_then(|it| it.schedstat());
        let queued = thread.map_or(0.0, |it| it.run_delay as f64 / 1e9);
        crate::sys::cpu_clock::thread_seconds() + queued
    };
    let (before, started) = (on_cpu(), Instant::now());
    work()?;
    let elapsed = started.elapsed();
    Ok((elapsed, (elapsed.as_secs_f64() - (on_cpu() - before)).max(LEAST_SECONDS)))
}

fn small_syncs(file: &mut File, random: &mut fastrand::Rng) -> io::Result<f64> {
    let (started, mut data, mut waits) = (Instant::now(), [0; SMALL_WRITE_BYTES], Vec::new());
    while waits.len() < SYNCS && started.elapsed() < SYNCING {
        random.fill(&mut data);
        waits.push(timed(|| file.write_all(&data).and(file.sync_all()))?.1);
    }
    Ok(median(waits).unwrap_or_default())
}

/// The mean wait for a write and its sync. A throttle that limits the average speed lets these through, and a slow disk does not.
fn paced_syncs(file: &mut File, pace: Pace, room: u64, data: &mut [u8]) -> io::Result<Option<f64>> {
    let (started, mut random, mut waits) = (Instant::now(), fastrand::Rng::new(), Vec::new());
    while started.elapsed() < PACING && ((waits.len() + 1) * data.len()) as u64 <= room {
        let resting = Instant::now();
        random.fill(data);
        std::thread::sleep(pace.rest.saturating_sub(resting.elapsed()));
        waits.push(timed(|| file.write_all(data).and(file.sync_all()))?.1);
    }
    // The first ones use up what a throttle has saved.
    Ok((waits.len() >= FEWEST_PACED_SYNCS as usize).then(|| waits[waits.len() / 3..].mean()))
}

#[test]
fn only_frequent_syncs_of_a_bounded_size_have_a_pace() {
    let pace = |written_bytes, syncs, copies| {
        let traffic = Traffic { read_bytes: 0, written_bytes, syncs };
        let manifest = Manifest { origin_seconds: 10.0, ..Manifest::default() };
        Pace::of(&OriginFacts { traffic, ..OriginFacts::default() }, &manifest, copies)
            .map(|pace| (pace.bytes, pace.rest.as_millis()))
    };
    assert_eq!(pace(1_000_000, 500, 2), Some((4000, 20)));
    assert_eq!([pace(1000, 0, 1), pace(1000, 5, 1), pace(1 << 40, 500, 1)], [None; 3]);
}

#[test]
fn a_trial_times_each_kind_of_wait() {
    let pace = Pace { bytes: 1 << 20, rest: Duration::from_millis(50) };
    let disk = try_file(tempfile::tempfile().unwrap(), Some(pace)).unwrap();
    assert!(disk.write_bytes_per_second > 0.0 && disk.sync_seconds > 0.0, "{disk:?}");
    assert!(disk.paced_sync_seconds.is_none_or(|seconds| seconds > 0.0), "{disk:?}");
}
