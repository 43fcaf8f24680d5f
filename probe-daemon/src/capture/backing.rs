//! Where the pages that a process has not written come from: mostly its mapped files.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use nix::unistd::Pid;

use super::maps::Mapping;
use crate::model::RegionKind;
use crate::sys::fault;

/// Leaves most of the usual limit of 1,024 descriptors to the rest of the recorder.
const MAX_OPEN_FILES: usize = 384;

/// A file's device and inode, and its name, because btrfs subvolumes repeat those.
type Identity = ((String, u64), PathBuf);

#[derive(Debug, Clone)]
pub enum Backing {
    Zero,
    /// The file, and the offset of the mapping's first page.
    File(Arc<File>, u64),
    /// Only the process can reach the file, so it is asked, for as long as it lives.
    Process,
    Device,
}

/// The mapped files, kept open so that they outlast the process, an unmapping or a deletion.
#[derive(Debug, Default)]
pub struct MappedFiles(HashMap<Identity, Option<Arc<File>>>);

impl MappedFiles {
    pub fn backing(&mut self, tid: Pid, mapping: &Mapping) -> Backing {
        match mapping.region.kind {
            RegionKind::Vdso => Backing::Process,
            // With blank clock pages, the vDSO's code falls back on system calls.
            RegionKind::Vvar => Backing::Zero,
            _ if mapping.details.device => Backing::Device,
            RegionKind::File { ref path, .. } if path == "/dev/zero" && !mapping.region.shared => {
                Backing::Zero
            }
            RegionKind::File { offset, .. } => {
                let file = self.0.entry(identity(mapping)).or_insert_with(|| share(tid, mapping));
                file.clone().map_or(Backing::Process, |file| Backing::File(file, offset))
            }
            RegionKind::Anonymous | RegionKind::Heap | RegionKind::Stack => Backing::Zero,
        }
    }
}

fn identity(mapping: &Mapping) -> Identity {
    (mapping.file.clone(), mapping.path.clone())
}

/// Many snapshots may be alive at once, and they map the same files.
fn share(tid: Pid, mapping: &Mapping) -> Option<Arc<File>> {
    static OPEN: Mutex<BTreeMap<Identity, Weak<File>>> = Mutex::new(BTreeMap::new());
    let mut files = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    files.retain(|_, file| file.strong_count() > 0);
    files.get(&identity(mapping)).and_then(Weak::upgrade).or_else(|| {
        let file = (files.len() < MAX_OPEN_FILES).then(|| open(tid, mapping))??;
        files.insert(identity(mapping), Arc::downgrade(&file));
        Some(file)
    })
}

fn open(tid: Pid, mapping: &Mapping) -> Option<Arc<File>> {
    let span = mapping.span();
    let mut by_name = PathBuf::from(format!("/proc/{tid}/root")).into_os_string();
    by_name.push(&mapping.path);
    let ways = [
        // This one always leads to the file, but only for root.
        format!("/proc/{tid}/map_files/{:x}-{:x}", span.start.0, span.end.0).into(),
        by_name,
        format!("/proc/{tid}/exe").into(),
    ];
    ways.iter().skip(fault::without("map-files").into()).find_map(|path| {
        // Opening a device can have effects of its own.
        fs::metadata(path).ok().filter(|found| found.is_file() && found.ino() == mapping.file.1)?;
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok().map(Arc::new)
    })
}
