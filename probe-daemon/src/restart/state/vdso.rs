//! The vDSO: kernel code in every process, whose addresses the C library has noted.
//!
//! Under the same kernel, the task's is moved to the old place. Under another, the old code goes there,
//! with each function turned into a jump to the new one.

use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSymbol};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::maps::{self, Area};
use crate::arch::cpu_time_shim::DISPLACED_BYTES;
use crate::arch::jumps;
use crate::model::{Address, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::remote::{EmptyTask, NO_FILE, Remote, call};
use crate::sys::fault;
use crate::sys::ptrace::RemoteMemory;

/// The unused bytes of the ELF header, where a checkpoint may leave its mark.
pub const PADDING: Range<usize> = 9..16;

/// Each function, and the system call that does the same where the new kernel lacks it.
const FUNCTIONS: [(&str, i64); 6] = [
    ("__vdso_clock_gettime", libc::SYS_clock_gettime),
    ("__vdso_clock_getres", libc::SYS_clock_getres),
    ("__vdso_gettimeofday", libc::SYS_gettimeofday),
    ("__vdso_time", libc::SYS_time),
    ("__vdso_getcpu", libc::SYS_getcpu),
    ("__vdso_getrandom", libc::SYS_getrandom),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Vdso {
    /// The code's mapping and those of its clock pages, in address order.
    pub parts: Vec<Span>,
    pub start: Address,
    code: ByteBuf,
    /// Where an earlier restart put the code that keeps the CPU-time clocks going.
    #[serde(default)]
    pub shim: Option<Address>,
}

/// When the clock function is diverted, the unused bytes at the vDSO's end hold a far jump to the shim,
/// the bytes that were displaced, and a mark.
const TRAILER_BYTES: usize = 32;
const TRAILER_MARK: [u8; 8] = *b"PROBECPU";
const SHIM_IN_TRAILER: usize = 2;
const DISPLACED_IN_TRAILER: usize = 16;

fn entry(elf: &ElfFile64<LittleEndian>, name: &str) -> Option<u64> {
    elf.dynamic_symbols().find(|symbol| symbol.name() == Ok(name)).map(|symbol| symbol.address())
}

impl Vdso {
    pub fn save(areas: &[Area], memory: &RemoteMemory) -> Result<Option<Self>> {
        let Some(Area { span, .. }) = areas.iter().find(|area| area.path == "[vdso]") else {
            return Ok(None);
        };
        let mut code = memory.read_vec(span.start, span.len() as usize).doing("read the vDSO")?;
        code[PADDING].fill(0);
        let parts = areas.iter().filter(|area| area.is_vdso_part()).map(|area| area.span).collect();
        let mut vdso = Self { parts, start: span.start, code: code.into(), shim: None };
        vdso.forget_diversion();
        Ok(Some(vdso))
    }

    /// The one that a task has now.
    pub fn of(task: &EmptyTask) -> Result<Option<Self>> {
        Self::save(&maps::outline(task.tid())?, task.memory())
    }

    fn clock_entry(&self) -> Option<usize> {
        entry(&ElfFile64::parse(&self.code[..]).ok()?, FUNCTIONS[0].0).map(|entry| entry as usize)
    }

    /// Where `clock_gettime` is, and its code, if there is room to divert it.
    pub fn clock_function(&self) -> Option<(Address, &[u8])> {
        let entry = self.clock_entry().filter(|_| self.code.ends_with(&[0; 2 * TRAILER_BYTES]))?;
        Some((self.start + entry as u64, self.code.get(entry..)?))
    }

    pub fn divert_clock_function(&self, task: &EmptyTask, shim: Address) -> Result<()> {
        let Some((entry, code)) = self.clock_function() else { return Ok(()) };
        let (mut trailer, place) =
            (jumps::far(shim), self.start + (self.code.len() - TRAILER_BYTES) as u64);
        trailer.resize(DISPLACED_IN_TRAILER, 0);
        trailer.extend(&code[..DISPLACED_BYTES]);
        trailer.resize(TRAILER_BYTES - TRAILER_MARK.len(), 0);
        task.poke(place.0, &[&trailer[..], &TRAILER_MARK].concat())?;
        task.poke(entry.0, &jumps::near(entry, place))
    }

    /// Makes the saved code the kernel's own again.
    fn forget_diversion(&mut self) -> Option<()> {
        let trailer: [u8; TRAILER_BYTES] =
            *self.code.last_chunk().filter(|it| it.ends_with(&TRAILER_MARK))?;
        let entry = self.clock_entry()?;
        self.shim = Some(Address(u64::from_le_bytes(*trailer[SHIM_IN_TRAILER..].first_chunk()?)));
        *self.code.last_chunk_mut()? = [0; TRAILER_BYTES];
        *self.code.get_mut(entry..)?.first_chunk_mut::<DISPLACED_BYTES>()? =
            *trailer[DISPLACED_IN_TRAILER..].first_chunk()?;
        Some(())
    }

    fn shape(&self) -> Vec<(u64, u64)> {
        self.parts.iter().map(|part| (part.start - self.start, part.len())).collect()
    }

    /// Moves a task's vDSO so that its code is at `start`.
    pub fn move_to(&self, task: &mut EmptyTask, start: Address) -> Result<()> {
        for part in &self.parts {
            let (bytes, to) = (part.len(), start + (part.start - self.start));
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            call!(task, SYS_mremap, part.start.0, bytes, bytes, flags, to.0);
        }
        Ok(())
    }

    /// For a process that had unmapped its own.
    pub fn remove(task: &mut EmptyTask) -> Result<()> {
        for part in Self::of(task)?.iter().flat_map(|vdso| &vdso.parts) {
            call!(task, SYS_munmap, part.start.0, part.len());
        }
        Ok(())
    }

    pub fn restore(&self, task: &mut EmptyTask) -> Result<()> {
        let new = Self::of(task)?;
        if let Some(new) = &new
            && (&new.code, new.shape()) == (&self.code, self.shape())
            && !fault::without("same-vdso")
        {
            return new.move_to(task, self.start);
        }
        // Clock pages of zeros send old code that is already under way to the system call.
        for part in &self.parts {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            call!(
                task,
                SYS_mmap,
                part.start.0,
                part.len(),
                libc::PROT_READ | libc::PROT_EXEC,
                flags,
                NO_FILE,
                0
            );
        }
        let unreadable = || JobError::Unfit("the vDSO of its kernel is not understood".into());
        task.poke(self.start.0, &self.redirected(new.as_ref()).ok_or_else(unreadable)?)
    }

    fn redirected(&self, new: Option<&Self>) -> Option<Vec<u8>> {
        let old = ElfFile64::<LittleEndian>::parse(&self.code[..]).ok()?;
        let new = new.and_then(|new| Some((ElfFile64::parse(&new.code[..]).ok()?, new.start)));
        let mut code = self.code.to_vec();
        let mut patch = |at: u64, bytes: &[u8]| {
            code.get_mut(at as usize..)?
                .get_mut(..bytes.len())
                .map(|place| place.copy_from_slice(bytes))
        };
        // A function may be too short for a far jump, so those go where the section headers were.
        let mut free = old.elf_header().e_shoff(LittleEndian);
        for (name, number) in FUNCTIONS {
            let Some(from) = entry(&old, name) else { continue };
            let to = new.as_ref().and_then(|(elf, start)| Some(*start + entry(elf, name)?));
            let stub = to.map_or_else(|| jumps::system_call(number), jumps::far);
            patch(free, &stub)?;
            patch(from, &jumps::near(Address(from), Address(free)))?;
            free += stub.len() as u64;
        }
        Some(code)
    }
}
