//! Turns a finished call into an entry of the log, by reading the memory that its row names.

use std::fs;
use std::time::Duration;

use nix::unistd::Pid;
use probe_common::hash::fold;
use serde_bytes::ByteBuf;

use super::LogEnd;
use super::table::{self, Access, Size, Treatment};
use crate::capture::{CaptureError, Options};
use crate::model::{Address, Call, Effect, Output, PAGE_BYTES, Region, RegionKind, Span};
use crate::sys::ptrace::RemoteMemory;

/// A newly mapped file is logged whole, so it must be small.
const LARGEST_MAPPED_FILE: u64 = 2 << 20;
const LARGEST_ERRNO: i64 = 4095;
/// `struct msghdr`, and `struct iovec`.
const MESSAGE_BYTES: u64 = 56;
const VECTOR_BYTES: u64 = 16;
const MADV_DONTNEED_LOCKED: i32 = 24;

type Logged<T = ()> = Result<T, LogEnd>;

/// The log so far, and what it must remember of the address space.
pub struct Recorder {
    memory: RemoteMemory,
    calls: Vec<Call>,
    calls_left: usize,
    bytes_left: u64,
    heap_end: Address,
    /// Where dropping a page does not blank it.
    backed: Vec<Span>,
}

impl Recorder {
    pub fn new(
        tid: Pid,
        regions: &[Region],
        heap_start: Address,
        options: &Options,
    ) -> Result<Self, CaptureError> {
        let heap = regions.iter().rfind(|region| region.kind == RegionKind::Heap);
        let backed = regions.iter().filter(|region| matches!(region.kind, RegionKind::File { .. }));
        Ok(Self {
            memory: RemoteMemory::open(tid)?,
            calls: Vec::new(),
            calls_left: options.max_calls,
            bytes_left: options.max_bytes,
            heap_end: heap.map_or(page_end(heap_start), |heap| heap.span.end),
            backed: backed.map(|region| region.span).collect(),
        })
    }

    pub fn take_calls(&mut self) -> Vec<Call> {
        std::mem::take(&mut self.calls)
    }

    pub fn count_call(&mut self) -> Logged {
        self.calls_left = self.calls_left.checked_sub(1).ok_or(LogEnd::Full)?;
        Ok(())
    }

    pub fn record(
        &mut self,
        tid: Pid,
        (thread, made_after): (u32, Duration),
        number: i64,
        args: [u64; 6],
        result: i64,
    ) -> Logged {
        let Treatment::Logged(compared, accesses) = table::treatment(number) else {
            return Err(LogEnd::NotUnderstood(table::name(number)));
        };
        self.count_call()?;
        let call = Call {
            thread,
            number: number as u32,
            args,
            compared,
            result,
            effects: Vec::new(),
            output: None,
            made_after,
        };
        let mut entry = Entry { recorder: self, tid, call };
        if !(-LARGEST_ERRNO..0).contains(&result) {
            accesses.iter().try_for_each(|&access| entry.apply(access))?;
        }
        let call = entry.call;
        self.calls.push(call);
        Ok(())
    }
}

/// One call, while its effects are gathered.
struct Entry<'a> {
    recorder: &'a mut Recorder,
    tid: Pid,
    call: Call,
}

