//! A process's mappings, from `/proc/PID/maps` and the slower but fuller `smaps`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use nix::unistd::Pid;

use crate::model::{Region, RegionKind, Span};
use crate::sys::fields::kibibytes;
use crate::sys::maps::{MapsLine, entries};

#[derive(Debug, Clone)]
pub struct Mapping {
    pub region: Region,
    /// The name exactly as the kernel gives it, which `region` may not be able to hold.
    pub path: PathBuf,
    /// The device's numbers and the inode.
    pub file: (String, u64),
    pub details: Details,
}

/// What only `smaps` says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Details {
    pub resident: u64,
    /// Bytes that are anonymous or in swap.
    pub private: u64,
    pub huge: u64,
    /// The program has asked for huge pages.
    pub advised_huge: bool,
    /// A fork gets no copy of it, or a blank one.
    pub lost_by_fork: bool,
    /// Only `MADV_DONTFORK` hides it, which can be lifted and put back.
    pub may_be_revealed: bool,
    /// It is newer than the last reading, so that the rest is a guess.
    pub is_new: bool,
    /// It is a device's memory, which even a read may disturb.
    pub device: bool,
    /// The program handles its page faults, or it draws on the fixed pool of huge pages.
    pub notices_fork: bool,
}

impl Mapping {
    pub fn span(&self) -> Span {
        self.region.span
    }

    pub fn file_offset(&self) -> Option<u64> {
        match self.region.kind {
            RegionKind::File { offset, .. } => Some(offset),
            _ => None,
        }
    }
}

/// Walks the page tables, so it is for before the pause.
pub fn detailed(tid: Pid) -> io::Result<Vec<Mapping>> {
    Ok(parse(&fs::read(format!("/proc/{tid}/smaps"))?))
}

/// Whether a process asked for most of its transparent huge pages. `None` if it has none.
pub(crate) fn huge_pages_are_advised(pid: Pid) -> Option<bool> {
    let all = detailed(pid).ok()?.into_iter().map(|mapping| mapping.details);
    let most = all.filter(|it| it.huge > 0 && !it.notices_fork).max_by_key(|it| it.huge)?;
    Some(most.advised_huge)
}

/// The mappings now, with the details of those that were in the same place `earlier`.
pub fn current(tid: Pid, earlier: &[Mapping]) -> io::Result<Vec<Mapping>> {
    let mut mappings = parse(&fs::read(format!("/proc/{tid}/maps"))?);
    // A program that keeps memory from its forks may have done so with any that is new.
    let hides_memory = earlier.iter().any(|old| old.details.lost_by_fork);
    for mapping in &mut mappings {
        (mapping.details.lost_by_fork, mapping.details.is_new) = (hides_memory, true);
        let span = mapping.span();
        let next = earlier.get(earlier.partition_point(|old| old.span().end <= span.start));
        if let Some(old) =
            next.filter(|old| old.span().start < span.end && old.file == mapping.file)
        {
            mapping.details = old.details;
            mapping.region.huge = old.details.huge * 2 > old.details.resident;
        }
    }
    Ok(mappings)
}

fn parse(text: &[u8]) -> Vec<Mapping> {
    let mappings = entries(text).filter(|(heading, _)| heading.path != "[vsyscall]");
    let with_details = |(heading, details): (_, Vec<_>)| {
        let mut mapping = from_heading(heading);
        details.into_iter().for_each(|(key, value)| add_detail(&mut mapping.details, key, value));
        mapping
    };
    mappings.map(with_details).collect()
}

fn from_heading(MapsLine { span, access, offset, device, inode, path }: MapsLine) -> Mapping {
    let (name, file) = (path.as_bytes(), (device.to_owned(), inode));
    let kind = match name {
        b"[heap]" => RegionKind::Heap,
        b"[stack]" => RegionKind::Stack,
        b"[vdso]" => RegionKind::Vdso,
        _ if name.starts_with(b"[vvar") => RegionKind::Vvar,
        _ if file.0 == "00:00" => RegionKind::Anonymous,
        _ => RegionKind::File { path: String::from_utf8_lossy(name).into_owned(), offset },
    };
    let region = Region {
        span,
        readable: access.contains('r'),
        writable: access.contains('w'),
        executable: access.contains('x'),
        shared: access.contains('s'),
        huge: false,
        kind,
    };
    Mapping { region, path: path.into(), file, details: Details::default() }
}

fn add_detail(details: &mut Details, name: &str, value: &str) {
    let bytes = || kibibytes(value);
    let flagged = |flags: &[&str]| value.split(' ').any(|flag| flags.contains(&flag));
    match name {
        "Rss" => details.resident += bytes(),
        "Anonymous" | "Swap" => details.private += bytes(),
        "AnonHugePages" | "ShmemPmdMapped" => details.huge += bytes(),
        "Private_Hugetlb" | "Shared_Hugetlb" => {
            details.resident += bytes();
            details.private += bytes();
            details.huge += bytes();
        }
        "VmFlags" => {
            details.lost_by_fork = flagged(&["dc", "wf"]);
            details.may_be_revealed = flagged(&["dc"]) && !flagged(&["wf", "sl"]);
            details.advised_huge = flagged(&["hg"]);
            details.device = flagged(&["io", "pf"]);
            details.notices_fork = flagged(&["um", "uw", "ui", "ht"]);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_odd_names_and_flags() {
        let mappings = parse(
            b"00400000-00402000 r-xp 00001000 fe:00 77        /tmp/a b\xff (deleted)\n\
              Rss:   8 kB\nAnonymous:   4 kB\nSwap:  4 kB\nSwapPss: 4 kB\nVmFlags: rd ex dc \n\
              7f0000000000-7f0000001000 rw-p 00000000 00:00 0 \n\
              7f0000001000-7f0000002000 rw-p 00000000 00:00 0   [anon:[stack]]\n\
              ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0   [vsyscall]\nRss: 4 kB\n",
        );
        let [file, plain, named] = &mappings[..] else { panic!("{mappings:?}") };
        assert_eq!(file.path.as_os_str().as_bytes(), b"/tmp/a b\xff (deleted)");
        assert_eq!((file.file_offset(), file.span().len()), (Some(0x1000), 0x2000));
        let hidden = Details { lost_by_fork: true, may_be_revealed: true, ..Details::default() };
        let expected = Details { resident: 8192, private: 8192, ..hidden };
        assert_eq!(file.details, expected);
        assert_eq!([&plain.region.kind, &named.region.kind], [&RegionKind::Anonymous; 2]);
        assert_eq!(named.details, Details::default());
    }
}
