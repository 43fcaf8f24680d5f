//! The hash by which a replay's memory and output are compared with the recording's. It is part of the file format.

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Mixes one word into `state`.
#[inline(always)]
pub fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(23) ^ word).wrapping_mul(MULTIPLIER)
}

/// Mixes `bytes` into `state`: little-endian words, then the odd bytes one by one, then the length.
#[inline(always)]
pub fn fold(state: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let state = words.iter().fold(state, |state, word| mix(state, u64::from_le_bytes(*word)));
    let state = rest.iter().fold(state, |state, &byte| mix(state, byte.into()));
    mix(state, bytes.len() as u64)
}
