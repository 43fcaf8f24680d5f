//! A sandbox's memory: either a window's pages, all loaded beforehand, or a snapshot's, each loaded when first touched.

use std::borrow::Cow;
use std::collections::BTreeSet;

use probe_common::hash;
use probe_common::replay::{self as protocol, RESERVED_END, RESERVED_START, USER_END};

use super::sandbox::Sandbox;
use super::{ReplayError, Result};
use crate::arch::cpu;
use crate::model::{
    Address, HUGE_PAGE_BYTES, PAGE_BYTES, Page, PageNumber, Pages, Span, Window, zero_page,
};

/// The usual `vm.mmap_min_addr`.
const LOWEST: u64 = 0x1_0000;
/// A window gets no more than this in huge pages, since each must be cleared before the window runs.
const MAX_HUGE_BYTES: u64 = 256 << 20;
/// Runs of pages this close share a mapping.
const SMALL_GAP_BYTES: u64 = 16 * PAGE_BYTES;
/// Under the usual `vm.max_map_count` of 65,530.
const MAX_MAPPINGS: usize = 50_000;
/// The unit in which memory is put under userfaultfd.
const WATCHED_BYTES: u64 = 64 << 20;
/// Room for the runtime itself in the limit on the address space.
const RUNTIME_BYTES: u64 = 16 << 20;

/// How the pages that a window touches are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TouchedTier {
    Userfaultfd,
    /// Nothing is mapped, and each fault maps one page.
    Faults,
}

/// `PROBE_TOUCHED=faults` forces the last tier.
fn userfaultfd_wanted() -> bool {
    std::env::var_os("PROBE_TOUCHED").is_none_or(|tier| tier != "faults")
}

/// The tier that this machine gives, or why it cannot replay at all.
pub fn touched_tier() -> Result<TouchedTier> {
    let sandbox = Sandbox::start(RUNTIME_BYTES, userfaultfd_wanted())?;
    Ok(if sandbox.has_userfaultfd() { TouchedTier::Userfaultfd } else { TouchedTier::Faults })
}

/// Why a page was first needed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Execute,
    /// Probe needed it, to answer a call or to plant a marker.
    Probe,
}

/// Gives the contents of a page that is touched for the first time, or `None` if there is no such page.
pub type Source<'a> = &'a dyn Fn(PageNumber, Access) -> Option<Page>;

struct OnDemand<'a> {
    source: Source<'a>,
    /// Every page so far, in the order of first touch.
    order: Vec<(PageNumber, Access)>,
    watched: BTreeSet<u64>,
    /// What calls have cleared in this run. A page first touched in there holds zeros.
    cleared: Vec<Span>,
}

pub struct Memory<'a> {
    pub sandbox: Sandbox,
    /// What each page held at the snapshot.
    pages: Cow<'a, Pages>,
    on_demand: Option<OnDemand<'a>>,
    /// The mappings of small pages, in which only the window's own may be resident.
    mappings: Vec<Span>,
    /// Pages made inaccessible, so that their first touch shows.
    hidden: BTreeSet<PageNumber>,
    /// The share of the pages that start outside the caches.
    cold_share: f64,
}

fn mappable(page: PageNumber) -> bool {
    (LOWEST / PAGE_BYTES..USER_END / PAGE_BYTES).contains(&page.0)
        && !(RESERVED_START..RESERVED_END).contains(&page.address().0)
}

/// The aligned block of `bytes` around `address`, as far as it can be mapped.
fn block_around(address: Address, bytes: u64) -> Span {
    let start = address.0 / bytes * bytes;
    Span { start: Address(start.max(LOWEST)), end: Address((start + bytes).min(USER_END)) }
}

/// Joins ascending spans that are at most `gap` apart.
fn join(spans: impl IntoIterator<Item = Span>, gap: u64) -> Vec<Span> {
    let mut joined: Vec<Span> = Vec::new();
    for span in spans {
        match joined.last_mut() {
            Some(last) if span.start <= last.end + gap => last.end = span.end,
            _ => joined.push(span),
        }
    }
    joined
}

