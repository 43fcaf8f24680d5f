//! The kernel's data behind the vDSO's `getrandom`, which a replay needs in order to draw the same bytes by the same code.
//!
//! The function computes its bytes from a key in the program's own memory, as long as a generation number in the
//! kernel's pages has not changed. Those pages cannot be read from outside, but this process sees the same ones.

use std::sync::LazyLock;

use object::{Object, ObjectSymbol};

use crate::arch::decode::{self, Calls};
use crate::model::{Address, Span};
use crate::sys::vdso::OwnVdso;

/// The generation, and the flag that says that the kernel's generator is ready.
const DATA_BYTES: u64 = 9;

/// The data's address in this process.
static PLACE: LazyLock<Option<(OwnVdso, Address)>> = LazyLock::new(|| {
    let vdso = OwnVdso::find()?;
    let place = find(&vdso)?;
    Some((vdso, place))
});

#[derive(Debug, Clone, Copy)]
pub struct RandomData {
    /// From the start of the vDSO's code; it wraps, since the data lie below.
    pub offset: u64,
    pub bytes: [u8; DATA_BYTES as usize],
}

impl RandomData {
    /// `None` before Linux 6.11.
    pub fn now() -> Option<Self> {
        let (vdso, place) = PLACE.as_ref()?;
        Some(Self { offset: *place - vdso.start(), bytes: vdso.read_data(*place)? })
    }
}

/// The lowest address in the kernel's pages that the function names. Their layout changes from one kernel to the next.
fn find(vdso: &OwnVdso) -> Option<Address> {
    let (code, start) = (vdso.code(), vdso.start());
    let elf = object::File::parse(code).ok()?;
    let entry = elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("__vdso_getrandom"))?;
    let read = |at: Address, _| code.get((at - start) as usize..).unwrap_or_default().to_vec();
    let instructions = decode::reachable(start + entry.address(), Calls::Enter, read);
    let relative = instructions.iter().filter(|instruction| instruction.is_ip_rel_memory_operand());
    let named = relative.map(|instruction| Address(instruction.ip_rel_memory_address()));
    named.filter(|&address| vdso.has_data(Span::at(address, DATA_BYTES))).min()
}
