//! Serves a snapshot's pages to a replay, changed where the replay cannot be like the original: clocks and spinning.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use object::{Object, ObjectSymbol};

use super::vdso_random::RandomData;
use super::{CutError, Material};
use crate::arch::clock_stubs::{self, CLOCKS};
use crate::arch::counter::{PAD_BYTES, REACH};
use crate::arch::jumps;
use crate::arch::pointers::Pointers;
use crate::arch::{cpu, decode};
use crate::model::{
    Address, Effect, PAGE_SIZE, Page, PageNumber, Pages, Region, RegionKind, Span, zero_page,
};
use crate::replay::ReplayError;
use crate::replay::memory::Access;

/// How far below its mapping the main stack may grow within a window.
const STACK_GROWTH_BYTES: u64 = 8 << 20;
/// Pads stay above the lowest addresses, which cannot be mapped.
const LOWEST_PAD: Address = Address(1 << 20);

/// What the clocks read at a snapshot.
#[derive(Debug, Clone, Copy)]
pub struct Clocks {
    nanoseconds: [u64; CLOCKS as usize],
    pub time_stamp: u64,
    random: Option<RandomData>,
}

impl Clocks {
    /// The clocks as process `pid` would read them now.
    pub fn of(pid: nix::unistd::Pid) -> Self {
        let read = |id: usize| {
            let clock = match id as i32 {
                libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID => {
                    ClockId::pid_cpu_clock_id(pid).ok()?
                }
                id => ClockId::from_raw(id),
            };
            Some(Duration::from(clock_gettime(clock).ok()?).as_nanos() as u64)
        };
        Self {
            nanoseconds: std::array::from_fn(|id| read(id).unwrap_or(0)),
            time_stamp: cpu::time_stamp(),
            random: RandomData::now(),
        }
    }
}

pub struct Source<'a> {
    material: &'a Material<'a>,
    /// What the program uses, or will in this window, in order of their starts.
    taken: Vec<Span>,
    clock: Address,
    pub changes: Changes,
}

/// How the memory differs from the snapshot's.
#[derive(Default)]
pub struct Changes {
    /// The virtual clock's pages, the vDSO with its entries pointed at them, and what running on has changed.
    replaced: Pages,
    /// What calls have cleared while it ran on, and holds zeros unless it has been replaced since.
    cleared: Vec<Span>,
}

impl Changes {
    /// Running on has `cleared` some spans, and left these pages `changed`.
    pub fn add(&mut self, cleared: &[Span], changed: Pages) {
        self.replaced.retain(|page, _| !cleared.iter().any(|span| span.contains(page.address())));
        self.cleared.extend(cleared);
        self.replaced.extend(changed);
    }
}

impl<'a> Source<'a> {
    pub fn new(material: &'a Material<'a>) -> Result<Self, CutError> {
        let regions = &material.process.regions;
        let fresh =
            material.calls.iter().flat_map(|call| &call.effects).filter_map(
                |effect| match effect {
                    Effect::Fresh(span) => Some(*span),
                    Effect::Write { .. } => None,
                },
            );
        let mut taken: Vec<_> = regions.iter().map(extent).chain(fresh).collect();
        taken.sort_unstable();
        let mut source = Self { material, taken, clock: Address(0), changes: Changes::default() };

        let vdso =
            regions.iter().find(|region| region.kind == RegionKind::Vdso).map(|region| region.span);
        source.clock =
            source.pad_near(vdso.map_or(LOWEST_PAD, |vdso| vdso.start)).ok_or(CutError::NoSite)?;
        let clock = Span::at(source.clock, PAD_BYTES);
        source.taken.insert(source.taken.partition_point(|span| *span < clock), clock);
        let readings = [&[0; 8], bytemuck::bytes_of(&material.clocks.nanoseconds)].concat();
        source.replace(source.clock, &clock_stubs::CODE);
        source.replace(clock_stubs::elapsed_at(source.clock), &readings);
        if let Some(vdso) = vdso {
            source.redirect(vdso).ok_or(ReplayError::Stray(vdso.start))?;
            source.supply_random_data(vdso);
        }
        Ok(source)
    }

    pub fn clock(&self) -> Address {
        self.clock
    }

