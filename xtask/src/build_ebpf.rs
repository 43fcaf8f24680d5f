//! `cargo xtask build-ebpf`: rebuilds the eBPF objects that the library embeds.
//!
//! They are committed, so that everyone else needs stable Rust alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{shell, workspace};

/// Each binary of probe-ebpf/, and where its object is committed.
const OBJECTS: [(&str, &str); 2] = [
    ("probe-ebpf", "probe-daemon/src/observe/sampling/count_sample.bpf.o"),
    ("arrivals", "probe-daemon/src/daemon/watch/arrivals.bpf.o"),
];
const TARGET: &str = "bpfel-unknown-none";
/// Another compiler gives other bytes, and this linker needs this compiler's LLVM.
const RUST_VERSION: &str = "1.95.0";
const LINKER: &str = "bpf-linker@0.13.0";
const LINKER_FEATURE: &str = "llvm-22";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Rebuild the embedded eBPF objects from probe-ebpf/
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask build-ebpf --check")]
pub struct Options {
    /// Change nothing, and fail if the committed object is out of date
    #[arg(long)]
    check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let version = shell::output(Command::new("rustc").arg("--version"))?;
    ensure!(
        version.contains(RUST_VERSION),
        "the object is built with Rust {RUST_VERSION}, and this is {}; try `cargo +{RUST_VERSION} xtask build-ebpf`",
        version.trim()
    );
    let sysroot = shell::output(Command::new("rustc").args(["--print", "sysroot"]))?;
    let (sysroot, cache) = (Path::new(sysroot.trim()), workspace::cache("probe-ebpf")?);
    let linked = compile(&library_sources(sysroot, &cache)?, &linker(sysroot, &cache)?)?;
    for (binary, path) in OBJECTS {
        let object = strip(sysroot, &linked.join(binary))?;
        let committed = workspace::root().join(path);
        if options.check {
            let current = fs::read(&committed).is_ok_and(|bytes| bytes == object);
            ensure!(current, "{path} is out of date; run `cargo xtask build-ebpf`");
        } else {
            fs::write(&committed, object).with_context(|| format!("cannot write {path}"))?;
        }
    }
    Ok(())
}

/// `core` is compiled for the target from source: rustup's component, or else conda-forge's copy of it.
fn library_sources(sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let prefix = cache.join("src");
    if let Some(found) = [sysroot, &prefix].iter().map(|p| p.join(LIBRARY)).find(|p| p.exists()) {
        return Ok(found);
    }
    let mut install = Command::new("micromamba");
    install.args(["create", "-y", "-c", "conda-forge", &format!("rust-src={RUST_VERSION}"), "-p"]);
    shell::run(install.arg(&prefix))
        .context("Rust's sources are missing; run `rustup component add rust-src`")?;
    Ok(prefix.join(LIBRARY))
}

/// Installs the linker once, against the LLVM that comes with Rust.
fn linker(sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let linker = cache.join("tools/bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    let llvm = fs::read_dir(sysroot.join("lib"))?
        .flatten()
        .find(|entry| entry.file_name().to_string_lossy().starts_with("libLLVM.so."))
        .context("this Rust has no LLVM library of its own; use rustup's")?;
    let folder = cache.join("llvm/lib");
    fs::create_dir_all(&folder)?;
    for link in [folder.join("libLLVM.so"), folder.join(llvm.file_name())] {
        if !link.is_symlink() {
            std::os::unix::fs::symlink(llvm.path(), link)?;
        }
    }
    let mut install = workspace::cargo();
    install.args(["install", "--debug", "--locked", LINKER, "--no-default-features"]);
    install.args(["--features", LINKER_FEATURE, "--root"]).arg(cache.join("tools"));
    shell::run(install.env("LLVM_PREFIX", cache.join("llvm")))?;
    Ok(linker)
}

fn compile(library: &Path, linker: &Path) -> Result<PathBuf> {
    let output = workspace::target().join("ebpf");
    let flags = [
        "--cfg=bpf_target_arch=\"x86_64\"".into(),
        "-Ctarget-cpu=v3".into(),
        format!("-Clinker={}", linker.display()),
    ];
    let mut build = workspace::cargo();
    build.current_dir(workspace::root().join("probe-ebpf"));
    build.args(["build", "--release", "--locked", "--target", TARGET, "-Zbuild-std=core"]);
    build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")).env("CARGO_TARGET_DIR", &output);
    // The target has no prebuilt `core`, and building it is unstable.
    build.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
    shell::run(&mut build)?;
    Ok(output.join(TARGET).join("release"))
}

/// Drops local symbols, whose names hold hashes of the path of the checkout.
fn strip(sysroot: &Path, linked: &Path) -> Result<Vec<u8>> {
    let stripped = linked.with_extension("o");
    let mut objcopy =
        Command::new(sysroot.join("lib/rustlib/x86_64-unknown-linux-gnu/bin/rust-objcopy"));
    objcopy.env("LD_LIBRARY_PATH", sysroot.join("lib"));
    shell::run(objcopy.arg("--strip-unneeded").arg(linked).arg(&stripped))?;
    Ok(fs::read(stripped)?)
}
