//! Builds the replay runtime, a static executable without libc, for the library to embed.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

#[allow(dead_code)]
#[path = "../probe-common/src/replay.rs"]
mod protocol;

const RUNTIME: &str = "src/arch/x86_64/runtime";
/// The workspace's, which cargo does not pass to a build script.
const LINTS: [&str; 4] = [
    "-Dunsafe_op_in_unsafe_fn",
    "-Wclippy::undocumented_unsafe_blocks",
    "-Wclippy::unwrap_used",
    "-Wclippy::dbg_macro",
];

/// Under `cargo clippy` this is clippy, which takes its options from the environment.
fn compiler() -> Result<Command, env::VarError> {
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|path| !path.is_empty());
    let mut words: Vec<_> = wrapper.into_iter().chain([env::var("RUSTC")?]).collect();
    let mut command = Command::new(words.remove(0));
    command.args(words).args(LINTS);
    Ok(command)
}

fn main() -> Result<(), Box<dyn Error>> {
    for input in [RUNTIME, "../probe-common/src/replay.rs", "../probe-common/src/hash.rs"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let target = env::var("TARGET")?;
    if !target.starts_with("x86_64") || !target.contains("linux") {
        return Err("Probe runs on x86-64 Linux only".into());
    }
    let status = compiler()?
        .args(["--edition=2024", "--crate-name=replay_runtime", "--target", &target])
        .args([
            "-Copt-level=2",
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Crelocation-model=static",
            "-Ccode-model=large",
        ])
        .args([
            "-Crelro-level=off",
            "-Clink-arg=-nostartfiles",
            "-Clink-arg=-nostdlib",
            "-Clink-arg=-static",
        ])
        .arg(format!(
            "-Clink-arg=-Wl,--defsym=BASE={:#x},-T,{RUNTIME}/link.ld",
            protocol::RESERVED_START
        ))
        .arg(format!("{RUNTIME}/main.rs"))
        .arg("-o")
        .arg(PathBuf::from(env::var("OUT_DIR")?).join("replay-runtime"))
        .status()?;
    if status.success() { Ok(()) } else { Err("the replay runtime did not build".into()) }
}
