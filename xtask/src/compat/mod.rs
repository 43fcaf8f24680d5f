//! `cargo xtask compat`: checks that whatever a release offered or stored still works.

mod items;
mod listing;
mod names;
mod private;
mod signatures;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustdoc_types::{Crate, FORMAT_VERSION};

use crate::{shell, vm, workspace};

const LIBRARIES: [&str; 2] = ["probe_common", "probe_daemon"];
const RUSTDOC: &str = "xtask/src/compat/rustdoc-json.sh";
/// An item that is hidden from the documentation still works.
const RUSTDOC_FLAGS: &str =
    "-Zunstable-options --output-format=json --document-hidden-items --cap-lints=allow";

/// Check that the Rust items, flags, JSON keys, routes and stored files of every release still work
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  cargo xtask compat\n  cargo xtask compat --save")]
pub struct Options {
    /// Check only the public Rust items; `cargo test` checks the rest
    #[arg(long, conflicts_with = "save")]
    rust_only: bool,
    /// Save this checkout's listings and fixtures as those of a new release
    #[arg(long)]
    save: bool,
    /// Write the fixtures with this binary [default: a release build of this checkout]
    #[arg(long, value_name = "PATH", requires = "save")]
    probe: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    if options.save {
        return save(&options.probe.map_or_else(workspace::release_build, Ok)?);
    }
    check_rust_items()?;
    if options.rust_only { Ok(()) } else { shell::run(&mut tests("release::")) }
}

fn tests(filter: &str) -> Command {
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--test=e2e", "--", filter]);
    cargo
}

fn check_rust_items() -> Result<()> {
    let mut lost = Vec::new();
    for (name, library) in document_libraries()? {
        for release in listing::releases(workspace::root())? {
            let path = release.join(format!("{name}.txt"));
            let released = fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            lost.extend(items::lost(&released, &library).iter().map(|l| format!("{name}: {l}")));
        }
    }
    ensure!(lost.is_empty(), "released Rust items no longer work:\n{}", lost.join("\n"));
    println!("Every released Rust item still works.");
    Ok(())
}

fn document_libraries() -> Result<Vec<(&'static str, Crate)>> {
    let mut cargo = workspace::cargo();
    // With the whole workspace, the dependencies are the ones that clippy has checked.
    cargo.args(["doc", "--locked", "--workspace", "--lib", "--no-deps"]);
    cargo.env("RUSTDOC", workspace::root().join(RUSTDOC));
    shell::run(cargo.env("RUSTDOCFLAGS", RUSTDOC_FLAGS))?;
    let read = |name| Ok((name, read_json(&workspace::target().join(format!("doc/{name}.json")))?));
    LIBRARIES.into_iter().map(read).collect()
}

fn read_json(path: &Path) -> Result<Crate> {
    let json = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&json).with_context(|| {
        format!(
            "{} is not in version {FORMAT_VERSION} of rustdoc's format; use Rust {}, or update the crate rustdoc-types",
            path.display(),
            env!("CARGO_PKG_RUST_VERSION")
        )
    })
}

fn save(probe: &Path) -> Result<()> {
    let folder = listing::releases_folder(workspace::root()).join(env!("CARGO_PKG_VERSION"));
    ensure!(
        !folder.exists(),
        "{} exists, and a release's files never change; raise the version in Cargo.toml",
        folder.display()
    );
    fs::create_dir_all(workspace::target())?;
    let unfinished = tempfile::tempdir_in(workspace::target())?;
    let saved = unfinished.path().join("saved");
    let script = workspace::root().join("tests/e2e/release/fixtures/make.sh");
    let words = [script, probe.canonicalize()?].map(|path| path.display().to_string());
    let make = format!(
        "bash {} {}/saved",
        shlex::try_join(words.iter().map(String::as_str))?,
        vm::EXCHANGE
    );
    vm::run_on_oldest_cpu(&make, unfinished.path())?;

    for (name, library) in document_libraries()? {
        fs::write(saved.join(format!("{name}.txt")), items::listing(&library).to_string())?;
    }
    shell::run(tests("release::interface::").env("PROBE_TEST_SAVE_RELEASE", &saved))?;
    shell::run(Command::new("mv").arg(&saved).arg(&folder))?;
    println!("Commit {}.", folder.display());
    Ok(())
}
