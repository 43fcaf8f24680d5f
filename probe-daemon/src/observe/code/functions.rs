//! Finds the functions of an ELF file, from its symbols and its unwind tables, without keeping either in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::elf::{self, FileHeader64};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

type Header = FileHeader64<object::LittleEndian>;
type Sections<'a> = SectionTable<'a, Header, &'a ReadCache<&'a File>>;

const ENDIAN: object::LittleEndian = object::LittleEndian;
/// A larger table is passed over, to bound the recorder's memory.
const MAX_TABLE_BYTES: u64 = 16 << 20;
const MAX_NAME_BYTES: usize = 1024;
const NO_NAME: u32 = u32::MAX;

/// All three are offsets in the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    start: u32,
    name: u32,
    end: u32,
}

impl Function {
    pub fn extent(self) -> Range<u64> {
        self.start.into()..self.end.into()
    }

    pub fn is_named(self) -> bool {
        self.name != NO_NAME
    }

    /// Demangled, and without parameters.
    pub fn name(self, file: &File) -> Option<String> {
        let mut bytes = [0; MAX_NAME_BYTES];
        let length = self.is_named().then(|| file.read_at(&mut bytes, self.name.into()))?.ok()?;
        let name = String::from_utf8_lossy(bytes[..length].split(|&byte| byte == 0).next()?);
        (!name.is_empty()).then(|| demangle(&name))
    }
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    // Without the prefix, a C function called `f` would be read as the type `float`.
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()).flatten();
    symbol
        .and_then(|symbol| symbol.demangle_with_options(&options).ok())
        .unwrap_or_else(|| name.into())
}

/// Sorted by start.
#[derive(Default)]
pub struct Functions(Vec<Function>);

impl Functions {
    /// A file that is not ELF, or is damaged, has none.
    pub fn of(file: &File) -> Self {
        Self::sorted(read(file, None).unwrap_or_default())
    }

    /// Those of `file` that its separate `debug` file has symbols for. Their names are read from that.
    pub fn in_debug_file(file: &File, debug: &File) -> Self {
        Self::sorted(read(file, Some(debug)).unwrap_or_default())
    }

    fn sorted(mut functions: Vec<Function>) -> Self {
        // Of two with the same start, the one with a name comes first and stays.
        functions.sort_unstable();
        functions.dedup_by_key(|function| function.start);
        functions.shrink_to_fit();
        Self(functions)
    }

    pub fn containing(&self, offset: u64) -> Option<Function> {
        let after = self.0.partition_point(|function| u64::from(function.start) <= offset);
        self.0[..after].last().copied().filter(|function| function.extent().contains(&offset))
    }

