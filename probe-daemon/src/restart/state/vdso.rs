//! The vDSO: kernel code in every process, whose addresses the C library has noted.
//!
//! Under the same kernel, the blank's is moved to the old place. Under another, the old code goes there,
//! with each function turned into a jump to the new one.

use std::ops::Range;

use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian, Object, ObjectSymbol};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::maps::{self, Area};
use crate::arch::jumps;
use crate::model::{Address, Span};
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::inside::{Inside, NO_FILE, call};
use crate::restart::rebuild::Blank;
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
}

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
        Ok(Some(Self { parts, start: span.start, code: code.into() }))
    }

    fn shape(&self) -> Vec<(u64, u64)> {
        self.parts.iter().map(|part| (part.start - self.start, part.len())).collect()
    }

    /// Moves a blank's vDSO so that its code is at `start`.
    pub fn move_to(&self, blank: &mut Blank, start: Address) -> Result<()> {
        for part in &self.parts {
            let (bytes, to) = (part.len(), start + (part.start - self.start));
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            call!(blank, SYS_mremap, part.start.0, bytes, bytes, flags, to.0);
        }
        Ok(())
    }

    pub fn restore(&self, blank: &mut Blank) -> Result<()> {
        let new = Self::save(&maps::outline(blank.tid())?, blank.memory())?;
        if let Some(new) = &new
            && (&new.code, new.shape()) == (&self.code, self.shape())
            && !fault::without("same-vdso")
        {
            return new.move_to(blank, self.start);
        }
        // Clock pages of zeros send old code that is already under way to the system call.
        for part in &self.parts {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            call!(
                blank,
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
        blank.poke(self.start, &self.redirected(new.as_ref()).ok_or_else(unreadable)?)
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
