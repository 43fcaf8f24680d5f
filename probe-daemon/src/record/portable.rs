//! The environment that steers libraries away from instruction sets that an older target lacks.

use std::ffi::OsString;

/// What glibc may not use when it picks its string and maths routines: all that came after Nehalem.
const GLIBC_MASK: &str = "glibc.cpu.hwcaps=-AVX,-AVX2,-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD,\
                          -FMA,-FMA4,-BMI1,-BMI2,-LZCNT,-MOVBE,-RTM,-AVX_Fast_Unaligned_Load";

/// The variables to set for a launched program. The user's other glibc tunables stay.
pub fn environment() -> Vec<(OsString, OsString)> {
    let mut tunables = std::env::var_os("GLIBC_TUNABLES").unwrap_or_default();
    if !tunables.is_empty() {
        tunables.push(":");
    }
    tunables.push(GLIBC_MASK);
    vec![("GLIBC_TUNABLES".into(), tunables), ("OPENBLAS_CORETYPE".into(), "Nehalem".into())]
}