    pub fn iter(&self) -> impl Iterator<Item = Function> {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// In hexadecimal.
pub fn build_id(file: &File) -> Option<String> {
    let data = &ReadCache::new(file);
    for section in Header::parse(data).ok()?.sections(ENDIAN, data).ok()?.iter() {
        let Some(mut notes) = section.notes(ENDIAN, data).ok()? else { continue };
        while let Some(note) = notes.next().ok()? {
            if note.name() == elf::ELF_NOTE_GNU && note.n_type(ENDIAN) == elf::NT_GNU_BUILD_ID {
                return Some(note.desc().iter().map(|byte| format!("{byte:02x}")).collect());
            }
        }
    }
    None
}

fn read(file: &File, debug: Option<&File>) -> Option<Vec<Function>> {
    let data = &ReadCache::new(file);
    let header = Header::parse(data).ok()?;
    let segments = header.program_headers(ENDIAN, data).ok()?;
    let sections = header.sections(ENDIAN, data).ok()?;
    let mut functions = Vec::new();
    let mut add = |address: u64, bytes: u64, name: Option<u64>| {
        let start = segments.iter().filter(|s| s.p_type(ENDIAN) == elf::PT_LOAD).find_map(|s| {
            let within =
                address.checked_sub(s.p_vaddr(ENDIAN)).filter(|&n| n < s.p_filesz(ENDIAN))?;
            u32::try_from(s.p_offset(ENDIAN).checked_add(within)?).ok()
        })?;
        let end = start.checked_add(u32::try_from(bytes).ok().filter(|&bytes| bytes > 0)?)?;
        let name = name.and_then(|name| u32::try_from(name).ok()).unwrap_or(NO_NAME);
        functions.push(Function { start, name, end });
        Some(())
    };
    if let Some(debug) = debug {
        let data = &ReadCache::new(debug);
        read_symbols(debug, &Header::parse(data).ok()?.sections(ENDIAN, data).ok()?, &mut add);
    } else {
        read_symbols(file, &sections, &mut add);
        read_unwind_table(file, &sections, &mut add);
    }
    Some(functions)
}

/// Read past the cache, so that only one table is in memory at a time.
fn contents(file: &File, section: &<Header as FileHeader>::SectionHeader) -> Option<Vec<u8>> {
    let (offset, size) = section.file_range(ENDIAN).filter(|&(_, size)| size <= MAX_TABLE_BYTES)?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

fn read_symbols(
    file: &File,
    sections: &Sections,
    add: &mut impl FnMut(u64, u64, Option<u64>) -> Option<()>,
) -> Option<()> {
    let table = |kind| {
        let section = sections.iter().find(|section| section.sh_type(ENDIAN) == kind)?;
        Some((contents(file, section)?, sections.section(section.link(ENDIAN)).ok()?))
    };
    let (bytes, strings) = table(elf::SHT_SYMTAB).or_else(|| table(elf::SHT_DYNSYM))?;
    let symbols: &[<Header as FileHeader>::Sym] = object::pod::slice_from_all_bytes(&bytes).ok()?;
    for symbol in symbols.iter().filter(|s| s.st_type() == elf::STT_FUNC && !s.is_undefined(ENDIAN))
    {
        let name = strings.sh_offset(ENDIAN).checked_add(symbol.st_name(ENDIAN).into());
        add(symbol.st_value(ENDIAN), symbol.st_size(ENDIAN), name);
    }
    Some(())
}

/// A stripped file still describes each function's frame.
fn read_unwind_table(
    file: &File,
    sections: &Sections,
    add: &mut impl FnMut(u64, u64, Option<u64>) -> Option<()>,
) -> Option<()> {
    let (_, section) = sections.section_by_name(ENDIAN, b".eh_frame")?;
    let bytes = contents(file, section)?;
    let table = EhFrame::new(&bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.sh_addr(ENDIAN));
    let mut entries = table.entries(&bases);
    let mut common = std::collections::BTreeMap::new();
    while let Some(entry) = entries.next().ok()? {
        match entry {
            CieOrFde::Cie(entry) => drop(common.insert(entry.offset(), entry)),
            CieOrFde::Fde(partial) => {
                let find = |_: &_, _: &_, at: gimli::EhFrameOffset| {
                    common.get(&at.0).cloned().map_or_else(|| table.cie_from_offset(&bases, at), Ok)
                };
                if let Ok(frame) = partial.parse(find) {
                    add(frame.initial_address(), frame.len(), None);
                }
            }
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_plain_ones_left_alone() {
        assert_eq!(demangle("_ZN6solver4stepEid"), "solver::step");
        assert_eq!(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
        assert_eq!(demangle("f"), "f");
    }

    #[test]
    fn a_damaged_file_is_read_without_a_panic() {
        let intact = std::fs::read("/bin/true").unwrap();
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&intact, 0).unwrap();
        assert!(Functions::of(&file).len() > 0);
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..100 {
            let mut bytes = intact.clone();
            for _ in 0..200 {
                bytes[random.usize(4..intact.len())] = random.u8(..);
            }
            file.write_all_at(&bytes, 0).unwrap();
            assert!(Functions::of(&file).0.iter().all(|function| function.start < function.end));
        }
    }
}