    /// The snapshot's own bytes, as far as they can be read.
    pub fn bytes(&self, span: Span) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (number, page) in span.pages().map_while(|number| Some((number, self.read(number)?))) {
            let part = span.intersection(number.span()).unwrap_or_default();
            bytes.extend(&page[part.start.offset_in_page()..][..part.len() as usize]);
        }
        bytes
    }

    /// Replaces the pages from `address` on with `bytes`, and zeros after them.
    fn replace(&mut self, address: Address, bytes: &[u8]) {
        for (page, bytes) in
            Span::at(address, bytes.len() as u64).pages().zip(bytes.chunks(PAGE_SIZE))
        {
            let mut contents = [0; PAGE_SIZE];
            contents[..bytes.len()].copy_from_slice(bytes);
            self.changes.replaced.insert(page, Page::new(contents));
        }
    }

    /// Points the vDSO's clock functions at the stubs. A thread that is already inside one finds the kernel's
    /// clock pages blank, and falls back to the system call.
    fn redirect(&mut self, vdso: Span) -> Option<()> {
        let pages = vdso.pages().map(|page| self.read(page)).collect::<Option<Vec<_>>>()?;
        let original: Vec<u8> = pages.iter().flat_map(|page| **page).collect();
        let mut image = original.clone();
        for symbol in object::File::parse(&*original).ok()?.dynamic_symbols() {
            let Some((_, stub)) =
                clock_stubs::ENTRIES.iter().find(|(name, _)| symbol.name() == Ok(name))
            else {
                continue;
            };
            let entry = vdso.start + symbol.address();
            let jump = jumps::near(entry, self.clock + *stub);
            let inside = Span::at(entry + 1, jump.len() as u64 - 1);
            if !self
                .material
                .process
                .threads
                .iter()
                .any(|thread| inside.contains(thread.registers.instruction_pointer()))
            {
                image
                    .get_mut(symbol.address() as usize..)?
                    .get_mut(..jump.len())?
                    .copy_from_slice(&jump);
            }
        }
        self.replace(vdso.start, &image);
        Some(())
    }

    fn supply_random_data(&mut self, vdso: Span) {
        let Some(RandomData { offset, bytes }) = self.material.clocks.random else { return };
        let place = vdso.start + offset;
        // A program that was restarted under another kernel has no such pages there.
        if self.material.process.region_at(place).is_some_and(|r| r.kind == RegionKind::Vvar) {
            let before = vec![0; place.offset_in_page()];
            self.replace(place.page().address(), &[&before[..], &bytes].concat());
        }
    }

    fn read(&self, page: PageNumber) -> Option<Page> {
        self.material.memory.page(page).ok()
    }

    pub fn page(&self, page: PageNumber, access: Access) -> Option<Page> {
        if let Some(contents) = self.changes.replaced.get(&page) {
            return Some(contents.clone());
        } else if self.changes.cleared.iter().any(|span| span.contains(page.address())) {
            return Some(zero_page());
        }
        let regions = &self.material.process.regions;
        let region =
            regions.get(regions.partition_point(|region| region.span.end <= page.address()))?;
        if region.kind == RegionKind::Vvar || !region.span.contains(page.address()) {
            return extent(region).contains(page.address()).then(zero_page);
        }
        let mut contents = self.read(page)?;
        if access == Access::Execute {
            contents.change(|code| {
                decode::replace_pauses(code);
                decode::replace_protection_keys(code);
            });
        }
        Some(if contents == zero_page() { zero_page() } else { contents })
    }

    /// The two unused pages that are nearest to `site`, if they are within a jump of it.
    pub fn pad_near(&self, site: Address) -> Option<Address> {
        let mut free_from = LOWEST_PAD;
        let mut pads = Vec::new();
        for span in &self.taken {
            if span.start >= free_from + PAD_BYTES {
                pads.extend([free_from, Address(span.start.0 - PAD_BYTES)]);
            }
            free_from = free_from.max(span.end);
        }
        // Runtimes reserve address space around their code. The far end of a reservation is the last that they use.
        let reserved = self
            .material
            .process
            .regions
            .iter()
            .filter(|region| !region.readable && !region.executable);
        let far_ends = reserved
            .filter(|region| region.span.len() > STACK_GROWTH_BYTES)
            .map(|r| Address(r.span.end.0 - PAD_BYTES));
        let distance = |pad: &Address| pad.0.abs_diff(site.0);
        let nearest = |pads: Vec<Address>| {
            pads.into_iter()
                .filter(|pad| *pad != self.clock)
                .min_by_key(distance)
                .filter(|pad| distance(pad) < REACH)
        };
        nearest(pads).or_else(|| nearest(far_ends.collect()))
    }
}

/// A region, and the room that it may grow into.
fn extent(region: &Region) -> Span {
    let growth = if region.kind == RegionKind::Stack { STACK_GROWTH_BYTES } else { 0 };
    Span { start: Address(region.span.start.0.saturating_sub(growth)), end: region.span.end }
}
