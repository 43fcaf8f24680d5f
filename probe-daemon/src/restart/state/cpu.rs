//! The processor's features. Libraries choose their routines when they start, and never ask again.

use crate::restart::error::{JobError, Result};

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
