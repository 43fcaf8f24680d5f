//! `cargo xtask dist`: static binaries, packed with their manual as a tarball and a Debian package, and in a Python wheel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};

use crate::{shell, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BINARIES: [&str; 4] = ["probe", "cr_run", "cr_checkpoint", "cr_restart"];
const MOST_BYTES: u64 = 20_000_000;
/// A binary holds this name if it asks the C library for a user, a group or a host.
const NSS_SETTINGS: &[u8] = b"/etc/nsswitch.conf";
/// Where the systemd unit looks for the daemon's settings.
const SETTINGS: &str = "etc/probe/daemon.toml";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/probe"),
    ("zsh", "share/zsh/vendor-completions/_probe"),
    ("fish", "share/fish/vendor_completions.d/probe.fish"),
];
/// Files of the checkout, by pattern, and the folders that they go to.
const COPIES: [(&str, &str); 4] = [
    ("packaging/*.service", "lib/systemd/system"),
    ("packaging/*.toml", "share/doc/probe"),
    ("README.md", "share/doc/probe"),
    ("docs/*", "share/doc/probe/docs"),
];

/// Build static binaries, a tarball, a Debian package and a Python wheel, in target/dist
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask dist && target/dist/bin/probe doctor")]
pub struct Options {
    /// Pack unoptimised binaries, which is quick after the tests, to try the packaging itself
    #[arg(long)]
    debug: bool,
}

pub fn run(Options { debug }: Options) -> Result<()> {
    // What is packed must be readable by everyone who installs it.
    umask(Mode::from_bits_truncate(0o022));
    let dist = workspace::target().join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;
    let root = tempfile::tempdir_in(&dist)?;
    let prefix = root.path().join("usr");
    stage(&prefix, debug)?;

    let mut products = vec![tarball(root.path(), &dist)?];
    match shell::find("dpkg-deb") {
        Some(_) => products.push(debian_package(root.path())?),
        None => eprintln!("There is no .deb, since dpkg-deb is not installed."),
    }
    match wheel(&prefix, &dist) {
        Ok(wheel) => products.push(wheel),
        Err(why) => eprintln!("There is no Python wheel, which needs python3 with pip: {why:#}"),
    }
    fs::rename(prefix.join("bin"), dist.join("bin"))?;
    let probe = dist.join("bin/probe");
    for product in products.iter().chain([&probe]) {
        println!("{:5.1} MB  {}", product.metadata()?.len() as f64 / 1e6, product.display());
    }
    ensure!(debug || probe.metadata()?.len() <= MOST_BYTES, "probe is over its {MOST_BYTES} bytes");
    Ok(())
}

/// The Python package, with the binaries under `prefix`.
fn wheel(prefix: &Path, dist: &Path) -> Result<PathBuf> {
    let source = tempfile::tempdir_in(dist)?;
    let parts = [workspace::root().join("packaging/python/."), prefix.join("bin")];
    shell::run(Command::new("cp").arg("--recursive").args(parts).arg(source.path()))?;
    fs::write(source.path().join("VERSION"), VERSION)?;
    let mut pip = Command::new("python3");
    shell::output(
        pip.args(["-m", "pip", "wheel", "--no-deps", "--wheel-dir"]).arg(dist).arg(source.path()),
    )?;
    let mut files = fs::read_dir(dist)?.flatten().map(|entry| entry.path());
    files.find(|file| file.extension().is_some_and(|it| it == "whl")).context("pip wrote none")
}

/// Only the last link is made static, so procedural macros still build.
fn build_static(name: &str, debug: bool) -> Result<PathBuf> {
    let (profile, folder, products) = match debug {
        true => ("--profile=dev", workspace::target(), "debug"),
        // The profile's usual folder is the one that the packages go to.
        false => ("--profile=dist", workspace::target().join("static"), "dist"),
    };
    let mut cargo = workspace::cargo();
    cargo.args(["rustc", profile, "--locked", "--package=probe-daemon", "--bin", name]);
    cargo.arg("--target-dir").arg(&folder);
    shell::run(cargo.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]))?;
    Ok(folder.join(products).join(name))
}

/// Lays the files out as they are installed under a prefix such as `/usr`.
fn stage(prefix: &Path, debug: bool) -> Result<()> {
    for name in BINARIES {
        let binary = read(&build_static(name, debug)?)?;
        // Only link-time optimisation removes the standard library's own, unused lookups.
        ensure!(
            debug || !binary.windows(NSS_SETTINGS.len()).any(|bytes| bytes == NSS_SETTINGS),
            "{name} would load the host's NSS modules, which can crash a static binary; \
             look users up with sys/accounts.rs, and leave host names to ssh"
        );
        install(&binary, &prefix.join("bin").join(name), 0o755)?;
    }
    let probe = || Command::new(prefix.join("bin/probe"));
    for (name, path) in COMPLETIONS {
        let script = shell::output(probe().args(["completions", name]))?;
        install(script.as_bytes(), &prefix.join(path), 0o644)?;
    }
    let pages = prefix.join("share/man/man1");
    shell::run(probe().args(["man-pages", "-o"]).arg(&pages))?;
    shell::run(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(&pages))?;

    let copy = |from: &Path, to: PathBuf| install(&read(from)?, &to, 0o644);
    copy(&workspace::root().join("LICENSE"), prefix.join("share/doc/probe/copyright"))?;
    // It is not loaded, since it widens what users may do, and AppArmor 3 cannot read it.
    let profile = prefix.join("share/apparmor/extra-profiles/probe");
    copy(&workspace::root().join("packaging/apparmor-profile"), profile)?;
    for (pattern, folder) in COPIES {
        let base = workspace::root().join(pattern.rsplit_once('/').map_or("", |(base, _)| base));
        for file in workspace::files(pattern)? {
            copy(&file, prefix.join(folder).join(file.strip_prefix(&base)?))?;
        }
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn install(contents: &[u8], path: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a folder")?)?;
    fs::write(path, contents)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

fn tarball(root: &Path, dist: &Path) -> Result<PathBuf> {
    let name = format!("probe-{VERSION}-x86_64-linux");
    let path = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"]);
    tar.arg(format!("--transform=s/^usr/{name}/")).arg("--file").arg(&path);
    shell::run(tar.arg("usr").current_dir(root))?;
    Ok(path)
}

pub(crate) fn package_path() -> PathBuf {
    workspace::target().join(format!("dist/probe_{VERSION}_amd64.deb"))
}

fn debian_package(root: &Path) -> Result<PathBuf> {
    let settings = read(&workspace::root().join("packaging/daemon.toml"))?;
    install(&settings, &root.join(SETTINGS), 0o644)?;
    install(format!("/{SETTINGS}\n").as_bytes(), &root.join("DEBIAN/conffiles"), 0o644)?;
    let usage = shell::output(Command::new("du").arg("-sk").arg(root))?;
    let control = include_str!("../../packaging/control")
        .replace("@VERSION@", VERSION)
        .replace("@KIB@", usage.split_whitespace().next().unwrap_or("0"));
    install(control.as_bytes(), &root.join("DEBIAN/control"), 0o644)?;
    fs::set_permissions(root, fs::Permissions::from_mode(0o755))?;
    let path = package_path();
    let mut dpkg = Command::new("dpkg-deb");
    shell::output(dpkg.args(["--root-owner-group", "-Zxz", "--build"]).arg(root).arg(&path))?;
    Ok(path)
}
