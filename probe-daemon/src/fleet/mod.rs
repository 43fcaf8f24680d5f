//! Runs probes on many machines ([`survey`]), remembers the results ([`history`]) and chooses nodes ([`select`]).

pub mod history;
pub mod hosts;
pub mod link;
pub(crate) mod prices;
pub mod ranking;
pub mod select;
mod sheet;
pub mod survey;
pub mod text;

/// Hexadecimal digits kept of a digest: 128 bits.
const DIGEST_DIGITS: usize = 32;

/// Names some bytes by their content. The history knows a probe by it, and so does a node's cache.
pub fn digest(bytes: impl std::io::Read) -> std::io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(bytes)?.finalize().to_hex()[..DIGEST_DIGITS].into())
}
