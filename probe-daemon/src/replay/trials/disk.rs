//! Tries a file system with one unnamed file, for a bounded time and size.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::fstatvfs;

use crate::median::median;
use crate::model::Disk;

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

pub(crate) fn try_folder(folder: &Path) -> io::Result<Disk> {
    let mut file = tempfile::tempfile_in(folder)?;
    let space = fstatvfs(&file)?;
    let free = space.blocks_available() * space.fragment_size() / MOST_SHARE_OF_FREE;
    // A write past `ulimit -f` would kill this process.
    let room = MOST_BYTES.min(free).min(getrlimit(Resource::RLIMIT_FSIZE)?.0);
    let streamed = room.saturating_sub((SYNCS * SMALL_WRITE_BYTES) as u64);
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
    Ok(Disk {
        read_bytes_per_second: read as f64 / reading,
        write_bytes_per_second: written as f64 / waiting,
        sync_seconds,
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

#[test]
fn a_trial_leaves_nothing_behind() {
    let folder = tempfile::tempdir().unwrap();
    let disk = try_folder(folder.path()).unwrap();
    assert!(disk.write_bytes_per_second > 0.0 && disk.sync_seconds > 0.0, "{disk:?}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert_eq!(try_folder(&folder.path().join("no")).unwrap_err().kind(), io::ErrorKind::NotFound);
}
