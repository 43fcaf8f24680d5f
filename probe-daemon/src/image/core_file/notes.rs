//! The notes of a core file: the command, each thread's registers, and the mapped files.

use super::Fields;
use crate::arch::core_notes;
use crate::model::{Address, PAGE_BYTES, Process, RegionKind, Thread};

const NT_PRSTATUS: u32 = 1;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_FILE: u32 = 0x4649_4c45;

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
        for (owner, kind, body) in core_notes::vector_notes(&thread.vector) {
            note(&mut notes, owner, kind, &body);
        }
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
    let mut status = Fields::default();
    status.bytes(&[0; 32]).put(&[thread.tid]).pad_to(112);
    status.put(&core_notes::general_set(thread.registers));
    let has_floating_point = 1u64;
    status.put(&[has_floating_point]);
    status.0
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
