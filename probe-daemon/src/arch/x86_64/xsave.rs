//! Floating-point and vector registers, in a form that does not depend on one CPU's XSAVE layout.

use std::arch::x86_64::__cpuid_count;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The bytes of the FXSAVE area that hold registers; software owns the rest.
pub const LEGACY_BYTES: usize = 416;
const FXSAVE_BYTES: usize = 512;
const HEADER_END: usize = 576;
const MXCSR: Range<usize> = 24..28;
const MXCSR_MASK: Range<usize> = 28..32;
/// x87 and SSE, which live in the legacy area.
const LEGACY_COMPONENTS: u64 = 0b11;
/// Protection-key rights belong to the process that the state is loaded into.
const PKRU: u8 = 9;

/// The x87, SSE and extended state of one thread.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VectorState {
    /// The first [`LEGACY_BYTES`] of the FXSAVE area.
    pub legacy: ByteBuf,
    /// Each XSAVE component from 2 up that is not all zero, by its number.
    pub components: BTreeMap<u8, ByteBuf>,
}

/// Where this CPU keeps each enabled component in a standard-format XSAVE area. Empty without XSAVE.
pub fn layout() -> &'static BTreeMap<u8, Range<usize>> {
    static LAYOUT: OnceLock<BTreeMap<u8, Range<usize>>> = OnceLock::new();
    LAYOUT.get_or_init(|| {
        if !is_x86_feature_detected!("xsave") {
            return BTreeMap::new();
        }
        // SAFETY: the CPU has XSAVE and the kernel has enabled it, so XCR0 is readable.
        let enabled = unsafe { std::arch::x86_64::_xgetbv(0) };
        let place = |component: u8| {
            let leaf = __cpuid_count(0xd, component.into());
            (component, leaf.ebx as usize..(leaf.ebx + leaf.eax) as usize)
        };
        (2..63).filter(|component| enabled >> component & 1 == 1).map(place).collect()
    })
}

impl VectorState {
    /// Reads an FXSAVE or standard-format XSAVE area that this machine's kernel wrote.
    pub fn from_area(area: &[u8]) -> Self {
        let in_use = area
            .get(FXSAVE_BYTES..)
            .and_then(|h| h.first_chunk())
            .map_or(0, |b| u64::from_le_bytes(*b));
        let components = layout()
            .iter()
            .filter(|&(&number, _)| number != PKRU && in_use >> number & 1 == 1)
            .filter_map(|(&number, place)| Some((number, area.get(place.clone())?)))
            .filter(|(_, bytes)| bytes.iter().any(|&byte| byte != 0))
            .map(|(number, bytes)| (number, ByteBuf::from(bytes)))
            .collect();
        Self { legacy: ByteBuf::from(&area[..LEGACY_BYTES.min(area.len())]), components }
    }

    /// With every register zero.
    pub(crate) fn cleared() -> Self {
        Self::from_area(&[0; LEGACY_BYTES])
    }

    /// The components that this CPU has no room for.
    pub fn unsupported(&self) -> Vec<u8> {
        self.components.keys().copied().filter(|number| !layout().contains_key(number)).collect()
    }

    /// Lays the state out for this CPU, as far as its last component, leaving out the [`unsupported`](Self::unsupported) ones.
    pub fn to_area(&self) -> Vec<u8> {
        let mut area = vec![0; HEADER_END];
        let legacy = &self.legacy[..LEGACY_BYTES.min(self.legacy.len())];
        area[..legacy.len()].copy_from_slice(legacy);
        // Bits of MXCSR above 15 exist only on some CPUs, and loading an unknown one faults.
        area[MXCSR.start + 2..MXCSR_MASK.end].fill(0);
        let mut in_use = LEGACY_COMPONENTS;
        for (number, bytes) in &self.components {
            let Some(place) = layout().get(number).filter(|place| place.len() == bytes.len())
            else {
                continue;
            };
            area.resize(area.len().max(place.end), 0);
            area[place.clone()].copy_from_slice(bytes);
            in_use |= 1 << number;
        }
        area[FXSAVE_BYTES..FXSAVE_BYTES + 8].copy_from_slice(&in_use.to_le_bytes());
        area
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_what_this_cpu_has_and_names_the_rest() {
        let mut state =
            VectorState { legacy: ByteBuf::from(vec![0; LEGACY_BYTES]), ..Default::default() };
        state.legacy[160] = 7;
        if let Some(avx) = layout().get(&2) {
            state.components.insert(2, ByteBuf::from(vec![9; avx.len()]));
        }
        let expected = state.clone();
        state.components.insert(62, ByteBuf::from([1]));
        assert_eq!(state.unsupported(), [62]);
        assert_eq!(VectorState::from_area(&state.to_area()), expected);
    }
}
