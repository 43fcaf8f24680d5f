//! The runtimes that choose their code by the CPU, and the documented switch by which each is held to a level.

use std::ffi::OsString;

use super::Level::{self, V2, V3, V4};
use super::cpu;

pub struct Runtime {
    pub name: &'static str,
    /// A part of the path of one of its files.
    files: &'static [&'static str],
    pub generates_code: bool,
    /// The highest level whose vectors it uses in full.
    pub widest: Level,
    switches: &'static [(&'static str, Setting)],
}

/// How a variable's value for x86-64-v2 or -v3 comes from the user's own, which may be empty.
enum Setting {
    /// The values that keep within each level, its best first. The user's stays if it is one of these, or a lower level's.
    Choice([&'static [&'static str]; 2]),
    Merged(fn(Level, &str) -> String),
}
use Setting::{Choice, Merged};

const PLAIN: Runtime =
    Runtime { name: "", files: &[], generates_code: false, widest: V4, switches: &[] };
const ONEDNN: Setting = Choice([&["SSE41"], &["AVX2", "AVX"]]);

/// These two have no file of their own: their code is known by other signs.
pub const GLIBC: &str = "glibc";
pub const GO: &str = "Go";

static RUNTIMES: &[Runtime] = &[
    Runtime { name: GLIBC, widest: V3, switches: &[("GLIBC_TUNABLES", Merged(glibc))], ..PLAIN },
    Runtime { name: GO, widest: V3, switches: &[("GODEBUG", Merged(go))], ..PLAIN },
    Runtime {
        name: "the JVM",
        files: &["/libjvm.so"],
        generates_code: true,
        switches: &[("JAVA_TOOL_OPTIONS", Merged(jvm))],
        ..PLAIN
    },
    Runtime {
        name: "OpenBLAS",
        files: &["openblas"],
        switches: &[(
            "OPENBLAS_CORETYPE",
            Choice([
                &["Nehalem", "Dunnington", "Penryn", "Core2", "Atom", "Prescott"],
                &["Haswell", "Zen", "Sandybridge"],
            ]),
        )],
        ..PLAIN
    },
    Runtime {
        name: "oneDNN",
        files: &["/libdnnl", "/libmkldnn"],
        generates_code: true,
        switches: &[("ONEDNN_MAX_CPU_ISA", ONEDNN), ("DNNL_MAX_CPU_ISA", ONEDNN)],
        ..PLAIN
    },
    Runtime {
        name: "PyTorch",
        files: &["/libtorch_cpu"],
        generates_code: true,
        switches: &[
            ("ATEN_CPU_CAPABILITY", Choice([&["default"], &["avx2"]])),
            ("FBGEMM_ENABLE_INSTRUCTIONS", Choice([&[], &["AVX2"]])),
        ],
        ..PLAIN
    },
    Runtime {
        name: "MKL",
        files: &["/libmkl_"],
        generates_code: true,
        switches: &[("MKL_ENABLE_INSTRUCTIONS", Choice([&["SSE4_2"], &["AVX2", "AVX"]]))],
        ..PLAIN
    },
    Runtime {
        name: "NumPy",
        files: &["/_multiarray_umath."],
        switches: &[(NUMPY_DISABLE, Merged(numpy))],
        ..PLAIN
    },
    Runtime {
        name: "OpenSSL",
        files: &["/libcrypto"],
        switches: &[("OPENSSL_ia32cap", Merged(openssl))],
        ..PLAIN
    },
    Runtime { name: "BLIS", files: &["/libblis", "/blis-"], ..PLAIN },
    Runtime { name: "FFTW", files: &["/libfftw3"], ..PLAIN },
    Runtime { name: "FFmpeg", files: &["/libavcodec", "/libswscale"], ..PLAIN },
    Runtime { name: "x264", files: &["/libx264"], ..PLAIN },
    Runtime { name: "x265", files: &["/libx265"], ..PLAIN },
];

impl Runtime {
    pub fn named(name: &str) -> Option<&'static Self> {
        RUNTIMES.iter().find(|runtime| runtime.name == name)
    }

    /// The first in the table that one of these libraries belongs to.
    pub fn among<'a>(
        paths: impl Iterator<Item = &'a str> + Clone,
    ) -> impl Iterator<Item = &'static Self> {
        RUNTIMES.iter().filter(move |runtime| {
            let mut libraries = paths.clone().filter(|path| path.contains(".so"));
            libraries.any(|path| runtime.files.iter().any(|part| path.contains(part)))
        })
    }

    pub fn has_switch(&self) -> bool {
        !self.switches.is_empty()
    }
}

