//! The processor's features. Libraries choose their routines when they start, and never ask again.

use super::layout::Layout;
use crate::arch::lazy_binding;
use crate::restart::error::{JobError, Result};
use crate::restart::remote::{EmptyTask, Remote};
use crate::sys::fault;

/// What a signal takes on the stack beside the vector registers.
const FRAME_BYTES: u64 = 1024;

macro_rules! detected {
    ($($name:tt)*) => { [$(($name, is_x86_feature_detected!($name))),*] };
}

pub fn save() -> Vec<String> {
    let features = detected!("ssse3" "sse4.1" "sse4.2" "popcnt" "aes" "pclmulqdq" "xsave" "xsavec" "avx"
        "f16c" "rdrand" "fma" "avx2" "bmi1" "bmi2" "lzcnt" "movbe" "adx" "sha" "gfni" "vaes" "vpclmulqdq"
        "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vbmi" "avx512vbmi2" "avx512vnni"
        "avx512ifma" "avx512bf16" "avx512fp16");
    features.into_iter().filter(|(_, present)| *present).map(|(name, _)| name.into()).collect()
}

pub fn check(saved: &[String]) -> Result<()> {
    let here = save();
    let missing: Vec<&str> =
        saved.iter().filter(|name| !here.contains(name)).map(String::as_str).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(JobError::Unfit(format!(
        "this processor lacks {}, which the job may have chosen to use; \
         restart on a node like the first, or try --ignore-cpu",
        missing.join(", ")
    )))
}

/// Whether this processor may have more registers to save than one with these features.
pub fn may_have_more_registers(saved: &[String]) -> bool {
    save().iter().any(|name| !saved.contains(name)) || fault::without("same-registers")
}

/// What a signal takes on the stack here.
pub fn signal_frame_bytes() -> u64 {
    lazy_binding::area_bytes() + FRAME_BYTES
}

/// Has the dynamic loader leave room for all this processor's registers.
pub fn widen_lazy_binding(task: &EmptyTask, layout: &Layout) -> Result<()> {
    let Some(span) = layout.loader_code() else { return Ok(()) };
    // The code may end in pages past the end of its file.
    let mut code = vec![0; span.len() as usize];
    task.memory().read_shared_runs(&[span], &mut code);
    for variable in lazy_binding::room_variables(&code, span.start) {
        if task.read::<u64>(variable.0, 1)?[0] < lazy_binding::room_needed() {
            task.poke(variable.0, &[lazy_binding::room_needed()])?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_feature_is_named() {
        let mut features = save();
        assert!(check(&features).is_ok());
        features.push("avx1024".into());
        assert!(check(&features).unwrap_err().to_string().contains("lacks avx1024, which"));
    }
}
