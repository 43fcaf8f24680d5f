//! Decides whether a thread can be made to run system calls, and finds the code and the memory to do it with.

use memchr::memmem;
use nix::unistd::Pid;

use super::maps::{self, Mapping};
use super::{rseq, seccomp};
use crate::arch::abi;
use crate::arch::pointers::Pointers;
use crate::arch::signal_frame::{
    CALL_GADGET, Errand, FRAMES_LIMIT, Frames, Gadgets, RED_ZONE, RESTORER_GADGETS, USER_CODE_64,
};
use crate::model::{Address, PAGE_BYTES, RegionKind};
use crate::sys::ptrace::{Injector, PtraceError, RemoteMemory, Stop, Stopped};
use crate::sys::task_status::TaskStatus;

const SEARCH_BYTES: u64 = 128 << 10;
/// The kernel keeps this much free below a stack.
const STACK_GAP: u64 = 1 << 20;

/// Why injecting a call, or a fork, might harm the program.
#[derive(Debug, thiserror::Error)]
pub enum Hazard {
    #[error(
        "it runs under a seccomp filter, which might kill it for a call that it never makes itself"
    )]
    Seccomp,
    #[error("it uses a shadow stack, or intercepts its own system calls")]
    Guarded,
    #[error("its code lacks the instructions that Probe borrows")]
    NoGadgets,
    #[error("its main stack has no room to spare")]
    NoStack,
    /// This one passes within microseconds.
    #[error("it was about to take a signal, or was inside a restartable sequence")]
    CriticalSection,
    #[error("a fork would disturb it, because {0}")]
    Fork(&'static str),
    #[error(transparent)]
    Ptrace(#[from] PtraceError),
}

/// What injection needs to know of a process. Learning it takes a while, but needs no stop.
#[derive(Debug)]
pub struct Injection {
    memory: RemoteMemory,
    gadgets: Gadgets,
    /// How many seccomp filters the process may have.
    known_filters: u64,
}

/// The mappings that hold a process's gadgets, its main stack, and what lies below that.
#[derive(Debug)]
pub(crate) struct Site(Vec<Mapping>);

impl Injection {
    /// `tid` is any live thread of the process. Its seccomp filters must be this process's too, and have passed a trial.
    pub fn prepare(tid: Pid) -> Result<Self, Hazard> {
        Self::among(tid, &mappings(tid)?, seccomp::harmless_filters(tid))
    }

    pub(super) fn among(
        tid: Pid,
        mappings: &[Mapping],
        known_filters: u64,
    ) -> Result<Self, Hazard> {
        check_status(tid, known_filters)?;
        let memory = RemoteMemory::open(tid)?;
        let mut code: Vec<_> = mappings.iter().filter(|mapping| is_fixed_code(mapping)).collect();
        // The dynamic loader is small, and has both.
        code.sort_by_key(|m| {
            (m.file_offset().is_none(), !m.path.to_string_lossy().contains("/ld-"), m.span().len())
        });
        let find = |patterns: &[&[u8]]| {
            code.iter()
                .find_map(|mapping| search(&memory, mapping, patterns))
                .ok_or(Hazard::NoGadgets)
        };
        let gadgets = Gadgets { call: find(&[CALL_GADGET])?, restorer: find(&RESTORER_GADGETS)? };
        Ok(Self { memory: RemoteMemory::without_descriptor(tid), gadgets, known_filters })
    }

    /// Parks one thread of a process that is wholly stopped.
    pub fn enter<'a>(&'a self, thread: &'a mut Stopped) -> Result<Injector<'a>, Hazard> {
        let mappings = mappings(thread.tid())?;
        self.enter_among(thread, &mappings, Vec::new())
    }

    /// Looks up, once for all the threads of a stopped process, the few mappings that parking one needs.
    pub(crate) fn site(&self, tid: Pid) -> Result<Site, Hazard> {
        let all = mappings(tid)?;
        let stack = all.iter().position(|mapping| mapping.region.kind == RegionKind::Stack);
        let Gadgets { call, restorer } = self.gadgets;
        let needed = all.into_iter().enumerate().filter(|(index, mapping)| {
            stack.is_some_and(|stack| stack == *index || stack == index + 1)
                || [call, restorer].into_iter().any(|gadget| mapping.span().contains(gadget))
        });
        let mappings: Vec<_> = needed.map(|(_, mapping)| mapping).collect();
        if self.gadgets_remain(&mappings) { Ok(Site(mappings)) } else { Err(Hazard::NoGadgets) }
    }

    /// Like [`enter`](Self::enter), at a cost that does not grow with the process.
    pub(crate) fn enter_at<'a>(
        &'a self,
        site: &Site,
        thread: &'a mut Stopped,
    ) -> Result<Injector<'a>, Hazard> {
        self.enter_among(thread, &site.0, Vec::new())
    }

    pub(super) fn enter_among<'a>(
        &'a self,
        thread: &'a mut Stopped,
        mappings: &[Mapping],
        errands: Vec<Errand>,
    ) -> Result<Injector<'a>, Hazard> {
        check_status(thread.tid(), self.known_filters)?;
        let registers = thread.registers()?;
        if thread.dispatches_calls() {
            return Err(Hazard::Guarded);
        } else if registers.cs != USER_CODE_64 || !self.gadgets_remain(mappings) {
            return Err(Hazard::NoGadgets);
        } else if !self.is_at_ease(thread)? {
            return Err(Hazard::CriticalSection);
        }
        let base = self.unused_stack(mappings, registers.stack_pointer()).ok_or(Hazard::NoStack)?;
        Ok(Injector::park(thread, &self.memory, Frames { base, gadgets: self.gadgets }, errands)?)
    }

    /// Whether the thread can leave the place where it stopped, and come back to it.
    pub(super) fn is_at_ease(&self, thread: &Stopped) -> Result<bool, PtraceError> {
        if !matches!(thread.reason(), Stop::Interrupt | Stop::JobControl) {
            return Ok(false);
        }
        Ok(rseq::abort_handler(thread, &self.memory)?.is_none())
    }

    fn gadgets_remain(&self, mappings: &[Mapping]) -> bool {
        let holds = |address: Address, code: &[u8]| {
            mappings
                .iter()
                .any(|mapping| is_fixed_code(mapping) && mapping.span().contains(address))
                && self.memory.read_vec(address, code.len()).is_ok_and(|bytes| bytes == code)
        };
        holds(self.gadgets.call, CALL_GADGET)
            && RESTORER_GADGETS.iter().any(|code| holds(self.gadgets.restorer, code))
    }

    /// Memory at the far end of the main stack, deeper than the program has ever reached.
    ///
    /// Just below the stack pointer will not do: beside a coroutine's small stack lies other data.
    fn unused_stack(&self, mappings: &[Mapping], pointer: Address) -> Option<Address> {
        let index = mappings.iter().position(|mapping| mapping.region.kind == RegionKind::Stack)?;
        let stack = mappings[index].span();
        let floor = mappings[..index].last().map_or(0, |below| below.span().end.0) + STACK_GAP;
        let on_it = (floor..stack.end.0).contains(&pointer.0);
        let in_use = if on_it { pointer.0 - RED_ZONE } else { stack.end.0 };
        let lowest = self.memory.read_vec(stack.start, FRAMES_LIMIT as usize);
        if stack.start.0 + FRAMES_LIMIT <= in_use
            && lowest.is_ok_and(|b| b == [0; FRAMES_LIMIT as usize])
        {
            return Some(stack.start);
        }
        let base = in_use.min(stack.start.0) / PAGE_BYTES * PAGE_BYTES - FRAMES_LIMIT;
        (base >= floor && self.memory.grow_stack(Address(base)).is_ok()).then_some(Address(base))
    }
}