/// The variables that hold a program to `level`, with what this process's own environment has in them already.
pub fn environment(level: Level) -> Vec<(OsString, OsString)> {
    let own =
        |name: &str| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    settings(level, own).into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// The same for a whole process that may move to another CPU. There glibc's loader goes on saving registers with the
/// instruction that it chose at start-up, and Haswell has no `xsavec`, nor Nehalem `xsave`.
pub fn environment_of_job(level: Level) -> Vec<(OsString, OsString)> {
    let mut variables = environment(level);
    for (_, tunables) in variables.iter_mut().filter(|(name, _)| name == "GLIBC_TUNABLES") {
        // Its last tunable is the list of features.
        tunables.push(if level == V2 { ",-XSAVE" } else { "" });
        tunables.push(",-XSAVEC,-XSAVEC_Usable");
    }
    variables
}

fn settings(level: Level, own: impl Fn(&str) -> String) -> Vec<(&'static str, String)> {
    let switches = RUNTIMES.iter().flat_map(|runtime| runtime.switches).filter(|_| level < V4);
    let changed = switches.filter_map(|(name, setting)| {
        // NumPy refuses to load with both of its lists, so the user's is shortened instead.
        if *name == NUMPY_DISABLE && !own(NUMPY_ENABLE).is_empty() {
            return Some((NUMPY_ENABLE, numpy_enabled(level, &own(NUMPY_ENABLE))));
        }
        let own = own(name);
        let value = match setting {
            Merged(merge) => merge(level, &own),
            Choice(values) => {
                let mut within = values[..=level as usize].iter().copied().flatten();
                let keeps = within.any(|value| value.eq_ignore_ascii_case(&own));
                if keeps { own } else { values[level as usize].first()?.to_string() }
            }
        };
        (!value.is_empty()).then_some((*name, value))
    });
    changed.collect()
}

fn joined<'a>(parts: impl IntoIterator<Item = &'a str>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(separator)
}

/// A later `hwcaps` replaces an earlier one, so the user's is extended.
fn glibc(level: Level, own: &str) -> String {
    const HWCAPS: &str = "glibc.cpu.hwcaps=";
    const ABOVE_V3: &str = "-AVX512F,-AVX512VL,-AVX512BW,-AVX512DQ,-AVX512CD,-RTM,-FMA4";
    const ABOVE_V2: &str = "-AVX,-AVX2,-FMA,-BMI1,-BMI2,-LZCNT,-MOVBE,-AVX_Fast_Unaligned_Load";
    // The names before glibc 2.33. Each version passes over those that it does not know.
    const OLD_ABOVE_V3: &str = "-AVX512F_Usable,-AVX512VL_Usable,-AVX512BW_Usable,-FMA4_Usable";
    const OLD_ABOVE_V2: &str = "-AVX_Usable,-AVX2_Usable,-FMA_Usable";
    let masks = [ABOVE_V3, OLD_ABOVE_V3, ABOVE_V2, OLD_ABOVE_V2];
    let masks = masks.into_iter().take(if level == V2 { 4 } else { 2 });
    let own_mask = own.rsplit(':').find_map(|tunable| tunable.strip_prefix(HWCAPS));
    let hwcaps = HWCAPS.to_owned() + &joined(own_mask.into_iter().chain(masks), ",");
    joined(own.split(':').filter(|tunable| !tunable.starts_with(HWCAPS)).chain([&*hwcaps]), ":")
}

/// Go complains of a name that its version lacks, so all are turned off, and the oldest names on again.
fn go(level: Level, own: &str) -> String {
    const KEPT: [&str; 12] = [
        "sse3",
        "ssse3",
        "sse4_1",
        "sse4_2",
        "popcnt",
        "aes",
        "pclmulqdq",
        "avx",
        "avx2",
        "bmi1",
        "bmi2",
        "fma",
    ];
    let kept = KEPT.into_iter().filter(|name| level.has(name) && cpu::has(name));
    let on = (kept.chain(is_x86_feature_detected!("ermsb").then_some("erms")))
        .map(|name| format!("cpu.{}=", name.replace('_', "")))
        .filter(|option| !own.contains(&format!("{option}off")) && !own.contains("cpu.all=off"));
    let on: Vec<_> = on.map(|option| option + "on").collect();
    joined([own, "cpu.all=off", &on.join(",")], ",")
}

fn jvm(level: Level, own: &str) -> String {
    const V2_ONLY: &str = "-XX:UseAVX=0 -XX:-UseAES -XX:-UseCLMUL -XX:-UseBMI1Instructions -XX:-UseBMI2Instructions \
                           -XX:-UseCountLeadingZerosInstruction";
    let is_lower = own.contains("-XX:UseAVX=0") || own.contains("-XX:UseAVX=1");
    let vectors = if level == V2 {
        V2_ONLY
    } else if is_lower {
        ""
    } else {
        "-XX:UseAVX=2"
    };
    joined([own, vectors, "-XX:-UseSHA"], " ")
}

const NUMPY_DISABLE: &str = "NPY_DISABLE_CPU_FEATURES";
const NUMPY_ENABLE: &str = "NPY_ENABLE_CPU_FEATURES";
/// NumPy's names for the code that needs each feature. Those that start with `X86` came in 2.4.
const NUMPY_TARGETS: [(&str, &str); 7] = [
    ("avx", "AVX F16C"),
    ("avx2", "FMA3 AVX2 X86_V3"),
    ("avx512f", "AVX512F AVX512CD AVX512_SKX X86_V4"),
    ("avx512_vnni", "AVX512_CLX"),
    ("avx512vbmi", "AVX512_CNL"),
    ("avx512_vbmi2", "AVX512_ICL"),
    ("avx512_fp16", "AVX512_SPR"),
];

