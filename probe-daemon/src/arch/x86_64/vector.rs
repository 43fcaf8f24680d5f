//! Runs plain loops with the CPU's wide vector instructions, in a binary that does not require them.

/// Runs `work` compiled for AVX2 where the CPU has it. Only code that is inlined into `work` gains.
///
/// Fused multiply-add stays off, so every CPU computes the same bits.
#[inline]
pub fn with_wide_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx2")]
    fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has just reported the one feature that the function is compiled for.
        unsafe { with_avx2(work) }
    } else {
        work()
    }
}
