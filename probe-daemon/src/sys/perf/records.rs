//! Parses the records of a perf ring, for the sample format that [`super::Events`] asks for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::unistd::Pid;
use probe_common::sample::{Branch, MAX_BRANCHES, SAMPLE_WEIGHT, share_among_runs};

use crate::model::{Address, Span};

const RECORD_LOST: u32 = 2;
const RECORD_COMM: u32 = 3;
const RECORD_THROTTLE: u32 = 5;
const RECORD_FORK: u32 = 7;
const RECORD_SAMPLE: u32 = 9;
const RECORD_MMAP2: u32 = 10;
const MISC_COMM_EXEC: u16 = 1 << 13;

/// Something that happened in a watched thread.
#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    /// Nanoseconds of the monotonic clock.
    pub time: u64,
    pub process: Pid,
    pub thread: Pid,
    pub what: What,
}

#[derive(Debug, Clone, PartialEq)]
pub enum What {
    /// It ran the instructions that start from `first` to `last`. `weight` is in parts of [`SAMPLE_WEIGHT`].
    Ran {
        first: Address,
        last: Address,
        weight: u64,
    },
    Mapped(Mapping),
    Started {
        parent: Pid,
    },
    Executed,
    /// Records are missing: the ring was full, or samples came too fast.
    Lost,
}

/// Executable memory.
#[derive(Debug, Clone, PartialEq)]
pub struct Mapping {
    pub span: Span,
    pub offset: u64,
    /// 0 where no file is mapped.
    pub inode: u64,
    pub path: PathBuf,
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    fn word(&mut self) -> Option<u64> {
        self.take().map(u64::from_ne_bytes)
    }

    fn pid(&mut self) -> Option<Pid> {
        self.take().map(|bytes| Pid::from_raw(i32::from_ne_bytes(bytes)))
    }
}

/// Appends what one record says. Returns `None` for a kind that is of no use.
pub fn parse(kind: u32, misc: u16, body: &[u8], records: &mut Vec<Record>) -> Option<()> {
    let mut fields = Fields(body);
    if kind == RECORD_SAMPLE {
        return parse_sample(fields, records);
    }
    // Every other record ends with the thread that caused it, and the time.
    let mut trailer = Fields(body.last_chunk::<16>()?);
    let (mut process, mut thread, time) = (trailer.pid()?, trailer.pid()?, trailer.word()?);
    let what = match kind {
        RECORD_LOST | RECORD_THROTTLE => What::Lost,
        RECORD_COMM if misc & MISC_COMM_EXEC != 0 => What::Executed,
        RECORD_MMAP2 => What::Mapped(parse_mapping(fields)?),
        RECORD_FORK => {
            let parent;
            (process, parent, thread) = (fields.pid()?, fields.pid()?, fields.pid()?);
            What::Started { parent }
        }
        _ => return None,
    };
    records.push(Record { time, process, thread, what });
    Some(())
}

fn parse_sample(mut fields: Fields, records: &mut Vec<Record>) -> Option<()> {
    let (address, process, thread, time) =
        (fields.word()?, fields.pid()?, fields.pid()?, fields.word()?);
    let mut ran = |first, last, weight| {
        let what = What::Ran { first: Address(first), last: Address(last), weight };
        records.push(Record { time, process, thread, what });
    };
    if let Some(depth) = fields.word() {
        let mut stack = [Branch::default(); MAX_BRANCHES];
        for branch in stack.iter_mut().take(depth as usize) {
            *branch = Branch { from: fields.word()?, to: fields.word()?, flags: fields.word()? };
        }
        if share_among_runs(&stack, depth as usize, &mut ran) {
            return Some(());
        }
    }
    ran(address, address, SAMPLE_WEIGHT);
    Some(())
}

fn parse_mapping(mut fields: Fields) -> Option<Mapping> {
    let _thread = fields.word()?;
    let (start, bytes, offset) = (fields.word()?, fields.word()?, fields.word()?);
    let (_device, inode) = (fields.word()?, fields.word()?);
    let _generation_and_protection = fields.take::<16>()?;
    let path = OsStr::from_bytes(fields.0.split(|&byte| byte == 0).next()?).into();
    Some(Mapping { span: Span::at(Address(start), bytes), offset, inode, path })
}

/// Lays out a sample with a branch stack as the kernel does, and parses it.
#[cfg(test)]
pub fn sample_records(process: Pid, address: u64, stack: &[(u64, u64)]) -> Vec<Record> {
    let ids = process.as_raw() as u64 * (1 << 32 | 1);
    let branches = stack.iter().flat_map(|&(from, to)| [from, to, 0]);
    let words = [address, ids, 0, stack.len() as u64].into_iter().chain(branches);
    let mut records = Vec::new();
    parse(RECORD_SAMPLE, 0, &words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>(), &mut records);
    records
}

#[test]
fn branches_on_a_wrong_path_are_passed_over() {
    // The field `spec` is 1 on a wrong path, and 2 or 3 on the right one.
    let stack: [[u64; 3]; 6] = [
        [0x2100, 0x9000, 1 << 24],
        [0x201e, 0x3000, 3 << 24],
        [0x2008, 0x2010, 1 << 24 | 0xff_ffff],
        [0x105e, 0x2000, 2 << 24],
        [0x1040, 0x1050, 1 << 24],
        [0x0500, 0x1000, 0xff_ffff],
    ];
    let words = [0x3000, 0, 0, 6].into_iter().chain(stack.into_iter().flatten());
    let mut records = Vec::new();
    parse(RECORD_SAMPLE, 0, &words.flat_map(u64::to_ne_bytes).collect::<Vec<_>>(), &mut records);
    let ran = |first, last, quarters| What::Ran {
        first: Address(first),
        last: Address(last),
        weight: quarters * SAMPLE_WEIGHT / 4,
    };
    let runs: Vec<_> = records.into_iter().map(|record| record.what).collect();
    assert_eq!(runs, [ran(0x2000, 0x201e, 1), ran(0x1000, 0x105e, 3)]);
}
