//! What this CPU offers: instruction sets beyond the x86-64 baseline, and its last cache.

use std::arch::x86_64::{__cpuid, __cpuid_count, _rdtsc};

use iced_x86::{CpuidFeature as F, Instruction, Mnemonic};

use super::xsave;

/// An instruction set that some x86-64 CPUs lack.
#[derive(Debug, PartialEq, Eq)]
pub struct Feature {
    /// As `/proc/cpuinfo` spells it.
    pub name: &'static str,
    decoded: F,
    place: Place,
    bit: u32,
    /// The XSAVE component that the kernel must have enabled too.
    component: Option<u8>,
}

/// A CPUID leaf, subleaf and register (eax, ebx, ecx, edx).
type Place = (u32, u32, usize);
const BASIC: Place = (1, 0, 2);
const EXTENDED: Place = (0x8000_0001, 0, 2);
const SEVEN_B: Place = (7, 0, 1);
const SEVEN_C: Place = (7, 0, 2);
const SEVEN_D: Place = (7, 0, 3);
const SEVEN_ONE: Place = (7, 1, 0);
const YMM: Option<u8> = Some(2);
const ZMM: Option<u8> = Some(6);
const TILES: Option<u8> = Some(18);

const fn feature(
    name: &'static str,
    decoded: F,
    place: Place,
    bit: u32,
    component: Option<u8>,
) -> Feature {
    Feature { name, decoded, place, bit, component }
}

pub static FEATURES: &[Feature] = &[
    feature("sse3", F::SSE3, BASIC, 0, None),
    feature("pclmulqdq", F::PCLMULQDQ, BASIC, 1, None),
    feature("ssse3", F::SSSE3, BASIC, 9, None),
    feature("fma", F::FMA, BASIC, 12, YMM),
    feature("cx16", F::CMPXCHG16B, BASIC, 13, None),
    feature("sse4_1", F::SSE4_1, BASIC, 19, None),
    feature("sse4_2", F::SSE4_2, BASIC, 20, None),
    feature("movbe", F::MOVBE, BASIC, 22, None),
    feature("popcnt", F::POPCNT, BASIC, 23, None),
    feature("aes", F::AES, BASIC, 25, None),
    feature("xsave", F::XSAVE, BASIC, 27, None),
    feature("avx", F::AVX, BASIC, 28, YMM),
    feature("f16c", F::F16C, BASIC, 29, YMM),
    feature("rdrand", F::RDRAND, BASIC, 30, None),
    feature("abm", F::LZCNT, EXTENDED, 5, None),
    feature("sse4a", F::SSE4A, EXTENDED, 6, None),
    feature("xop", F::XOP, EXTENDED, 11, YMM),
    feature("fma4", F::FMA4, EXTENDED, 16, YMM),
    feature("bmi1", F::BMI1, SEVEN_B, 3, None),
    feature("avx2", F::AVX2, SEVEN_B, 5, YMM),
    feature("bmi2", F::BMI2, SEVEN_B, 8, None),
    feature("rtm", F::RTM, SEVEN_B, 11, None),
    feature("avx512f", F::AVX512F, SEVEN_B, 16, ZMM),
    feature("avx512dq", F::AVX512DQ, SEVEN_B, 17, ZMM),
    feature("rdseed", F::RDSEED, SEVEN_B, 18, None),
    feature("adx", F::ADX, SEVEN_B, 19, None),
    feature("avx512ifma", F::AVX512_IFMA, SEVEN_B, 21, ZMM),
    feature("clflushopt", F::CLFLUSHOPT, SEVEN_B, 23, None),
    feature("avx512cd", F::AVX512CD, SEVEN_B, 28, ZMM),
    feature("sha_ni", F::SHA, SEVEN_B, 29, None),
    feature("avx512bw", F::AVX512BW, SEVEN_B, 30, ZMM),
    feature("avx512vl", F::AVX512VL, SEVEN_B, 31, ZMM),
    feature("avx512vbmi", F::AVX512_VBMI, SEVEN_C, 1, ZMM),
    feature("ospke", F::PKU, SEVEN_C, 4, None),
    feature("avx512_vbmi2", F::AVX512_VBMI2, SEVEN_C, 6, ZMM),
    feature("gfni", F::GFNI, SEVEN_C, 8, None),
    feature("vaes", F::VAES, SEVEN_C, 9, YMM),
    feature("vpclmulqdq", F::VPCLMULQDQ, SEVEN_C, 10, YMM),
    feature("avx512_vnni", F::AVX512_VNNI, SEVEN_C, 11, ZMM),
    feature("avx512_bitalg", F::AVX512_BITALG, SEVEN_C, 12, ZMM),
    feature("avx512_vpopcntdq", F::AVX512_VPOPCNTDQ, SEVEN_C, 14, ZMM),
    feature("rdpid", F::RDPID, SEVEN_C, 22, None),
    feature("amx_bf16", F::AMX_BF16, SEVEN_D, 22, TILES),
    feature("avx512_fp16", F::AVX512_FP16, SEVEN_D, 23, ZMM),
    feature("amx_tile", F::AMX_TILE, SEVEN_D, 24, TILES),
    feature("amx_int8", F::AMX_INT8, SEVEN_D, 25, TILES),
    feature("avx_vnni", F::AVX_VNNI, SEVEN_ONE, 4, YMM),
    feature("avx512_bf16", F::AVX512_BF16, SEVEN_ONE, 5, ZMM),
];

