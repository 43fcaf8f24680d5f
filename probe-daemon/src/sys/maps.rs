//! `/proc/PID/maps` and `smaps`. They are read as bytes, since a path need not be UTF-8.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::model::{Address, Span};

/// One line of `maps`, or a heading of `smaps`.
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

/// Each mapping in the text of `maps` or `smaps`, with the lines that follow its heading as keys and values.
pub(crate) fn entries(text: &[u8]) -> impl Iterator<Item = (MapsLine<'_>, Vec<(&str, &str)>)> {
    let mut lines = text.split(|&byte| byte == b'\n').peekable();
    std::iter::from_fn(move || {
        let heading = lines.find_map(MapsLine::parse)?;
        let mut details = Vec::new();
        while let Some(line) = lines.next_if(|it| it.first().is_some_and(u8::is_ascii_uppercase)) {
            details.extend(str::from_utf8(line).ok().and_then(|line| line.split_once(':')));
        }
        Some((heading, details))
    })
}
