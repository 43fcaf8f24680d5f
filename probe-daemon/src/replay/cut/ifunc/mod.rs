//! The functions that glibc has chosen by the CPU (IFUNCs), and those that it would choose on a lesser one.
//!
//! `elf` lists a library's resolvers, `resolver` runs them in a sandbox, and `leave` runs a snapshot on until no
//! thread is inside a chosen function. Nothing here depends on how a version of glibc lays out its data.

mod elf;
mod leave;
mod resolver;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::source::Source;
use crate::arch::decode::{self, Calls};
use crate::arch::decode::{FlowControl, Instruction};
use crate::arch::level::Level;
use crate::arch::{cpu, jumps};
use crate::model::{Address, Page, PageNumber, Process, RegionKind, Span, WindowMetadata};
use crate::replay::Result;
use crate::replay::memory::Memory;
use crate::replay::player::Player;
pub use leave::{WholeCalls, leave};

/// The libraries of this many processes are remembered, since a run has many snapshots of each.
const REMEMBERED: usize = 32;

/// A chosen function that needs more than x86-64-v2 has.
struct Function {
    resolver: Address,
    entry: Address,
    needs: u64,
    /// Its returns and indirect jumps.
    exits: Vec<Address>,
    /// What the resolver returns at each level that lacks some of its needs.
    fallbacks: OnceLock<BTreeMap<Level, Address>>,
}

struct Library {
    path: String,
    start: Address,
    functions: Vec<Function>,
    /// The stretches of their code by their starts, each with its end and a function that reaches it.
    code: BTreeMap<Address, (Address, usize)>,
}

/// The chosen functions of one process.
pub struct Ifuncs(Vec<Arc<Library>>);

/// What the first instructions of a function need, which shows what it was compiled for.
fn needs_of(source: &Source, entry: Address) -> u64 {
    let instructions =
        decode::reachable(entry, Calls::Stop, |at, bytes| source.bytes(Span::at(at, bytes)));
    instructions.iter().fold(0, |needs, instruction| needs | cpu::needs(instruction))
}

/// The function's own instructions, and those of its helpers that were compiled alike.
fn instructions_of(source: &Source, entry: Address) -> Vec<Instruction> {
    let (mut pending, mut seen, mut found) = (vec![entry], BTreeSet::from([entry]), Vec::new());
    while let Some(entry) = pending.pop() {
        let own =
            decode::reachable(entry, Calls::Pass, |at, bytes| source.bytes(Span::at(at, bytes)));
        let callees =
            own.iter().filter(|i| i.is_call_near()).map(|i| Address(i.near_branch_target()));
        pending.extend(
            callees.filter(|&to| seen.insert(to) && Level::V2.lacks(needs_of(source, to)) != 0),
        );
        found.extend(own);
    }
    found
}

/// Runs `work` with a player that can be wrecked.
fn with_scratch<T>(
    source: &Source,
    script: &WindowMetadata,
    work: impl FnOnce(&mut Player) -> Result<T>,
) -> Result<T> {
    let serve = |page, access| source.page(page, access);
    work(&mut Player::new(Memory::on_demand(&serve)?, script)?)
}

impl Library {
    fn load(source: &Source, script: &WindowMetadata, path: &str, start: Address) -> Result<Self> {
        let mut library =
            Self { path: path.into(), start, functions: Vec::new(), code: BTreeMap::new() };
        let resolvers = elf::resolvers(source, path, start).unwrap_or_default();
        if resolvers.is_empty() {
            return Ok(library);
        }
        let chosen: BTreeMap<_, _> = with_scratch(source, script, |player| {
            let mut chosen = BTreeMap::new();
            for resolver in resolvers {
                chosen.extend(
                    resolver::call(player, script, resolver)?.map(|entry| (entry, resolver)),
                );
            }
            Ok(chosen)
        })?;
        for (entry, resolver) in chosen {
            let needs = needs_of(source, entry);
            if Level::V2.lacks(needs) != 0 {
                library.add(resolver, entry, needs, instructions_of(source, entry));
            }
        }
        Ok(library)
    }

    fn add(
        &mut self,
        resolver: Address,
        entry: Address,
        needs: u64,
        mut instructions: Vec<Instruction>,
    ) {
        instructions.sort_by_key(Instruction::ip);
        instructions.retain(|instruction| {
            self.function_at(Address(instruction.ip())).is_none() || is_exit(instruction)
        });
        let exits = instructions.iter().filter(|i| is_exit(i)).map(|i| Address(i.ip())).collect();
        instructions.retain(|instruction| self.function_at(Address(instruction.ip())).is_none());
        for stretch in instructions.chunk_by(|a, b| a.next_ip() == b.ip()) {
            let end = Address(stretch[stretch.len() - 1].next_ip());
            self.code.insert(Address(stretch[0].ip()), (end, self.functions.len()));
        }
        self.functions.push(Function { resolver, entry, needs, exits, fallbacks: OnceLock::new() });
    }

