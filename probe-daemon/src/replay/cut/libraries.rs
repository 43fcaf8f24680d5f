//! Says whose code a window runs: each library's share of its time, and the features that each needs.

use std::collections::BTreeMap;

use super::ifunc::Ifuncs;
use super::source::Source;
use crate::arch::level::Level;
use crate::arch::level::switches::{GLIBC, GO, Runtime};
use crate::arch::{cpu, decode};
use crate::model::{
    Address, GENERATED_CODE, Library, PAGE_BYTES, Process, RegionKind, Span, Window,
};

/// The type and the owner of the note that holds a Go program's build id.
const GO_NOTE: &[u8] = b"\x04\0\0\0Go\0\0";

/// A library's name, and its runtime's.
pub type Owner<'a> = (&'a str, Option<&'static str>);

pub struct Owners {
    pub ifuncs: Ifuncs,
    /// The runtime of each file that is one.
    runtimes: BTreeMap<String, &'static str>,
    generator: Option<&'static str>,
}

impl Owners {
    pub fn new(source: &Source, process: &Process, ifuncs: Ifuncs) -> Self {
        let files = process.regions.iter().filter_map(|region| match &region.kind {
            RegionKind::File { path, offset: 0 } => Some((path.as_str(), region.span.start)),
            _ => None,
        });
        let mut runtimes: BTreeMap<_, _> = (files.clone())
            .filter_map(|(path, _)| {
                Some((path.into(), Runtime::among([path].into_iter()).next()?.name))
            })
            .collect();
        // The program's own file lies lowest.
        let is_go = |start| {
            memchr::memmem::find(&source.bytes(Span::at(start, PAGE_BYTES)), GO_NOTE).is_some()
        };
        runtimes.extend(
            files.clone().take(1).filter(|file| is_go(file.1)).map(|file| (file.0.into(), GO)),
        );
        let generator =
            Runtime::among(files.map(|file| file.0)).find(|runtime| runtime.generates_code);
        Self { ifuncs, runtimes, generator: generator.map(|runtime| runtime.name) }
    }

    pub fn of<'a>(&self, process: &'a Process, address: Address) -> Owner<'a> {
        match process.region_at(address).map(|region| &region.kind) {
            Some(RegionKind::File { path, .. }) => {
                let chosen = self.ifuncs.contains(address).then_some(GLIBC);
                (
                    path.rsplit('/').next().unwrap_or_default(),
                    chosen.or(self.runtimes.get(path).copied()),
                )
            }
            Some(RegionKind::Vdso) => ("the vDSO", None),
            _ => (GENERATED_CODE, self.generator),
        }
    }

    /// From the `needs` of instructions and from `samples` in time.
    pub fn libraries(
        &self,
        window: &Window,
        needs: &[(Address, u64)],
        samples: &[Address],
    ) -> Vec<Library> {
        let process = &window.script.process;
        let mut found = BTreeMap::<Owner, (u64, f32, f32)>::new();
        needs
            .iter()
            .for_each(|&(at, needs)| found.entry(self.of(process, at)).or_default().0 |= needs);
        for &at in samples {
            let (_, share, vector_share) = found.entry(self.of(process, at)).or_default();
            *share += 1.0 / samples.len() as f32;
            *vector_share +=
                f32::from(decode::is_vector_code(code_at(window, at))) / samples.len() as f32;
        }
        let library = |((name, runtime), (needs, share, vector_share)): (Owner, _)| Library {
            name: name.into(),
            runtime: runtime.map(String::from),
            cpu_features: cpu::names(needs),
            share,
            vector_share,
        };
        found.into_iter().map(library).collect()
    }
}

fn code_at(window: &Window, address: Address) -> &[u8] {
    window.pages.get(&address.page()).map_or(&[], |page| &page[address.offset_in_page()..])
}

/// The share of the `samples` in code above each level. Without samples, all of it may be.
pub fn share_above(window: &Window, samples: &[Address]) -> BTreeMap<Level, f32> {
    let needs = |&at: &Address| {
        decode::next_few(code_at(window, at)).fold(0, |all, i| all | cpu::needs(&i))
    };
    let needs: Vec<u64> = samples.iter().map(needs).collect();
    let share = |level: Level| match needs.iter().filter(|&&needs| level.lacks(needs) != 0).count()
    {
        _ if needs.is_empty() => 1.0,
        above => above as f32 / needs.len() as f32,
    };
    Level::ALL.map(|level| (level, share(level))).into()
}
