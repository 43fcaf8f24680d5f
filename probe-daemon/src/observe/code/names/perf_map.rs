//! Reads the names that a JIT compiler gives its code in `/tmp/perf-PID.map`, a line of start, size and name for each.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::model::Block;
use crate::observe::usage::stat_of;
use crate::sys::task_status::TaskStatus;

const MAX_BYTES: u64 = 256 << 20;
const MAX_NAME_CHARS: usize = 200;
/// Both the time of the boot and a file's are rounded.
const ROUNDING_SECONDS: u64 = 2;

/// Where a process's map is, or will be: some are written only at the exit.
pub struct PerfMap {
    /// The process's own `/tmp`.
    folder: File,
    name: String,
    user: u64,
    /// In seconds of the calendar. An older map is of an earlier process with that number.
    started: u64,
}

impl PerfMap {
    pub fn of(process: Pid) -> Option<Self> {
        let status = TaskStatus::of(process)?;
        let age = stat_of(process)?.starttime / procfs::ticks_per_second();
        Some(Self {
            // The last dot keeps anything but a folder from being opened.
            folder: File::open(format!("/proc/{process}/root/tmp/.")).ok()?,
            name: format!("perf-{}.map", status.numbers("NStgid").last()?),
            user: status.numbers("Uid").last()?,
            started: procfs::boot_time_secs().ok()? + age,
        })
    }

    /// Names `blocks` of generated code, whose offsets are addresses, and makes those of one function count as alike.
    pub fn name(&self, blocks: &mut [&mut Block]) {
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let Ok(file) = openat(&self.folder, &*self.name, flags, Mode::empty()).map(File::from)
        else {
            return;
        };
        let is_its_own = file.metadata().is_ok_and(|found| {
            found.is_file()
                && u64::from(found.uid()) == self.user
                && found.mtime().unsigned_abs() + ROUNDING_SECONDS >= self.started
        });
        if is_its_own {
            name_from(BufReader::new(file.take(MAX_BYTES)), blocks);
        }
    }
}

/// Code that is compiled again may get an address that other code had, so a later line counts.
fn name_from(map: impl BufRead, blocks: &mut [&mut Block]) {
    blocks.sort_by_key(|block| block.offset);
    for line in map.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        let Some((start, bytes, name)) = parse(&line) else { continue };
        let first = blocks.partition_point(|block| block.offset < start);
        let mut symbol = None::<Arc<str>>;
        for block in blocks[first..].iter_mut().take_while(|block| block.offset - start < bytes) {
            let shortened = || Arc::from(String::from_iter(name.chars().take(MAX_NAME_CHARS)));
            (block.symbol, block.function_offset) =
                (Some(symbol.get_or_insert_with(shortened).clone()), start);
        }
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) =
        line.trim_start_matches('\u{feff}').trim().split_once(char::is_whitespace)?;
    let (bytes, name) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((hex(start)?, hex(bytes)?, name.trim_start()))
}

#[test]
fn a_map_names_the_blocks_in_its_ranges_however_it_was_saved() {
    let block = |offset| Block { file: "".into(), offset, function_offset: 0, symbol: None };
    let mut blocks = [0x2000, 0x1010, 0x1020].map(block);
    let map =
        "\u{feff}1000 20 old\r\n\r\nnonsense\n0x2000 0x8 void A.run(int, long)\r\n1008 18 new";
    name_from(map.as_bytes(), &mut blocks.each_mut());
    let named = blocks.each_ref().map(|block| (block.function_offset, block.symbol.as_deref()));
    assert_eq!(named, [(0x2000, Some("void A.run(int, long)")), (0x1008, Some("new")), (0, None)]);
}
