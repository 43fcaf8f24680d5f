//! Lists the IFUNC resolvers of glibc from a snapshot's memory, since its files may be gone or out of reach.

use std::collections::{BTreeSet, HashMap};

use object::LittleEndian;
use object::elf::{self, Dyn64, FileHeader64, Rela64, Sym64};
use object::pod::{Pod, slice_from_bytes};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::arch::abi;
use crate::model::{Address, PAGE_BYTES, Process, RegionKind, Span};
use crate::replay::cut::source::Source;

const ENDIAN: LittleEndian = LittleEndian;
const MAX_TABLE_BYTES: u64 = 16 << 20;
/// A static program has no dynamic section to name its relocations, but linkers put them first.
const SEARCHED_BYTES: u64 = 16 * PAGE_BYTES;

fn is_glibc(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    ["libc.so", "libc-2.", "libm.so", "libm-2.", "libmvec"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// The files that may hold glibc, and where each starts: its libraries or, without those, any file with code.
pub fn candidates(process: &Process) -> Vec<(&str, Address)> {
    let (mut starts, mut found) = (HashMap::new(), Vec::new());
    for region in &process.regions {
        let RegionKind::File { path, offset } = &region.kind else { continue };
        if *offset == 0 {
            starts.insert(path.as_str(), region.span.start);
        }
        if region.executable {
            found.extend(starts.remove_entry(path.as_str()));
        }
    }
    if found.iter().any(|(path, _)| is_glibc(path)) {
        found.retain(|(path, _)| is_glibc(path));
    }
    found
}

fn table<T: Pod>(source: &Source, address: Address, bytes: u64) -> Vec<T> {
    let bytes = source.bytes(Span::at(address, bytes.min(MAX_TABLE_BYTES)));
    slice_from_bytes(&bytes, bytes.len() / size_of::<T>())
        .map_or(Vec::new(), |(items, _)| items.into())
}

/// `None` for a file that is damaged, or neither glibc's nor a static program.
pub fn resolvers(source: &Source, path: &str, start: Address) -> Option<BTreeSet<Address>> {
    let first_page = source.bytes(Span::at(start, PAGE_BYTES));
    let header = FileHeader64::<LittleEndian>::parse(&*first_page).ok()?;
    let segments = header.program_headers(ENDIAN, &*first_page).ok()?;
    let of_type = |kind| segments.iter().filter(move |segment| segment.p_type(ENDIAN) == kind);
    if !is_glibc(path) && of_type(elf::PT_INTERP).next().is_some() {
        return None;
    }
    let base = Address(start - Address(of_type(elf::PT_LOAD).next()?.p_vaddr(ENDIAN)));
    let chosen_by = |relocation: &Rela64<LittleEndian>| {
        let is_ifunc = relocation.r_type(ENDIAN, false) == abi::IRELATIVE
            && relocation.r_sym(ENDIAN, false) == 0;
        is_ifunc.then(|| relocation.r_addend.get(ENDIAN).cast_unsigned())
    };
    let mut found = Vec::new();
    if let Some(dynamic) = of_type(elf::PT_DYNAMIC).next() {
        let entries: Vec<Dyn64<LittleEndian>> =
            table(source, base + dynamic.p_vaddr(ENDIAN), dynamic.p_memsz(ENDIAN));
        let value = |tag| {
            Some(entries.iter().find(|entry| entry.d_tag.get(ENDIAN) == tag)?.d_val.get(ENDIAN))
        };
        // The dynamic linker may have added the base in place.
        let address = |tag| {
            value(tag).map(|value| if value < base.0 { base + value } else { Address(value) })
        };
        for (at, size) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            let Some((at, size)) = address(at).zip(value(size)) else { continue };
            found.extend(table(source, at, size).iter().filter_map(chosen_by));
        }
        // The names follow the symbols.
        let (symbols, names) = (address(elf::DT_SYMTAB)?, address(elf::DT_STRTAB)?);
        let symbols: Vec<Sym64<LittleEndian>> =
            table(source, symbols, names.0.saturating_sub(symbols.0));
        let ifuncs = symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_GNU_IFUNC);
        found.extend(ifuncs.map(|symbol| symbol.st_value.get(ENDIAN)));
    } else {
        for skipped in (0..size_of::<Rela64<LittleEndian>>() as u64).step_by(size_of::<u64>()) {
            found.extend(
                table(source, start + skipped, SEARCHED_BYTES).iter().filter_map(chosen_by),
            );
        }
    }
    Some(found.into_iter().map(|offset| base + offset).collect())
}
