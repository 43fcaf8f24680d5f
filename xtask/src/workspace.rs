//! Where things are: the checkout, its build folder, and the cache that checkouts share.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell;

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Creates and returns the folder `name` in the user's cache, such as `~/.cache/probe-bench`.
pub fn cache(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no cache folder: set HOME or XDG_CACHE_HOME")?
        .join(name);
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    Ok(folder)
}

/// Cargo, started in the checkout.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // `cargo run` describes this package in the environment. Build scripts that watch those
    // variables would make the inner cargo rebuild what an outer one has just built.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}

/// The checkout's files that match a git pattern.
pub fn files(pattern: &str) -> Result<Vec<PathBuf>> {
    let list =
        shell::output(Command::new("git").args(["ls-files", "-z", pattern]).current_dir(root()))?;
    Ok(list.split_terminator('\0').map(|file| root().join(file)).collect())
}

/// Builds `probe` with optimisation, and returns its path.
pub fn release_build() -> Result<PathBuf> {
    shell::run(cargo().args(["build", "--release", "--locked"]))?;
    Ok(target().join("release/probe"))
}
