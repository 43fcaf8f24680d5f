//! Writes one window as a sparse ELF core file, for gdb and other readers of cores.

mod notes;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use object::elf;

use super::block::is_zero;
use super::pages_in;
use crate::arch::abi;
use crate::model::{Address, PAGE_BYTES, Pages, Region, RegionKind, Span, Window};

const FILE_HEADER_BYTES: u64 = 64;
const PROGRAM_HEADER_BYTES: u64 = 56;
const SECTION_HEADER_BYTES: u64 = 64;
/// A longer untouched stretch gets no room in the file, so that a vast mapping does not make a vast core.
const LONGEST_HOLE: u64 = 256 << 20;

const EXECUTABLE: u32 = 1;
const WRITABLE: u32 = 2;
const READABLE: u32 = 4;

struct Segment {
    span: Span,
    flags: u32,
    /// Whether the file has room for it. Where it has none, a debugger reads the mapped file, if there is one.
    in_file: bool,
}

/// Cuts a mapping into stretches that have touched pages and stretches that have none.
fn segments_of(region: &Region, pages: &Pages) -> Vec<Segment> {
    let flags = (READABLE * u32::from(region.readable))
        | (WRITABLE * u32::from(region.writable))
        | (EXECUTABLE * u32::from(region.executable));
    let unchanged_file = matches!(region.kind, RegionKind::File { .. }) && !region.writable;
    let longest_hole = if unchanged_file { 0 } else { LONGEST_HOLE };
    let touched = pages_in(pages, region.span).map(|(number, _)| number.span());
    let mut segments: Vec<Segment> = Vec::new();
    let mut reached = region.span.start;
    for span in touched.chain([Span::at(region.span.end, 0)]) {
        let gap = Span { start: reached, end: span.start };
        let is_hole = gap.len() <= longest_hole && !(segments.is_empty() && span.is_empty());
        for (span, in_file) in [(gap, is_hole), (span, true)] {
            match segments.last_mut() {
                _ if span.is_empty() => {}
                Some(last) if last.in_file == in_file => last.span.end = span.end,
                _ => segments.push(Segment { span, flags, in_file }),
            }
        }
        reached = span.end;
    }
    segments
}

/// Little-endian fields, laid end to end.
#[derive(Default)]
struct Fields(Vec<u8>);

impl Fields {
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn put<T: bytemuck::Pod>(&mut self, values: &[T]) -> &mut Self {
        self.bytes(bytemuck::cast_slice(values))
    }

    fn pad_to(&mut self, multiple: usize) -> &mut Self {
        self.0.resize(self.0.len().next_multiple_of(multiple), 0);
        self
    }
}

/// The ELF header. A count too large for its field goes into a section header, as the kernel does it.
fn file_header(program_headers: usize) -> Fields {
    const PN_XNUM: u16 = u16::MAX;
    const ET_CORE: u16 = 4;
    let count = u16::try_from(program_headers).unwrap_or(PN_XNUM);
    let sections = u16::from(count == PN_XNUM);
    let section_bytes = u64::from(sections) * SECTION_HEADER_BYTES;
    let mut header = Fields::default();
    // 64 bits, little-endian, version 1.
    header
        .bytes(&elf::ELFMAG)
        .bytes(&[2, 1, 1])
        .pad_to(16)
        .put(&[ET_CORE, abi::ELF_MACHINE])
        .put(&[1u32]);
    header.put(&[0, FILE_HEADER_BYTES + section_bytes, section_bytes]).put(&[0u32]);
    header.put(&[FILE_HEADER_BYTES, PROGRAM_HEADER_BYTES].map(|bytes| bytes as u16));
    header.put(&[count, section_bytes as u16, sections, 0]);
    if sections > 0 {
        header.bytes(&[0; 44]).put(&[program_headers as u32]).bytes(&[0; 16]);
    }
    header
}

/// All that comes before the first page.
fn head(segments: &[Segment], notes: &[u8]) -> Vec<u8> {
    const PT_LOAD: u32 = 1;
    const PT_NOTE: u32 = 4;
    let count = segments.len() + 1;
    let mut head = file_header(count);
    let notes_at = head.0.len() as u64 + count as u64 * PROGRAM_HEADER_BYTES;
    head.put(&[PT_NOTE, 0]).put(&[notes_at, 0, 0, notes.len() as u64, 0, 4]);
    let mut offset = (notes_at + notes.len() as u64).next_multiple_of(PAGE_BYTES);
    for &Segment { span, flags, in_file } in segments {
        let file_bytes = if in_file { span.len() } else { 0 };
        head.put(&[PT_LOAD, flags]);
        head.put(&[offset, span.start.0, 0, file_bytes, span.len(), PAGE_BYTES]);
        offset += file_bytes;
    }
    head.bytes(notes).pad_to(PAGE_BYTES as usize);
    head.0
}

/// Leaves a hole, or writes zeros where `file` is a pipe.
fn skip(mut file: &File, bytes: u64) -> io::Result<()> {
    if bytes > 0 && file.seek(SeekFrom::Current(bytes.cast_signed())).is_err() {
        io::copy(&mut io::repeat(0).take(bytes), &mut file)?;
    }
    Ok(())
}

/// Writes the state at a window's snapshot. With the program's `entry` point, gdb can place the symbols of a position-independent one.
pub fn write(
    window: &Window,
    command: &[String],
    entry: Option<Address>,
    mut file: &File,
) -> io::Result<()> {
    let process = &window.script.process;
    let segments: Vec<_> =
        process.regions.iter().flat_map(|region| segments_of(region, &window.pages)).collect();
    file.write_all(&head(&segments, &notes::notes(process, command, entry)))?;
    let mut hole = 0;
    for segment in segments.iter().filter(|segment| segment.in_file) {
        let mut reached = segment.span.start;
        for (number, page) in pages_in(&window.pages, segment.span) {
            if !is_zero(&page[..]) {
                skip(file, std::mem::take(&mut hole) + (number.address() - reached))?;
                file.write_all(&page[..])?;
                reached = number.span().end;
            }
        }
        hole += segment.span.end - reached;
    }
    // A file ends with its last written byte, not where it was last positioned.
    hole.checked_sub(1).map_or(Ok(()), |hole| skip(file, hole).and_then(|()| file.write_all(&[0])))
}