pub(super) fn mappings(tid: Pid) -> Result<Vec<Mapping>, PtraceError> {
    maps::current(tid, &[]).map_err(|_| PtraceError::refusal(tid))
}

fn check_status(tid: Pid, known_filters: u64) -> Result<(), Hazard> {
    let status = TaskStatus::of(tid).ok_or(PtraceError::Gone(tid))?;
    if status.number("Seccomp_filters").max(status.number("Seccomp").min(1)) > known_filters {
        Err(Hazard::Seccomp)
    } else if status.text(abi::SHADOW_STACK.0).contains(abi::SHADOW_STACK.1) {
        Err(Hazard::Guarded)
    } else {
        Ok(())
    }
}

/// Generated code may be rewritten at any moment; a file's is not. Read-only code without a file
/// is a last resort, for a job that was restarted after its libraries had gone.
fn is_fixed_code(mapping: &Mapping) -> bool {
    let region = &mapping.region;
    region.executable && !region.writable && !region.shared && region.kind != RegionKind::Vdso
}

fn search(memory: &RemoteMemory, mapping: &Mapping, patterns: &[&[u8]]) -> Option<Address> {
    let span = mapping.span();
    (span.start.0..span.end.0).step_by(SEARCH_BYTES as usize).map(Address).find_map(|start| {
        // Pieces overlap, so that a match may straddle two.
        let code =
            memory.read_vec(start, (span.end - start).min(SEARCH_BYTES + 16) as usize).ok()?;
        patterns.iter().find_map(|pattern| memmem::find(&code, pattern)).map(|at| start + at as u64)
    })
}
