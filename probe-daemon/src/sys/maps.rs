//! One line of `/proc/PID/maps`, or a heading of `smaps`. It is read as bytes, since a path need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::model::{Address, Span};

pub struct MapsLine<'a> {
    pub span: Span,
    /// Such as `r-xp`.
    pub access: &'a str,
    pub offset: u64,
    pub device: &'a str,
    pub inode: u64,
    pub path: &'a OsStr,
}

impl<'a> MapsLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut word = || str::from_utf8(fields.next()?).ok();
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        let (start, end) = word()?.split_once('-')?;
        Some(Self {
            span: Span { start: Address(hex(start)?), end: Address(hex(end)?) },
            access: word()?,
            offset: hex(word()?)?,
            device: word()?,
            inode: word()?.parse().ok()?,
            path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()),
        })
    }
}
