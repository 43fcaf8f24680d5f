//! This process's own vDSO, and the kernel's data pages beside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use super::maps::MapsLine;
use crate::model::{Address, Span};

pub struct OwnVdso {
    start: Address,
    code: Vec<u8>,
    data: Span,
}

impl OwnVdso {
    pub fn find() -> Option<Self> {
        let maps = fs::read("/proc/self/maps").ok()?;
        let span_of = |name: &str| {
            let mut lines = maps.split(|&byte| byte == b'\n').filter_map(MapsLine::parse);
            lines.find(|line| line.path == name).map(|line| line.span)
        };
        let (span, data) = (span_of("[vdso]")?, span_of("[vvar]")?);
        let mut code = vec![0; span.len() as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut code, span.start.0).ok()?;
        Some(Self { start: span.start, code, data })
    }

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn code(&self) -> &[u8] {
        &self.code
    }

    pub fn has_data(&self, span: Span) -> bool {
        self.data.intersection(span) == Some(span)
    }

    /// Through a pipe, since `/proc` does not show these pages, and a direct read of one that the kernel lacks is fatal.
    pub fn read_data<const N: usize>(&self, address: Address) -> Option<[u8; N]> {
        let (mut reader, writer) = io::pipe().ok()?;
        // SAFETY: the kernel only reads the address, and fails if it cannot.
        unsafe { libc::write(writer.as_raw_fd(), address.0 as *const libc::c_void, N) };
        drop(writer);
        let mut bytes = [0; N];
        reader.read_exact(&mut bytes).ok().map(|()| bytes)
    }
}