/// NumPy warns of features that the CPU does not have anyway.
fn numpy(level: Level, own: &str) -> String {
    let above =
        NUMPY_TARGETS.iter().filter(|(feature, _)| !level.has(feature) && cpu::has(feature));
    joined([own].into_iter().chain(above.map(|(_, names)| *names)), " ")
}

fn numpy_enabled(level: Level, own: &str) -> String {
    let above = NUMPY_TARGETS.iter().filter(|(feature, _)| !level.has(feature));
    let is_within =
        |name: &&str| !above.clone().any(|(_, names)| names.split(' ').any(|n| n == *name));
    // An empty list would enable everything.
    joined(own.split([' ', ',', '\t']).filter(is_within), " ") + " "
}

/// Words of CPUID's bits between colons: leaf 1, then leaf 7. One that starts with `~` lists bits to clear.
fn openssl(level: Level, own: &str) -> String {
    let above = |leaf, register| u64::from(cpu::cpuid_bits(level.lacks(u64::MAX), leaf, register));
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).unwrap_or(0),
        None => text.parse().unwrap_or(0),
    };
    let mut words = if own.is_empty() { ":" } else { own }.split(':');
    let masked =
        [above(1, 2) << 32, above(7, 2) << 32 | above(7, 1)].map(|mask| match words.next() {
            // OpenSSL takes a missing word for zero.
            None => "0x0".into(),
            Some(word) if word.is_empty() || word.starts_with('~') => {
                format!("~{:#x}", number(word.trim_start_matches('~')) | mask)
            }
            Some(word) => format!("{:#x}", number(word) & !mask),
        });
    Vec::from_iter(masked.iter().map(String::as_str).chain(words)).join(":")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(level: Level, name: &str, own: &str) -> String {
        let all = settings(level, |asked| if asked == name { own.into() } else { String::new() });
        all.into_iter().find(|setting| setting.0 == name).unwrap().1
    }

    #[test]
    fn a_users_choice_stays_unless_it_is_above_the_level() {
        let chosen = |level, own| set(level, "OPENBLAS_CORETYPE", own);
        let at_v3 = ["", "ZEN", "Core2", "SkylakeX"].map(|own| chosen(V3, own));
        assert_eq!(at_v3, ["Haswell", "ZEN", "Core2", "Haswell"]);
        assert_eq!(chosen(V2, "Zen"), "Nehalem");
        assert!(settings(V4, |_| String::new()).is_empty());
    }

    #[test]
    fn lists_are_added_to() {
        let tunables = set(V3, "GLIBC_TUNABLES", "glibc.cpu.hwcaps=-ERMS:glibc.malloc.check=1");
        assert!(tunables.starts_with("glibc.malloc.check=1:glibc.cpu.hwcaps=-ERMS,-AVX512F,"));
        assert!(!tunables.contains("-AVX2") && set(V2, "GLIBC_TUNABLES", "").contains("-AVX2,"));
        assert_eq!(set(V3, "JAVA_TOOL_OPTIONS", "-Xmx1g"), "-Xmx1g -XX:UseAVX=2 -XX:-UseSHA");
        assert_eq!(set(V3, "JAVA_TOOL_OPTIONS", "-XX:UseAVX=1"), "-XX:UseAVX=1 -XX:-UseSHA");
        let debug = set(V2, "GODEBUG", "gctrace=1,cpu.popcnt=off");
        assert!(debug.starts_with("gctrace=1,cpu.popcnt=off,cpu.all=off,cpu.sse3=on"), "{debug}");
        assert!(!debug.contains("popcnt=on") && !debug.contains("avx"), "{debug}");
    }

    #[test]
    fn numpy_never_gets_both_of_its_lists() {
        let own =
            |name: &str| if name == NUMPY_ENABLE { "SSE42,AVX2".into() } else { String::new() };
        let lists: Vec<_> =
            settings(V2, own).into_iter().filter(|s| s.0.starts_with("NPY")).collect();
        assert_eq!(lists, [(NUMPY_ENABLE, "SSE42 ".into())]);
    }

    #[test]
    fn openssls_bits_are_those_of_its_manual() {
        let words = |level, own| -> Vec<u64> {
            let value = set(level, "OPENSSL_ia32cap", own).replace('~', "");
            value.split(':').map(|word| u64::from_str_radix(&word[2..], 16).unwrap()).collect()
        };
        let (aes, avx, avx2, avx512f, sha, vaes) =
            (1 << 57, 1 << 60, 1 << 5, 1 << 16, 1 << 29, 1 << 41);
        let (v2, v3) = (words(V2, ""), words(V3, "~0x10:~0x1"));
        assert_eq!([v2[0] & (aes | avx), v2[1] & avx2], [aes | avx, avx2]);
        assert_eq!(
            [v3[0], v3[1] & (avx2 | avx512f | sha | vaes | 1)],
            [0x10, avx512f | sha | vaes | 1]
        );
        assert_eq!(set(V2, "OPENSSL_ia32cap", "0x1000000000000010"), "0x10:0x0");
    }
}
