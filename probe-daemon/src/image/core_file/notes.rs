//! The notes of a core file: the command, each thread's registers, and the mapped files.

use super::Fields;
use crate::arch::registers::Registers;
use crate::arch::xsave::{LEGACY_BYTES, VectorState};
use crate::model::{Address, PAGE_BYTES, Process, RegionKind, Thread};

const NT_PRSTATUS: u32 = 1;
const NT_FPREGSET: u32 = 2;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_X86_XSTATE: u32 = 0x202;
const NT_FILE: u32 = 0x4649_4c45;

const FXSAVE_BYTES: usize = 512;
const USER_CS: u64 = 0x33;
const USER_SS: u64 = 0x2b;

fn note(notes: &mut Fields, owner: &str, kind: u32, body: &[u8]) {
    notes.put(&[owner.len() as u32 + 1, body.len() as u32, kind]);
    notes.bytes(owner.as_bytes()).bytes(&[0]).pad_to(4).bytes(body).pad_to(4);
}

pub fn notes(process: &Process, command: &[String], entry: Option<Address>) -> Vec<u8> {
    let mut notes = Fields::default();
    let pid = process.threads.first().map_or(0, |thread| thread.tid);
    note(&mut notes, "CORE", NT_PRPSINFO, &process_info(pid, command));
    for thread in &process.threads {
        note(&mut notes, "CORE", NT_PRSTATUS, &status(thread));
        let area = xsave_area(&thread.vector);
        note(&mut notes, "CORE", NT_FPREGSET, &area[..FXSAVE_BYTES]);
        note(&mut notes, "LINUX", NT_X86_XSTATE, &area);
    }
    if let Some(entry) = entry {
        let vector = [libc::AT_ENTRY, entry.0, libc::AT_NULL, 0];
        note(&mut notes, "CORE", NT_AUXV, bytemuck::cast_slice(&vector));
    }
    note(&mut notes, "CORE", NT_FILE, &mapped_files(process));
    notes.0
}

/// The kernel's `elf_prpsinfo`.
fn process_info(pid: i32, command: &[String]) -> Vec<u8> {
    let field = |text: &str, bytes: usize| {
        let mut field = Vec::from(&text[..text.floor_char_boundary(bytes - 1)]);
        field.resize(bytes, 0);
        field
    };
    let name = command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
    let mut info = Fields::default();
    info.bytes(b"\0R").pad_to(24).put(&[pid, 0, 0, 0]);
    info.bytes(&field(name, 16)).bytes(&field(&command.join(" "), 80));
    info.0
}

/// The kernel's `elf_prstatus`.
fn status(thread: &Thread) -> Vec<u8> {
    let Registers { general, rip, rflags, fs_base, gs_base } = thread.registers;
    let [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15] = general;
    let no_call = u64::MAX;
    let mut status = Fields::default();
    status.bytes(&[0; 32]).put(&[thread.tid]).pad_to(112);
    status.put(&[r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, no_call]);
    status.put(&[rip, USER_CS, rflags, rsp, USER_SS, fs_base, gs_base, 0, 0, 0, 0]);
    let has_floating_point = 1u64;
    status.put(&[has_floating_point]);
    status.0
}

/// The XSAVE area in Intel's layout, which every gdb reads, whatever the CPU that it runs on.
fn xsave_area(vector: &VectorState) -> Vec<u8> {
    /// Each component's number, offset and size.
    const AVX: [(u8, usize, usize); 1] = [(2, 576, 256)];
    const AVX_512: [(u8, usize, usize); 4] =
        [AVX[0], (5, 1088, 64), (6, 1152, 512), (7, 1664, 1024)];
    const X87_AND_SSE: u64 = 0b11;
    /// Where Linux says which components there are. The header after the FXSAVE area says which are in use.
    const ENABLED_AT: usize = 464;
    let wide = AVX_512[1..].iter().any(|(number, ..)| vector.components.contains_key(number));
    let layout = if wide { &AVX_512[..] } else { &AVX[..] };
    let mut area = vector.legacy[..vector.legacy.len().min(LEGACY_BYTES)].to_vec();
    let mut components = X87_AND_SSE;
    for &(number, offset, bytes) in layout {
        area.resize(offset, 0);
        area.extend(vector.components.get(&number).into_iter().flatten());
        area.resize(offset + bytes, 0);
        components |= 1 << number;
    }
    for offset in [ENABLED_AT, FXSAVE_BYTES] {
        area[offset..offset + 8].copy_from_slice(&components.to_le_bytes());
    }
    area
}

fn mapped_files(process: &Process) -> Vec<u8> {
    let files: Vec<_> = (process.regions.iter())
        .filter_map(|region| match &region.kind {
            RegionKind::File { path, offset } => Some((region.span, offset / PAGE_BYTES, path)),
            _ => None,
        })
        .collect();
    let mut note = Fields::default();
    note.put(&[files.len() as u64, PAGE_BYTES]);
    for &(span, page, _) in &files {
        note.put(&[span.start.0, span.end.0, page]);
    }
    for (.., path) in files {
        note.bytes(path.replace('\0', "").as_bytes()).bytes(&[0]);
    }
    note.0
}
