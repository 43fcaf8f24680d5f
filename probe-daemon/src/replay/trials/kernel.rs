//! Prices each kind of the kernel's work by doing some of it, in memory only.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::MmapAdvise;
use nix::unistd::getppid;

use crate::median::median;
use crate::model::{ByKernelWork, KernelWork, PAGE_SIZE};
use crate::replay::core::OneCore;
use crate::replay::sandbox::{Sandbox, sandbox_seconds};
use crate::sys::buffer::Buffer;
use crate::sys::cpu_clock::thread_seconds;

/// The first round of a trial meets cold caches, and perhaps pages that a hypervisor has yet to supply.
const ROUNDS: usize = 5;
const HUGE_PAGE_SIZE: usize = 2 << 20;
const HUGE_PAGES: usize = 2;
const PAGES: usize = 256;
const CALLS: usize = 300;
const SWITCHES: usize = 100;
const FILE_BYTES: usize = 512 << 10;

/// The CPU seconds for one of each of `kinds`. One that cannot be tried here is left out.
pub(crate) fn prices(kinds: impl IntoIterator<Item = KernelWork>) -> ByKernelWork {
    let _core = OneCore::stay();
    let price = |kind| median((0..ROUNDS).map(|_| price_once(kind).ok()).collect::<Option<_>>()?);
    kinds.into_iter().filter_map(|kind| Some((kind, price(kind)?))).collect()
}

fn price_once(kind: KernelWork) -> io::Result<f64> {
    let huge = |advice| touch(HUGE_PAGES * HUGE_PAGE_SIZE, advice);
    let started = thread_seconds();
    let (count, elsewhere) = match kind {
        KernelWork::PageFault => (PAGES, touch(PAGES * PAGE_SIZE, MmapAdvise::MADV_NOHUGEPAGE)?),
        KernelWork::AdvisedHugePage => (HUGE_PAGES, huge(MmapAdvise::MADV_HUGEPAGE)?),
        KernelWork::HugePage => (HUGE_PAGES, huge(MmapAdvise::MADV_NORMAL)?),
        KernelWork::SystemCall => (CALLS, call()?),
        KernelWork::Byte => (2 * FILE_BYTES, copy()?),
        KernelWork::ContextSwitch => (SWITCHES, switch()?),
        KernelWork::Process => (1, start_process()?),
        KernelWork::Unknown => return Err(io::ErrorKind::Unsupported.into()),
    };
    Ok((thread_seconds() - started + elsewhere) / count as f64)
}

// Each trial returns what to add to this thread's CPU time.

fn touch(bytes: usize, advice: MmapAdvise) -> io::Result<f64> {
    let mut buffer = Buffer::advised(bytes + HUGE_PAGE_SIZE, &[advice])?;
    let aligned = buffer.as_ptr().align_offset(HUGE_PAGE_SIZE);
    Buffer::touch_all(&mut buffer[aligned..][..bytes]);
    Ok(0.0)
}

/// Reads and writes, which most calls are, and a call that does next to nothing.
fn call() -> io::Result<f64> {
    let (mut reader, mut writer) = io::pipe()?;
    for _ in 0..CALLS / 3 {
        writer.write_all(&[0])?;
        reader.read_exact(&mut [0])?;
        std::hint::black_box(getppid());
    }
    Ok(0.0)
}

fn copy() -> io::Result<f64> {
    const BLOCK_BYTES: usize = 64 << 10;
    let file = File::from(memfd_create(c"probe-trial", MFdFlags::MFD_CLOEXEC)?);
    let (mut block, offsets) = (vec![1; BLOCK_BYTES], (0..FILE_BYTES as u64).step_by(BLOCK_BYTES));
    offsets.clone().try_for_each(|offset| file.write_all_at(&block, offset))?;
    offsets.clone().try_for_each(|offset| file.read_exact_at(&mut block, offset))?;
    Ok(0.0)
}

/// This thread sleeps once for each byte that comes back.
fn switch() -> io::Result<f64> {
    let started = thread_seconds();
    let ((mut asked, mut ask), (mut answered, mut answer)) = (io::pipe()?, io::pipe()?);
    let echo = std::thread::Builder::new().spawn(move || {
        while asked.read_exact(&mut [0]).and_then(|()| answer.write_all(&[0])).is_ok() {}
    })?;
    let preparing = thread_seconds() - started;
    (0..SWITCHES)
        .try_for_each(|_| ask.write_all(&[0]).and_then(|()| answered.read_exact(&mut [0])))?;
    drop(ask);
    let _ = echo.join();
    Ok(-preparing)
}

fn start_process() -> io::Result<f64> {
    let before = sandbox_seconds();
    drop(Sandbox::start(libc::RLIM_INFINITY, false).map_err(io::Error::other)?);
    Ok(sandbox_seconds() - before)
}

#[test]
fn every_known_kind_gets_a_price() {
    use KernelWork::*;
    let kinds = [PageFault, AdvisedHugePage, HugePage, SystemCall, Byte, ContextSwitch, Process];
    let prices = prices(kinds.into_iter().chain([Unknown]));
    assert_eq!(Vec::from_iter(prices.keys().copied()), kinds);
    assert!(prices.values().all(|&price| price > 0.0), "{prices:?}");
}