/// The mappings that a window needs: of small pages, and of huge ones, which go over them.
fn lay_out(window: &Window) -> (Vec<Span>, Vec<Span>) {
    let in_huge_region = |block: &Span| {
        let region = window.script.process.region_at(block.start);
        region.is_some_and(|region| region.huge && region.span.intersection(*block) == Some(*block))
    };
    let mut blocks: Vec<_> =
        window.pages.keys().map(|page| block_around(page.address(), HUGE_PAGE_BYTES)).collect();
    blocks.dedup();
    let huge = join(
        blocks.into_iter().filter(in_huge_region).take((MAX_HUGE_BYTES / HUGE_PAGE_BYTES) as usize),
        0,
    );

    let small_pages =
        window.pages.keys().filter(|page| !huge.iter().any(|span| span.contains(page.address())));
    let (mut small, mut gap) =
        (join(small_pages.map(|page| page.span()), SMALL_GAP_BYTES), SMALL_GAP_BYTES);
    while small.len() > MAX_MAPPINGS && gap < HUGE_PAGE_BYTES / 2 {
        gap *= 2;
        small = join(small, gap);
    }
    (small, huge)
}

impl<'a> Memory<'a> {
    fn new(sandbox: Sandbox, pages: Cow<'a, Pages>) -> Self {
        Self {
            sandbox,
            pages,
            on_demand: None,
            mappings: Vec::new(),
            hidden: BTreeSet::new(),
            cold_share: 0.0,
        }
    }

    /// Maps a window's pages. [`reset`](Self::reset) fills them.
    pub fn of_window(window: &'a Window) -> Result<Self> {
        if !window.pages.keys().all(|&page| mappable(page)) {
            return Err(ReplayError::Malformed("a page lies outside the address space"));
        }
        let (small, huge) = lay_out(window);
        let bytes = small.iter().chain(&huge).map(|span| span.len()).sum::<u64>();
        let mut memory =
            Self::new(Sandbox::start(bytes + RUNTIME_BYTES, false)?, Cow::Borrowed(&window.pages));
        small.iter().try_for_each(|&span| memory.sandbox.map(span, protocol::MAP_SMALL))?;
        huge.iter().try_for_each(|&span| memory.sandbox.map(span, protocol::MAP_HUGE))?;
        memory.mappings = small;
        // Loading leaves a window in the last cache, where only as much of the real program was as fitted.
        memory.cold_share = 1.0
            - cpu::last_cache_bytes() as f64 / window.script.course.resident_bytes.max(1) as f64;
        Ok(memory)
    }

    /// Starts with nothing, and loads from `source`.
    pub fn on_demand(source: Source<'a>) -> Result<Self> {
        Ok(Self::on_demand_in(Self::empty_sandbox()?, source))
    }

    pub(super) fn empty_sandbox() -> Result<Sandbox> {
        Sandbox::start(libc::RLIM_INFINITY, userfaultfd_wanted())
    }

