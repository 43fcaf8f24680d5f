//! The kernel's own list of a process's mappings, with the inodes and flags that a restart needs.

use std::ffi::{OsStr, OsString};

use nix::unistd::Pid;

use crate::model::Span;
use crate::restart::error::Result;
use crate::restart::paths::FileId;
use crate::restart::proc;
use crate::sys::fields::kibibytes;
use crate::sys::maps::{MapsLine, entries};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Area {
    pub span: Span,
    pub protection: i32,
    pub shared: bool,
    pub offset: u64,
    pub file: FileId,
    pub path: OsString,
    /// The two-letter words of `VmFlags`.
    pub flags: String,
    /// Some of it is in memory or in swap.
    pub populated: bool,
    /// Its pages in memory that belong to no file.
    pub anonymous_bytes: u64,
    /// Its pages in memory, each divided by the number of processes that share it.
    pub proportional_bytes: u64,
    pub swapped_bytes: u64,
    pub protection_key: u64,
}

/// Whether a path in `/proc` is that of shared memory which never had a name.
pub fn is_memory(path: &OsStr) -> bool {
    let starts = ["/memfd:", "/dev/zero ", "/anon_hugepage ", "/SYSV", "["];
    starts.iter().any(|start| path.as_encoded_bytes().starts_with(start.as_bytes()))
}

impl Area {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|word| word == flag)
    }

    pub fn path_starts_with(&self, start: &str) -> bool {
        self.path.as_encoded_bytes().starts_with(start.as_bytes())
    }

    pub fn is_memory(&self) -> bool {
        is_memory(&self.path)
    }

    /// The most that a fork of it can come to hold, if those of the processes that share it are counted too.
    pub fn own_bytes(&self) -> u64 {
        self.anonymous_bytes.min(self.proportional_bytes) + self.swapped_bytes
    }

    /// The vDSO, or the clock pages that must stay beside it.
    pub fn is_vdso_part(&self) -> bool {
        self.path == "[vdso]" || self.path_starts_with("[vvar")
    }

    fn add_detail(&mut self, key: &str, value: &str) {
        match key {
            "VmFlags" => self.flags = value.trim().into(),
            "Rss" | "Private_Hugetlb" | "Shared_Hugetlb" => self.populated |= kibibytes(value) > 0,
            "Anonymous" => self.anonymous_bytes = kibibytes(value),
            "Pss" => self.proportional_bytes = kibibytes(value),
            "Swap" => self.swapped_bytes = kibibytes(value),
            "ProtectionKey" => self.protection_key = value.trim().parse().unwrap_or(0),
            _ => {}
        }
        // Guard pages are entries of the page tables, and count for nothing here.
        self.populated |= self.swapped_bytes > 0 || (key == "VmFlags" && self.has("gu"));
    }

    fn from_heading(heading: MapsLine) -> Option<Self> {
        let MapsLine { span, access, offset, device, inode, path } = heading;
        let (major, minor) = device.split_once(':')?;
        let [major, minor] = [major, minor].map(|hex| u32::from_str_radix(hex, 16).unwrap_or(0));
        let rights = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        let protection =
            rights.iter().filter(|right| access.contains(right.0)).map(|right| right.1).sum();
        Some(Self {
            span,
            protection,
            shared: access.ends_with('s'),
            offset,
            file: FileId { device: libc::makedev(major, minor), inode },
            path: path.into(),
            ..Self::default()
        })
    }
}

fn parse(text: &[u8]) -> Vec<Area> {
    let areas = entries(text).filter_map(|(heading, details)| {
        let mut area = Area::from_heading(heading)?;
        details.into_iter().for_each(|(key, value)| area.add_detail(key, value));
        Some(area)
    });
    areas.filter(|area| area.path != "[vsyscall]" && area.path != "[uprobes]").collect()
}

/// The mappings without their flags and sizes, which take a walk over every page to learn.
pub fn outline(pid: Pid) -> Result<Vec<Area>> {
    Ok(parse(&proc::read(pid, "maps")?))
}

pub fn detailed(pid: Pid) -> Result<Vec<Area>> {
    Ok(parse(&proc::read(pid, "smaps")?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Address;

    #[test]
    fn reads_names_with_spaces_and_stray_bytes() {
        let areas = parse(
            b"1000-3000 rw-s 00002000 fe:00 77     /a b\xff (deleted)\nRss:  0 kB\nSwap:  10 kB\nVmFlags: rd sh \n\
              a000-b000 ---p 00000000 00:00 0 \nRss:  0 kB\n",
        );
        assert_eq!(areas[0].path.as_encoded_bytes(), b"/a b\xff (deleted)");
        assert_eq!((areas[0].offset, areas[0].file.inode, areas[0].protection), (0x2000, 77, 3));
        assert!(areas[0].shared && areas[0].populated && areas[0].has("sh"));
        assert_eq!(areas[1], Area { span: Span::at(Address(0xa000), 0x1000), ..Area::default() });
    }
}