impl Entry<'_> {
    fn apply(&mut self, access: Access) -> Logged {
        let (args, result) = (self.call.args, self.call.result as u64);
        let at = |index: usize| Address(args[index]);
        match access {
            Access::Fills(pointer, size) => self.filled(Span::at(at(pointer), self.bytes(size))),
            Access::FillsSized(pointer) => self.filled_sized(at(pointer), at(pointer + 1)),
            Access::Scatters(pointer) => self.scattered(at(pointer), args[pointer + 1]),
            Access::Sends(pointer) => self.sent(vec![Span::at(at(pointer), result)]),
            Access::Gathers(pointer) => self.gathered(at(pointer), args[pointer + 1]),
            Access::ReceivesMessage => self.received_message(at(1)),
            Access::SendsMessage => {
                let header = self.words(Span::at(at(1), MESSAGE_BYTES))?;
                self.gathered(Address(header[2]), header[3])
            }
            Access::Maps => self.mapped(),
            Access::Remaps => {
                let kept =
                    if result == args[0] { page_end(at(0) + args[1]) } else { Address(result) };
                self.fresh(kept, Address(result) + args[2])
            }
            Access::MovesBreak => {
                let old = std::mem::replace(&mut self.recorder.heap_end, page_end(Address(result)));
                self.fresh(old, Address(result))
            }
            Access::Advises => self.advised(Span::at(at(0), args[1]), args[2] as i32),
            Access::Commands(index, commands) => {
                let command = args[index] as u32;
                match commands.iter().find(|(listed, _)| listed.contains(&command)) {
                    Some((_, Some((pointer, bytes)))) => {
                        self.filled(Span::at(at(*pointer), *bytes))
                    }
                    Some((_, None)) => Ok(()),
                    None => Err(self.not_understood(&format!("command {command:#x}"))),
                }
            }
        }
    }

    fn bytes(&self, size: Size) -> u64 {
        let (args, result) = (self.call.args, self.call.result as u64);
        match size {
            Size::Fixed(bytes) => bytes,
            Size::Returned(each, capacity) => result.min(args[capacity]) * each,
            Size::Counted(each, count) => u64::from(args[count] as u32) * each,
            Size::Descriptors => u64::from(args[0] as u32).div_ceil(64) * 8,
            Size::PerPage => args[1].div_ceil(PAGE_BYTES),
        }
    }

    fn not_understood(&self, detail: &str) -> LogEnd {
        LogEnd::NotUnderstood(format!("{} ({detail})", table::name(self.call.number.into())))
    }

    fn read(&mut self, span: Span) -> Logged<Vec<u8>> {
        let left = &mut self.recorder.bytes_left;
        *left = left.checked_sub(span.len()).ok_or(LogEnd::Full)?;
        let mut bytes = vec![0; span.len() as usize];
        // This way leaves alone the pages that the program shares with a fork.
        let read = self.recorder.memory.read_same_program(span.start, &mut bytes);
        read.map(|()| bytes).map_err(|_| self.not_understood("its buffer is unreadable"))
    }

    fn words(&mut self, span: Span) -> Logged<Vec<u64>> {
        Ok(self.read(span)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    /// A null pointer asks for nothing.
    fn filled(&mut self, span: Span) -> Logged {
        if span.start.0 != 0 && !span.is_empty() {
            let bytes = ByteBuf::from(self.read(span)?);
            self.call.effects.push(Effect::Write { address: span.start, bytes });
        }
        Ok(())
    }

    fn filled_sized(&mut self, buffer: Address, length: Address) -> Logged {
        if buffer.0 == 0 || length.0 == 0 {
            return Ok(());
        }
        let length = Span::at(length, 4);
        let bytes = self.read(length)?.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
        self.filled(Span::at(buffer, bytes.into()))?;
        self.filled(length)
    }

    /// The parts of an array of `iovec` that the result's bytes cover.
    fn vectors(&mut self, array: Address, count: u64) -> Logged<Vec<Span>> {
        let words = self.words(Span::at(array, count.saturating_mul(VECTOR_BYTES)))?;
        let mut left = self.call.result as u64;
        let spans = words.as_chunks().0.iter().map(|&[start, capacity]| {
            let span = Span::at(Address(start), capacity.min(left));
            left -= span.len();
            span
        });
        Ok(spans.filter(|span| !span.is_empty()).collect())
    }

    fn scattered(&mut self, array: Address, count: u64) -> Logged {
        self.vectors(array, count)?.into_iter().try_for_each(|span| self.filled(span))
    }

    fn gathered(&mut self, array: Address, count: u64) -> Logged {
        let spans = self.vectors(array, count)?;
        self.sent(spans)
    }

    fn sent(&mut self, spans: Vec<Span>) -> Logged {
        let hash = spans.iter().try_fold(0, |hash, &span| Ok(fold(hash, &self.read(span)?)))?;
        self.call.output = Some(Output { spans, hash });
        Ok(())
    }

    fn received_message(&mut self, header: Address) -> Logged {
        let header = Span::at(header, MESSAGE_BYTES);
        let fields = self.words(header)?;
        self.filled(Span::at(Address(fields[0]), u64::from(fields[1] as u32)))?;
        self.scattered(Address(fields[2]), fields[3])?;
        self.filled(Span::at(Address(fields[4]), fields[5]))?;
        self.filled(header)
    }

    fn fresh(&mut self, start: Address, end: Address) -> Logged {
        let span = Span { start, end: page_end(end) };
        self.call.effects.extend((!span.is_empty()).then_some(Effect::Fresh(span)));
        Ok(())
    }

    fn mapped(&mut self) -> Logged {
        let [_, length, _, flags, descriptor, offset] = self.call.args;
        let start = Address(self.call.result as u64);
        self.fresh(start, start + length)?;
        if flags as i32 & libc::MAP_ANONYMOUS != 0 {
            return Ok(());
        }
        let file = fs::metadata(format!("/proc/{}/fd/{}", self.tid, descriptor as i32));
        let file =
            file.ok().filter(|f| f.is_file()).ok_or_else(|| self.not_understood("of a device"))?;
        let bytes = page_end(Address(length)).0.min(file.len().saturating_sub(offset));
        if bytes > LARGEST_MAPPED_FILE {
            return Err(self.not_understood("of a large file"));
        }
        self.recorder.backed.push(Span::at(start, length));
        self.filled(Span::at(start, bytes))
    }

    fn advised(&mut self, span: Span, advice: i32) -> Logged {
        let backed = self.recorder.backed.iter().any(|file| file.intersection(span).is_some());
        match advice {
            libc::MADV_DONTNEED | MADV_DONTNEED_LOCKED if backed => {
                Err(self.not_understood("on a file"))
            }
            libc::MADV_DONTNEED | MADV_DONTNEED_LOCKED | libc::MADV_REMOVE => {
                self.fresh(span.start, span.end)
            }
            _ => Ok(()),
        }
    }
}

fn page_end(address: Address) -> Address {
    Address(address.0.next_multiple_of(PAGE_BYTES))
}