    /// The same, in an [`empty_sandbox`](Self::empty_sandbox) that has been started already.
    pub(super) fn on_demand_in(sandbox: Sandbox, source: Source<'a>) -> Self {
        let mut memory = Self::new(sandbox, Cow::default());
        memory.on_demand = Some(OnDemand {
            source,
            order: Vec::new(),
            watched: BTreeSet::new(),
            cleared: Vec::new(),
        });
        memory
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// The pages loaded on demand, in the order of their first touch.
    pub fn order(&self) -> &[(PageNumber, Access)] {
        self.on_demand.as_ref().map_or(&[], |on_demand| &on_demand.order)
    }

    /// What calls have cleared in this run, where pages are loaded on demand.
    pub(super) fn cleared(&self) -> &[Span] {
        self.on_demand.as_ref().map_or(&[], |on_demand| &on_demand.cleared)
    }

    /// Puts every page back as it was at the snapshot.
    pub fn reset(&mut self) -> Result<()> {
        std::mem::take(&mut self.hidden)
            .into_iter()
            .try_for_each(|page| self.sandbox.protect(page, true))?;
        if let Some(on_demand) = &mut self.on_demand {
            on_demand.cleared.clear();
        }
        for (&page, contents) in self.pages.iter() {
            if (hash::mix(0, page.0) as f64) < self.cold_share * u64::MAX as f64 {
                self.sandbox.write_cold(page, contents)?;
            } else {
                self.sandbox.write(page.address(), &contents[..])?;
            }
        }
        Ok(())
    }

    pub fn hide(&mut self, page: PageNumber) -> Result<()> {
        self.require(page, Access::Probe)?;
        self.hidden.insert(page);
        self.sandbox.protect(page, false)
    }

    pub(super) fn is_hidden(&self, page: PageNumber) -> bool {
        self.hidden.contains(&page)
    }

    pub fn hide_all(&mut self) -> Result<()> {
        Vec::from_iter(self.pages.keys().copied()).into_iter().try_for_each(|page| self.hide(page))
    }

    /// The pages that differ from the snapshot's, or that a call has cleared on the way, as they are now.
    pub fn changed_pages(&mut self) -> Result<Pages> {
        let mut changed = Pages::new();
        // Each read is a round trip to the sandbox.
        for run in join(self.pages.keys().map(|page| page.span()), 0) {
            for (number, &now) in run.pages().zip(self.read(run)?.as_chunks().0) {
                let was_cleared = self.cleared().iter().any(|span| span.contains(number.address()));
                let differs = was_cleared || now != *self.pages[&number];
                changed.extend(differs.then(|| (number, Page::new(now))));
            }
        }
        Ok(changed)
    }

    /// Lets the replayed code go on after a fault on `page`.
    pub fn resolve_fault(&mut self, page: PageNumber, access: Access) -> Result<()> {
        if self.hidden.remove(&page) {
            self.sandbox.protect(page, true)
        } else if self.pages.contains_key(&page) {
            Err(ReplayError::Stray(page.address()))
        } else {
            self.require(page, access)
        }
    }

    fn require(&mut self, page: PageNumber, access: Access) -> Result<()> {
        if self.pages.contains_key(&page) {
            return Ok(());
        }
        let contents = self.on_demand.as_ref().and_then(|on_demand| {
            let cleared = on_demand.cleared.iter().any(|span| span.contains(page.address()));
            if cleared { Some(zero_page()) } else { (on_demand.source)(page, access) }
        });
        self.load(page, access, contents.ok_or(ReplayError::Stray(page.address()))?)
    }

    pub(super) fn load_all(&mut self, span: Span) -> Result<()> {
        span.pages().try_for_each(|page| self.require(page, Access::Probe))
    }

    /// Makes sure that `page` is there, for a caller who does not care what it holds.
    pub fn require_blank(&mut self, page: PageNumber) -> Result<()> {
        if self.pages.contains_key(&page) {
            Ok(())
        } else {
            self.load(page, Access::Probe, zero_page())
        }
    }

    fn load(&mut self, page: PageNumber, access: Access, contents: Page) -> Result<()> {
        if self.order().len() > MAX_MAPPINGS && !self.sandbox.has_userfaultfd() {
            self.bridge(page)?;
        }
        let on_demand = self
            .on_demand
            .as_mut()
            .filter(|_| mappable(page))
            .ok_or(ReplayError::Stray(page.address()))?;
        on_demand.order.push((page, access));
        if self.sandbox.has_userfaultfd()
            && on_demand.watched.insert(page.address().0 / WATCHED_BYTES)
        {
            self.sandbox.map(block_around(page.address(), WATCHED_BYTES), protocol::MAP_WATCHED)?;
        }
        self.sandbox.supply(page, &contents)?;
        self.pages.to_mut().insert(page, contents);
        Ok(())
    }

    /// Each run of pages is a mapping in the last tier. Loading the gap to a near neighbour keeps them under the limit.
    /// It must come before the page: the kernel never joins two mappings that have both been written.
    fn bridge(&mut self, page: PageNumber) -> Result<()> {
        let below = self.pages.range(..page).next_back().map(|(below, _)| below.span().end);
        let gap = below
            .map(|start| Span { start, end: page.address() })
            .filter(|gap| gap.len() <= SMALL_GAP_BYTES);
        for page in gap.into_iter().flat_map(Span::pages) {
            match self.require(page, Access::Probe) {
                Ok(()) | Err(ReplayError::Stray(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Runs `action` with all of `span` loaded and accessible.
    fn reach<T>(
        &mut self,
        span: Span,
        action: impl FnOnce(&mut Sandbox) -> Result<T>,
    ) -> Result<T> {
        self.load_all(span)?;
        let hidden: Vec<_> = span.pages().filter(|page| self.hidden.contains(page)).collect();
        hidden.iter().try_for_each(|&page| self.sandbox.protect(page, true))?;
        let result = action(&mut self.sandbox)?;
        hidden.iter().try_for_each(|&page| self.sandbox.protect(page, false))?;
        Ok(result)
    }

    pub fn read(&mut self, span: Span) -> Result<Vec<u8>> {
        if span.is_empty() {
            Ok(Vec::new())
        } else {
            self.reach(span, |sandbox| sandbox.read(span))
        }
    }

    pub fn read_array<const N: usize>(&mut self, address: Address) -> Result<[u8; N]> {
        self.read(Span::at(address, N as u64))?.try_into().map_err(|_| ReplayError::Stray(address))
    }

    /// Loads its page as one that is executed.
    pub fn read_code_byte(&mut self, address: Address) -> Result<u8> {
        self.require(address.page(), Access::Execute)?;
        self.read_array(address).map(|[byte]| byte)
    }

    pub fn read_word(&mut self, address: Address) -> Result<u64> {
        self.read_array(address).map(u64::from_le_bytes)
    }

    /// Reads `bytes` of code at `address`, or fewer where they run into a page that is not loaded.
    pub fn read_code(&mut self, address: Address, bytes: u64) -> Result<Vec<u8>> {
        let mut span = Span::at(address, bytes);
        if let Some(missing) = span.pages().find(|page| !self.pages.contains_key(page)) {
            span.end = missing.address();
        }
        self.read(span)
    }

    pub fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let span = Span::at(address, bytes.len() as u64);
        let mut covered =
            span.pages().filter(|page| span.intersection(page.span()) == Some(page.span()));
        covered.try_for_each(|page| self.require_blank(page))?;
        if span.is_empty() {
            Ok(())
        } else {
            self.reach(span, |sandbox| sandbox.write(address, bytes))
        }
    }

    /// Fills whole pages with zeros. Those that the window never touches cost nothing.
    pub fn clear(&mut self, span: Span) -> Result<()> {
        if let Some(on_demand) = &mut self.on_demand {
            on_demand.cleared.push(span);
        }
        let from_start = self.pages.range(span.start.page()..).map(|(&page, _)| page);
        let loaded: Vec<_> = from_start.take_while(|page| page.address() < span.end).collect();
        loaded
            .into_iter()
            .try_for_each(|page| self.reach(page.span(), |sandbox| sandbox.zero(page)))
    }

    /// A hash for each page, in address order.
    pub fn hashes(&mut self) -> Result<Vec<u64>> {
        std::mem::take(&mut self.hidden)
            .into_iter()
            .try_for_each(|page| self.sandbox.protect(page, true))?;
        self.sandbox.hash_pages(&self.pages.keys().copied().collect::<Vec<_>>())
    }

    /// Drops the pages in the gaps, and the window's own with them until the next [`reset`](Self::reset).
    pub(super) fn forget_strays(&mut self) -> Result<()> {
        self.mappings.iter().try_for_each(|&span| self.sandbox.map(span, protocol::MAP_SMALL))
    }

    /// Checks the gaps inside mappings, where a touch raises no signal.
    pub fn check_no_strays(&mut self) -> Result<()> {
        let own = self
            .mappings
            .iter()
            .map(|span| self.pages.range(span.start.page()..span.end.page()).count() as u64);
        if self.sandbox.count_resident(&self.mappings)? > own.sum() {
            Err(ReplayError::StrayUnseen)
        } else {
            Ok(())
        }
    }
}
