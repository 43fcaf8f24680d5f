//! `probe extract`.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::input::{cannot_read, open_probe};
use crate::events::Subscriber;
use crate::files::PendingFile;
use crate::image::core_file;
use crate::model::{Address, Process, RegionKind};

/// Write the start of one window as an ELF core file, for gdb
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  probe extract xz.probe --window 0 -o xz.core && gdb /usr/bin/xz xz.core"
)]
pub struct Args {
    /// The probe, or - for stdin
    #[arg(value_name = "FILE")]
    probe: PathBuf,
    /// The window's number, from 0, as `probe inspect` lists it
    #[arg(long, value_name = "N")]
    window: usize,
    /// Where to write the core file
    #[arg(short, long, value_name = "CORE")]
    output: PathBuf,
}

impl Args {
    pub fn run(self, events: &dyn Subscriber) -> anyhow::Result<()> {
        let mut reader = open_probe(&self.probe)?;
        let (wanted, count) = (self.window, reader.manifest().windows.len());
        ensure!(
            wanted < count,
            "there is no window {wanted}: the probe has {count}, numbered from 0"
        );
        let same = self
            .probe
            .canonicalize()
            .is_ok_and(|p| self.output.canonicalize().is_ok_and(|o| o == p));
        ensure!(!same, "the core file would replace the probe; choose another path");
        let out = PendingFile::create(&self.output)?;
        let window = loop {
            match reader.next_window().with_context(|| cannot_read(&self.probe))? {
                Some((index, window)) if index == wanted => break window,
                Some(_) => {}
                None => bail!("the file ends early, before window {wanted}; copy it again"),
            }
        };
        let command = &reader.manifest().command;
        core_file::write(&window, command, entry_point(&window.script.process), out.file())
            .with_context(|| format!("cannot write {}", self.output.display()))?;
        out.commit()?;
        events.notice(format!("wrote window {wanted} to {}", self.output.display()));
        Ok(())
    }
}

/// The entry point of a position-independent program whose file is on this machine too. Its mapping lies below the libraries'.
fn entry_point(process: &Process) -> Option<Address> {
    const TYPE_AT: usize = 16;
    const ET_DYN: u8 = 3;
    let (start, path) = process.regions.iter().find_map(|region| match &region.kind {
        RegionKind::File { path, offset: 0 } => Some((region.span.start, Path::new(path))),
        _ => None,
    })?;
    let mut header = [0; 32];
    path.is_file().then(|| File::open(path)?.read_exact_at(&mut header, 0))?.ok()?;
    let relocated = header.starts_with(&object::elf::ELFMAG) && header[TYPE_AT] == ET_DYN;
    header.last_chunk().filter(|_| relocated).map(|&entry| start + u64::from_le_bytes(entry))
}
