//! Debian's kernel, and an initial file system that mounts the host's.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{shell, workspace};

const METAPACKAGE: &str = "linux-image-amd64";
/// What sharing the host's files and saving a socket pair need, each after those it depends on.
/// A kernel may have some built in.
const MODULES: [&str; 12] = [
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "overlay",
    "unix_diag",
];

pub struct Kernel {
    folder: PathBuf,
}

impl Kernel {
    /// Unpacks `package`, or else the kernel that apt offers, into the cache.
    pub fn fetch(package: Option<&Path>) -> Result<Self> {
        let cache = workspace::cache("probe-vm")?;
        let name = match package.and_then(Path::file_stem) {
            Some(name) => name.display().to_string(),
            None => offered_by_apt()?,
        };
        let folder = cache.join(format!("{name}-with-{}-modules", MODULES.len()));
        if !folder.exists() {
            let (download, unpacked) = (tempfile::tempdir()?, tempfile::tempdir_in(&cache)?);
            let package = match package {
                Some(package) => package.to_owned(),
                None => download_into(download.path(), &name)?,
            };
            unpack(&package, unpacked.path())?;
            fs::rename(unpacked, &folder)?;
        }
        Ok(Self { folder })
    }

    pub fn image(&self) -> Result<PathBuf> {
        self.file("vmlinuz-").context("the kernel's package holds no vmlinuz")
    }

    pub fn write_initramfs(&self, path: &Path) -> Result<()> {
        let root = tempfile::tempdir()?;
        let at = |name: &str| root.path().join(name);
        fs::create_dir(at("bin"))?;
        fs::create_dir(at("modules"))?;
        let busybox = shell::find("busybox").context("install Debian's busybox-static")?;
        fs::copy(busybox, at("bin/busybox"))?;
        fs::write(at("init"), include_str!("init.sh"))?;
        fs::set_permissions(at("init"), fs::Permissions::from_mode(0o755))?;
        let modules = MODULES.iter().filter_map(|name| self.file(&format!("{name}.ko")));
        for (order, module) in modules.enumerate() {
            fs::copy(module, at(&format!("modules/{order:02}.ko")))?;
        }
        let mut pack = Command::new("sh");
        pack.args(["-c", "find . | busybox cpio -o -H newc -R 0:0 2>/dev/null"]);
        shell::run(pack.current_dir(&root).stdout(File::create(path)?))
    }

    fn file(&self, start: &str) -> Option<PathBuf> {
        let mut files = fs::read_dir(&self.folder).ok()?.flatten();
        Some(files.find(|file| file.file_name().to_string_lossy().starts_with(start))?.path())
    }
}

fn offered_by_apt() -> Result<String> {
    let depends = shell::output(Command::new("apt-cache").args(["depends", METAPACKAGE]));
    let name = depends
        .unwrap_or_default()
        .split_whitespace()
        .skip(1)
        .find_map(|word| word.starts_with("linux-image-").then(|| word.to_owned()));
    name.context("apt offers no Debian kernel here: give one's .deb with --kernel-package")
}

fn download_into(folder: &Path, name: &str) -> Result<PathBuf> {
    shell::output(Command::new("apt-get").args(["download", name]).current_dir(folder))?;
    Ok(fs::read_dir(folder)?.next().context("apt downloaded nothing")??.path())
}

/// Keeps only the image and the wanted modules, without their folders.
fn unpack(package: &Path, folder: &Path) -> Result<()> {
    let whole = tempfile::tempdir()?;
    shell::run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(whole.path()))?;
    let mut find = Command::new("find");
    find.arg(whole.path()).args(["-name", "vmlinuz-*"]);
    for module in MODULES {
        find.args(["-o", "-name", &format!("{module}.ko*")]);
    }
    let files = shell::output(&mut find)?;
    ensure!(!files.is_empty(), "{} is not a kernel's package", package.display());
    shell::run(Command::new("cp").args(files.lines()).arg(folder))
}
