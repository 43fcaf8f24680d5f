//! The kernel's signal frame, through which the replayed code's registers are read and set.

use crate::kernel::exit;
use crate::link::Link;
use crate::protocol::REGISTERS;

/// Where `sigcontext` keeps each of the protocol's registers.
const SLOTS: [usize; REGISTERS] = [13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7, 16, 17];
const ERROR_CODE_SLOT: usize = 19;

const FXSAVE_BYTES: usize = 512;
const HEADER_BYTES: usize = 64;
/// The kernel describes the area in these bytes of its legacy part: a magic number, and at 16 the size.
const DESCRIPTION: usize = 464;
const XSAVE_MAGIC: u32 = 0x4650_5853;
const EOVERFLOW: u64 = 75;

#[repr(C)]
pub struct SignalInfo {
    _number_and_errno: [i32; 2],
    pub code: i32,
    pub address: u64,
}

/// The start of a `ucontext_t`.
#[repr(C)]
pub struct Frame {
    _flags_link_and_stack: [u64; 5],
    slots: [u64; 23],
    vector: *mut u8,
}

impl Frame {
    pub fn registers(&self) -> [u64; REGISTERS] {
        SLOTS.map(|slot| self.slots[slot])
    }

    pub fn set_registers(&mut self, registers: [u64; REGISTERS]) {
        for (slot, value) in SLOTS.into_iter().zip(registers) {
            self.slots[slot] = value;
        }
    }

    pub fn error_code(&self) -> u64 {
        self.slots[ERROR_CODE_SLOT]
    }

    fn vector_area(&mut self) -> &mut [u8] {
        // SAFETY: the kernel wrote an aligned FXSAVE area there, and says in it how far an XSAVE area extends it.
        unsafe {
            let description = self.vector.add(DESCRIPTION).cast::<u32>();
            let size = if *description == XSAVE_MAGIC {
                *description.add(4) as usize
            } else {
                FXSAVE_BYTES
            };
            core::slice::from_raw_parts_mut(self.vector, size)
        }
    }

    pub fn send_vector(&mut self, link: &mut Link) {
        let area = self.vector_area();
        link.send_words(&[area.len() as u64]);
        link.send(area);
    }

    /// Replaces all but the kernel's description. A CPU without XSAVE has no room for the header, and needs none.
    pub fn receive_vector(&mut self, link: &mut Link, length: usize) {
        let area = self.vector_area();
        link.receive(&mut area[..DESCRIPTION]);
        link.receive(&mut [0; FXSAVE_BYTES - DESCRIPTION]);
        match area.get_mut(FXSAVE_BYTES..length) {
            Some(extended) => link.receive(extended),
            None if length == FXSAVE_BYTES + HEADER_BYTES => link.receive(&mut [0; HEADER_BYTES]),
            None => exit(EOVERFLOW),
        }
    }
}
