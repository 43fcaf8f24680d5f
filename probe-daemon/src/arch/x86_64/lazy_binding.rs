//! The room in which glibc's dynamic loader saves vector registers while it binds a function.
//!
//! glibc asks the processor for that size once, at start-up. On a processor with more registers,
//! the same `xsave` would run over the caller's stack.

use memchr::memmem;

use super::xsave;
use crate::address::Address;

/// `and rsp, -64; sub rsp, [rip + …]`
const MAKE_ROOM: &[u8] = b"\x48\x83\xe4\xc0\x48\x2b\x25";
/// `xsave` and `xsavec` to an address near `rsp`, up to the two lengths of its offset.
const SAVES: [&[u8]; 4] =
    [b"\x0f\xae\x64\x24", b"\x0f\xae\xa4\x24", b"\x0f\xc7\x64\x24", b"\x0f\xc7\xa4\x24"];
/// How soon after making room the registers are saved.
const REACH: usize = 256;
/// AMX's tiles, which are saved only for a process that has asked for them.
const TILES: [u8; 2] = [17, 18];
const HEADER_END: usize = 576;
/// More than glibc keeps for the integer registers.
const INTEGER_BYTES: usize = 256;

/// The size of this processor's XSAVE area, without tiles.
pub fn area_bytes() -> u64 {
    let components = xsave::layout().iter().filter(|(number, _)| !TILES.contains(number));
    components.map(|(_, place)| place.end).max().unwrap_or(HEADER_END) as u64
}

/// The room that is enough on this processor.
pub fn room_needed() -> u64 {
    (area_bytes() + INTEGER_BYTES as u64).next_multiple_of(64)
}

/// The variables that hold the room's size, for the loader's `code` at `start`.
/// `None` if it saves the registers, but makes room in another way than glibc has done since 2.26.
pub fn room_variables(code: &[u8], start: Address) -> Option<Vec<Address>> {
    let variable = |at: usize| {
        let (offset, after) = code[at + MAKE_ROOM.len()..].split_first_chunk()?;
        let saves = |save: &&[u8]| memmem::find(&after[..after.len().min(REACH)], save).is_some();
        let next = start + (code.len() - after.len()) as u64;
        SAVES.iter().any(saves).then(|| next + i32::from_le_bytes(*offset) as u64)
    };
    let variables: Vec<_> = memmem::find_iter(code, MAKE_ROOM).filter_map(variable).collect();
    let saves = SAVES.iter().any(|save| memmem::find(code, save).is_some());
    (!saves || !variables.is_empty()).then_some(variables)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loader_that_saves_registers_in_an_unknown_room_is_told_from_one_that_saves_none() {
        let found = |parts: &[&[u8]]| room_variables(&parts.concat(), Address(100));
        assert_eq!(found(&[MAKE_ROOM, &[9, 0, 0, 0], SAVES[2]]), Some(vec![Address(120)]));
        assert_eq!((found(&[SAVES[2]]), found(&[b"\xc3"])), (None, Some(Vec::new())));
    }
}
