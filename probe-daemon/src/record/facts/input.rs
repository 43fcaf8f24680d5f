//! Finds a program's input files, and how far it has read in them.
//!
//! An input is a regular file that the command line names, or that the program has open for reading only, and that
//! has not changed since the program started.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::unistd::Pid;

use crate::observe::Target;

/// A file in one of these is input only if it is named, or is standard input.
const SYSTEM_FOLDERS: [&str; 7] = ["/usr", "/lib", "/lib64", "/etc", "/proc", "/sys", "/dev"];
/// So is one of these: runtimes keep them open.
const CODE_EXTENSIONS: [&str; 3] = ["jar", "jsa", "so"];
const MOST_FILES: usize = 10_000;
/// An offset in less than this says nothing: it may be that of a shell in its script.
const LEAST_FOLLOWED_BYTES: u64 = 64 << 10;
/// A live process's start is known only to a tick or two.
const START_ERROR: Duration = Duration::from_millis(30);

struct Input {
    bytes: u64,
    /// The last offset that was seen, or `None` if it has not been seen open.
    offset: Option<u64>,
    open: bool,
    /// Its place on the command line and its path, if it is named there.
    named: Option<(usize, PathBuf)>,
}

pub struct Inputs {
    started: SystemTime,
    /// By device and inode.
    files: HashMap<(u64, u64), Input>,
    /// The root process's `io`. Once that has ended, only a descriptor opened earlier can read it.
    counters: Option<File>,
    read_bytes: u64,
}

pub fn key(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// The descriptors of a process that are open on regular files, each by its path in `/proc`.
pub fn open_files(pid: Pid) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some((entry.path(), fs::metadata(entry.path()).ok().filter(Metadata::is_file)?))
    })
}

/// The offset of such a descriptor, if it is open for reading only.
pub fn read_offset(pid: Pid, descriptor: &Path) -> Option<u64> {
    let number = descriptor.file_name()?.to_str()?;
    let text = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    let flags = i32::from_str_radix(field("flags:")?, 8).ok()?;
    (flags & (libc::O_ACCMODE | libc::O_PATH) == libc::O_RDONLY)
        .then_some(field("pos:")?.parse().ok()?)
}

fn is_program(path: &Path, file: &Metadata) -> bool {
    let mut magic = [0; 4];
    file.mode() & 0o111 != 0
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"\x7fELF"
}

fn belongs_to_system(descriptor: &Path) -> bool {
    let Ok(path) = fs::read_link(descriptor) else { return true };
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || path.extension().is_some_and(|end| CODE_EXTENSIONS.iter().any(|code| end == *code))
}

impl Inputs {
    pub fn new(target: &Target, started: SystemTime) -> Self {
        let pid = target.pid();
        let mut inputs = Self {
            started: started + if target.is_launched() { Duration::ZERO } else { START_ERROR },
            files: HashMap::new(),
            counters: File::open(format!("/proc/{pid}/io")).ok(),
            read_bytes: 0,
        };
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        for (place, word) in target.command().iter().enumerate().skip(1).take(MOST_FILES) {
            let after_equals = word.split_once('=').map(|(_, value)| value);
            for path in [word.as_str()].into_iter().chain(after_equals).map(|it| folder.join(it)) {
                let file = fs::metadata(&path).ok().filter(Metadata::is_file);
                if let Some(file) = file.filter(|it| inputs.is_older(it) && !is_program(&path, it))
                {
                    let named = Some((place, path));
                    let input = Input { bytes: file.len(), offset: None, open: false, named };
                    inputs.files.insert(key(&file), input);
                }
            }
        }
        inputs
    }

    fn is_older(&self, file: &Metadata) -> bool {
        file.modified().is_ok_and(|modified| modified <= self.started)
    }

    /// Returns the share of the input that has been read, if an input file has been seen open.
    pub fn look(&mut self, pids: &[Pid]) -> Option<f64> {
        self.files.values_mut().for_each(|input| input.open = false);
        for &pid in pids {
            open_files(pid).for_each(|(descriptor, file)| self.note(pid, &descriptor, &file));
        }
        self.count_reads();
        self.share_read()
    }

    fn note(&mut self, pid: Pid, descriptor: &Path, file: &Metadata) {
        if !self.is_older(file) {
            self.files.remove(&key(file));
            return;
        }
        let is_input = self.files.contains_key(&key(file))
            || self.files.len() < MOST_FILES
                && (descriptor.ends_with("0") || !belongs_to_system(descriptor));
        let Some(offset) = is_input.then(|| read_offset(pid, descriptor)).flatten() else { return };
        let new = Input { bytes: file.len(), offset: None, open: false, named: None };
        let input = self.files.entry(key(file)).or_insert(new);
        input.offset = Some(offset).max(input.offset.filter(|_| input.open));
        input.open = true;
    }

    fn share_read(&self) -> Option<f64> {
        let seen = || self.files.values().filter(|input| input.offset.is_some());
        let place = |input: &Input| input.named.as_ref().map(|named| named.0);
        seen().next()?;
        // Files are taken to be read in the order in which they are named.
        let furthest = seen().filter_map(place).max();
        let read = |input: &Input| match input.offset {
            Some(offset) if input.open => offset.min(input.bytes),
            None if place(input) > furthest => 0,
            _ => input.bytes,
        };
        let total: u64 = self.files.values().map(|input| input.bytes).sum();
        (total >= LEAST_FOLLOWED_BYTES)
            .then(|| self.files.values().map(read).sum::<u64>() as f64 / total as f64)
    }

    fn count_reads(&mut self) {
        let mut text = [0; 64];
        let length = self.counters.as_ref().and_then(|file| file.read_at(&mut text, 0).ok());
        let text = String::from_utf8_lossy(&text[..length.unwrap_or(0)]);
        let count = text.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok());
        self.read_bytes = self.read_bytes.max(count.unwrap_or(0));
    }

    /// The size of the input files, and the bytes that the root process and its ended children have read.
    pub fn finish(&mut self) -> (u64, u64) {
        self.count_reads();
        // A named file that has changed was output. One that has gone was input, as gzip's is.
        let was_output = |input: &&Input| {
            let file = input.named.as_ref().and_then(|named| fs::metadata(&named.1).ok());
            file.is_some_and(|file| !self.is_older(&file))
        };
        let inputs = self.files.values().filter(|input| !was_output(input));
        (inputs.map(|input| input.bytes).sum(), self.read_bytes)
    }
}

#[test]
fn named_files_before_the_open_one_are_read_and_those_after_it_are_not() {
    let input = |place, offset: Option<u64>| Input {
        bytes: 100_000,
        offset,
        open: offset.is_some(),
        named: Some((place, PathBuf::new())),
    };
    let share = |offsets: [Option<u64>; 4]| {
        let files = (0..).zip(offsets).map(|(n, offset)| ((0, n), input(n as usize, offset)));
        let started = SystemTime::now();
        Inputs { started, files: files.collect(), counters: None, read_bytes: 0 }.share_read()
    };
    assert_eq!(share([None, Some(50_000), None, None]), Some(0.375));
    assert_eq!(share([None; 4]), None);
}
