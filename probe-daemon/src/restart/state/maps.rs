//! The kernel's own list of a process's mappings, with the inodes and flags that a restart needs.

use std::ffi::OsString;

use nix::unistd::Pid;

use crate::model::Span;
use crate::restart::error::Result;
use crate::restart::proc;
use crate::sys::maps::MapsLine;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Area {
    pub span: Span,
    pub protection: i32,
    pub shared: bool,
    pub offset: u64,
    pub inode: u64,
    pub path: OsString,
    /// The two-letter words of `VmFlags`.
    pub flags: String,
    /// Some of it is in memory or in swap.
    pub populated: bool,
}

impl Area {
    pub fn has(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|word| word == flag)
    }

    pub fn path_starts_with(&self, start: &str) -> bool {
        self.path.as_encoded_bytes().starts_with(start.as_bytes())
    }

    /// The vDSO, or the clock pages that must stay beside it.
    pub fn is_vdso_part(&self) -> bool {
        self.path == "[vdso]" || self.path_starts_with("[vvar")
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let MapsLine { span, access, offset, inode, path, .. } = MapsLine::parse(line)?;
        let rights = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        let protection =
            rights.iter().filter(|right| access.contains(right.0)).map(|right| right.1).sum();
        Some(Self {
            span,
            protection,
            shared: access.ends_with('s'),
            offset,
            inode,
            path: path.into(),
            ..Self::default()
        })
    }
}

fn parse(text: &[u8]) -> Vec<Area> {
    let mut areas: Vec<Area> = Vec::new();
    for line in text.split(|&byte| byte == b'\n') {
        if !line.first().is_some_and(u8::is_ascii_uppercase) {
            areas.extend(Area::parse(line));
        } else if let Some(area) = areas.last_mut() {
            if let Some(flags) = line.strip_prefix(b"VmFlags:") {
                area.flags = String::from_utf8_lossy(flags.trim_ascii()).into_owned();
            } else if line.starts_with(b"Rss:") || line.starts_with(b"Swap:") {
                area.populated |= !line.ends_with(b" 0 kB");
            }
        }
    }
    areas.retain(|area| area.path != "[vsyscall]" && area.path != "[uprobes]");
    areas
}

/// The mappings without `flags` and `populated`, which take a walk over every page to learn.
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
        assert_eq!((areas[0].offset, areas[0].inode, areas[0].protection), (0x2000, 77, 3));
        assert!(areas[0].shared && areas[0].populated && areas[0].has("sh"));
        assert_eq!(areas[1], Area { span: Span::at(Address(0xa000), 0x1000), ..Area::default() });
    }
}
