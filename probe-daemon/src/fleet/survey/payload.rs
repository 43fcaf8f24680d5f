//! What a survey sends: the probes, and this very program to run them.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use object::read::elf::{ElfFile64, ProgramHeader};
use tokio::sync::OnceCell;

use super::Error;
use super::protocol::{Fault, quote};
use crate::image;
use crate::model::Manifest;

/// This program's file, even if an upgrade has replaced it since it started.
const OWN_EXECUTABLE: &str = "/proc/self/exe";

/// A file in a node's cache.
pub struct Blob {
    pub name: String,
    pub bytes: Vec<u8>,
}

pub fn digest_of(bytes: &[u8]) -> String {
    // Reading from memory cannot fail.
    crate::fleet::digest(bytes).unwrap_or_default()
}

pub struct ProbeFile {
    pub path: PathBuf,
    pub label: String,
    pub digest: String,
    pub manifest: Manifest,
    pub(super) blob: Blob,
}

impl ProbeFile {
    /// Reads and checks a probe. Its label is its file's name, unless one is given.
    pub fn read(path: &Path, label: Option<&str>) -> Result<Self, Error> {
        let (manifest, bytes) =
            load(path).map_err(|cause| Error::Probe { path: path.into(), cause })?;
        let digest = digest_of(&bytes);
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self {
            path: path.into(),
            label: label.unwrap_or(&stem).into(),
            blob: Blob { name: format!("probe-{digest}"), bytes },
            digest,
            manifest,
        })
    }

    /// How many cores the program kept busy at its most parallel.
    pub(super) fn threads(&self) -> u32 {
        self.manifest.concurrency.iter().map(|level| level.threads).fold(1.0, f64::max).round()
            as u32
    }
}

/// The manifest comes first, so that a large file of another kind is refused before it is read.
fn load(path: &Path) -> Result<(Manifest, Vec<u8>), image::Error> {
    let mut file = std::fs::File::open(path)?;
    let manifest = image::Reader::open(&file)?.manifest().clone();
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok((manifest, bytes))
}

/// This program, with its loader and libraries if it has any, so that it needs nothing of a node's.
pub struct Runner {
    pub name: String,
    /// Each file's name and length. The program comes last: once a node has it, it has the rest.
    members: Vec<(String, usize)>,
    /// The files, end to end.
    contents: Arc<Vec<u8>>,
    packed: OnceCell<Blob>,
}

impl Runner {
    pub fn of_this_program() -> io::Result<Self> {
        let program = std::fs::read(OWN_EXECUTABLE)?;
        let mut members = Vec::new();
        let mut contents = Vec::new();
        for (name, path) in dependencies(&program)? {
            let length = io::copy(&mut std::fs::File::open(path)?, &mut contents)?;
            members.push((name, length as usize));
        }
        members.push(("probe".into(), program.len()));
        contents.extend(program);
        let name = format!("runner-{}", digest_of(&contents));
        Ok(Self { name, members, contents: Arc::new(contents), packed: OnceCell::new() })
    }

    /// Compressed when a node first lacks it, with gzip because every node can undo that.
    pub async fn packed(&self) -> Result<&Blob, Fault> {
        let contents = Arc::clone(&self.contents);
        let pack = move || {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            encoder.write_all(&contents)?;
            encoder.finish()
        };
        let blob = async || {
            let bytes = tokio::task::spawn_blocking(pack).await??;
            io::Result::Ok(Blob { name: self.name.clone(), bytes })
        };
        let packed = self.packed.get_or_try_init(blob).await;
        packed.map_err(|error| Fault::Failed(format!("cannot compress the runner: {error}")))
    }

    /// Where a cache has it unpacked.
    pub fn folder(&self) -> String {
        format!("{}.d", self.name)
    }

    pub fn ready_request(&self) -> String {
        format!("ready {}", self.name)
    }

    pub fn unpack_request(&self) -> String {
        let member = |(name, length): &(String, usize)| format!(" {}:{length}", quote(name));
        format!("unpack {}{}", self.name, self.members.iter().map(member).collect::<String>())
    }
}

/// The loader and the libraries of a dynamically linked program, by the names that it asks for.
fn dependencies(program: &[u8]) -> io::Result<Vec<(String, PathBuf)>> {
    let elf = <ElfFile64>::parse(program).map_err(io::Error::other)?;
    let mut headers = elf.elf_program_headers().iter();
    let Some(loader) = headers.find_map(|h| h.interpreter(elf.endian(), program).ok()?) else {
        return Ok(Vec::new());
    };
    let loader = PathBuf::from(String::from_utf8_lossy(loader).into_owned());
    let listing = Command::new(&loader)
        .arg("--list")
        .arg(format!("/proc/{}/exe", std::fs::read_link("/proc/self")?.display()))
        .env_remove("LD_PRELOAD")
        .output()?;
    if !listing.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&listing.stderr).trim().to_owned()));
    }
    let library = |line: &str| {
        let (name, place) = line.trim().split_once(" => ")?;
        let (path, _address) = place.rsplit_once(" (")?;
        (!name.contains('/')).then(|| (name.to_owned(), PathBuf::from(path)))
    };
    let listing = String::from_utf8_lossy(&listing.stdout);
    Ok(listing.lines().filter_map(library).chain([("loader".into(), loader)]).collect())
}
