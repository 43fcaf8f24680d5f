//! The hash by which a replay's memory and output are compared with the recording's. It is part of the file format.

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Mixes one word into `state`.
#[inline(always)]
pub fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(23) ^ word).wrapping_mul(MULTIPLIER)
}

/// What verifies a page after a replay. Four independent lanes keep the multiplier busy.
#[inline(always)]
pub fn page(bytes: &[u8; 4096]) -> u64 {
    let rows = bytes.as_chunks::<8>().0.as_chunks::<4>().0;
    let lanes = rows.iter().fold([0; 4], |lanes, row| {
        core::array::from_fn(|lane| mix(lanes[lane], u64::from_le_bytes(row[lane])))
    });
    lanes.into_iter().fold(0, mix)
}

/// Mixes `bytes` into `state`: little-endian words, then the odd bytes one by one, then the length.
#[inline(always)]
pub fn fold(state: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let state = words.iter().fold(state, |state, word| mix(state, u64::from_le_bytes(*word)));
    let state = rest.iter().fold(state, |state, &byte| mix(state, byte.into()));
    mix(state, bytes.len() as u64)
}