/// A CPUID leaf, or zeros if this CPU has none of that number.
fn leaf(number: u32, subleaf: u32) -> [u32; 4] {
    if __cpuid(number & 0x8000_0000).eax < number {
        return [0; 4];
    }
    let leaf = __cpuid_count(number, subleaf);
    [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]
}

/// The features that `instruction` needs, as a bit for each index into [`FEATURES`].
pub fn needs(instruction: &Instruction) -> u64 {
    // Compilers put `tzcnt` in baseline code, because older CPUs run it as `bsf`.
    if instruction.mnemonic() == Mnemonic::Tzcnt {
        return 0;
    }
    let index = |&decoded: &F| {
        // Either of two features allows `xtest`, and programs run it for RTM.
        let decoded = if decoded == F::HLE_or_RTM { F::RTM } else { decoded };
        FEATURES.iter().position(|feature| feature.decoded == decoded)
    };
    instruction.cpuid_features().iter().filter_map(index).fold(0, |set, index| set | 1 << index)
}

pub fn names(set: u64) -> Vec<String> {
    (0..)
        .zip(FEATURES)
        .filter(|(index, _)| set >> index & 1 == 1)
        .map(|(_, feature)| feature.name.into())
        .collect()
}

/// The bits of a set of features in one register of a CPUID leaf.
pub(crate) fn cpuid_bits(set: u64, leaf: u32, register: usize) -> u32 {
    let own = (0..)
        .zip(FEATURES)
        .filter(|(index, f)| set >> index & 1 == 1 && f.place == (leaf, 0, register));
    own.fold(0, |bits, (_, feature)| bits | 1 << feature.bit)
}

/// Whether this machine runs the feature of that name. One that this version does not know counts as missing.
pub fn has(name: &str) -> bool {
    FEATURES.iter().find(|feature| feature.name == name).is_some_and(|feature| {
        let (number, subleaf, register) = feature.place;
        leaf(number, subleaf)[register] >> feature.bit & 1 == 1
            && feature.component.is_none_or(|component| xsave::layout().contains_key(&component))
    })
}

/// The size of the largest cache, or 0 if the CPU does not say.
pub fn last_cache_bytes() -> u64 {
    const INTEL_AND_AMD_LEAVES: [u32; 2] = [4, 0x8000_001d];
    let size = |[_, shape, sets, _]: [u32; 4]| {
        [shape >> 22, shape >> 12 & 0x3ff, shape & 0xfff, sets]
            .map(|field| u64::from(field) + 1)
            .iter()
            .product()
    };
    let caches = |number| {
        (0..8).map(move |index| leaf(number, index)).take_while(|[kind, ..]| kind & 0x1f != 0)
    };
    INTEL_AND_AMD_LEAVES.into_iter().flat_map(caches).map(size).max().unwrap_or(0)
}

pub fn time_stamp() -> u64 {
    // SAFETY: every x86-64 CPU has the counter.
    unsafe { _rdtsc() }
}

/// The features by which libraries choose their routines, each with whether this CPU has it.
pub(crate) fn dispatched() -> Vec<(&'static str, bool)> {
    macro_rules! detected {
    ($($name:tt)*) => { vec![$(($name, is_x86_feature_detected!($name))),*] };
}

    detected!("ssse3" "sse4.1" "sse4.2" "popcnt" "aes" "pclmulqdq" "xsave" "xsavec" "avx"
        "f16c" "rdrand" "fma" "avx2" "bmi1" "bmi2" "lzcnt" "movbe" "adx" "sha" "gfni" "vaes" "vpclmulqdq"
        "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vbmi" "avx512vbmi2" "avx512vnni"
        "avx512ifma" "avx512bf16" "avx512fp16")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::Address;
    use crate::arch::decode;

    #[test]
    fn names_what_an_instruction_needs() {
        let needed =
            |code: &[u8]| names(needs(&decode::instructions(Address(0), code).next().unwrap()));
        assert_eq!(needed(&[0xc5, 0xfd, 0xfe, 0xc0]), ["avx2"]);
        assert_eq!(needed(&[0x0f, 0x01, 0xd6]), ["rtm"]);
        assert!(needed(&[0x66, 0x0f, 0xfe, 0xc0]).is_empty());
        assert!(needed(&[0xf3, 0x0f, 0xbc, 0xc0]).is_empty());
    }

    #[test]
    fn agrees_with_the_standard_library() {
        assert_eq!(has("avx2"), is_x86_feature_detected!("avx2"));
        assert_eq!(has("avx512bw"), is_x86_feature_detected!("avx512bw"));
        assert_eq!(has("sse4_2"), is_x86_feature_detected!("sse4.2"));
        assert!(!has("unheard_of"));
    }
}