    fn function_at(&self, address: Address) -> Option<&Function> {
        let (_, &(end, function)) = self.code.range(..=address).next_back()?;
        self.functions.get(function).filter(|_| address < end)
    }
}

fn is_exit(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Return | FlowControl::IndirectBranch)
}

impl Ifuncs {
    pub fn of(source: &Source, script: &WindowMetadata) -> Result<Self> {
        static KNOWN: Mutex<VecDeque<Arc<Library>>> = Mutex::new(VecDeque::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut libraries = Vec::new();
        for (path, start) in elf::candidates(&script.process) {
            if let Some(library) =
                known.iter().find(|library| library.path == path && library.start == start)
            {
                libraries.push(library.clone());
                continue;
            }
            let library = Arc::new(Library::load(source, script, path, start)?);
            known.push_front(library.clone());
            known.truncate(REMEMBERED);
            libraries.push(library);
        }
        libraries.retain(|library| !library.functions.is_empty());
        Ok(Self(libraries))
    }

    fn function_at(&self, address: Address) -> Option<&Function> {
        self.0.iter().find_map(|library| library.function_at(address))
    }

    /// Whether this is code of a chosen function, which a lesser CPU never runs.
    pub fn contains(&self, address: Address) -> bool {
        self.function_at(address).is_some()
    }

    /// Whether the page holds code or constants of their libraries, of which a lesser CPU touches others.
    pub fn is_of_library(&self, process: &Process, page: PageNumber) -> bool {
        process.region_at(page.address()).is_some_and(|region| match &region.kind {
            RegionKind::File { path, .. } => {
                !region.writable && self.0.iter().any(|library| library.path == *path)
            }
            _ => false,
        })
    }

    /// For each level that lacks what some of them need, highest first: where the functions that start in `pages` lead there.
    pub fn redirections(
        &self,
        source: &Source,
        script: &WindowMetadata,
        pages: &BTreeSet<PageNumber>,
    ) -> Result<Vec<Redirection>> {
        let functions = self.0.iter().flat_map(|library| &library.functions);
        let used: Vec<_> =
            functions.filter(|function| pages.contains(&function.entry.page())).collect();
        if used.iter().any(|function| function.fallbacks.get().is_none()) {
            with_scratch(source, script, |player| {
                for function in used.iter().filter(|function| function.fallbacks.get().is_none()) {
                    let needs = |entry| needs_of(source, entry);
                    let found = resolver::fallbacks(player, script, function.resolver, needs)?;
                    function.fallbacks.get_or_init(|| found);
                }
                Ok(())
            })?;
        }
        let at = |level: Level| {
            let unfit = used.iter().filter(|function| level.lacks(function.needs) != 0);
            let entries = unfit.filter_map(|f| Some((f.entry, *f.fallbacks.get()?.get(&level)?)));
            Some(Redirection { level, entries: entries.collect() })
                .filter(|found| !found.entries.is_empty())
        };
        Ok(Level::ALL.into_iter().rev().filter_map(at).collect())
    }
}

/// Sends the callers of chosen functions to those of a lower level.
pub struct Redirection {
    pub level: Level,
    entries: BTreeMap<Address, Address>,
}

impl Redirection {
    /// The slots that the linker filled lead straight to the new functions. A jump at each old one catches the rest:
    /// pointers that the program has copied, and symbols that are bound within the window.
    pub fn apply(&self, process: &Process, number: PageNumber, mut page: Page) -> Page {
        match process.region_at(number.address()) {
            Some(region) if region.executable => {
                for (&from, &to) in self.entries.range(number.span().start..number.span().end) {
                    let jump = jumps::near(from, to);
                    page.change(|code| {
                        let place = code[from.offset_in_page()..].first_chunk_mut();
                        place.into_iter().for_each(|place| *place = jump);
                    });
                }
            }
            Some(region) if matches!(region.kind, RegionKind::File { .. }) && !region.shared => {
                page.change(|data| {
                    for word in data.as_chunks_mut().0 {
                        let to = self.entries.get(&Address(u64::from_le_bytes(*word)));
                        *word = to.map_or(*word, |to| to.0.to_le_bytes());
                    }
                });
            }
            _ => {}
        }
        page
    }
}
