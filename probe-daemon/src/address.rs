//! Places in another process's memory.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

pub const PAGE_SIZE: usize = 4096;
pub const PAGE_BYTES: u64 = PAGE_SIZE as u64;
pub(crate) const HUGE_PAGE_BYTES: u64 = 2 << 20;

/// A virtual address in a watched or replayed process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address(pub u64);

impl Address {
    pub fn page(self) -> PageNumber {
        PageNumber(self.0 / PAGE_BYTES)
    }

    pub fn offset_in_page(self) -> usize {
        (self.0 % PAGE_BYTES) as usize
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    fn sub(self, other: Self) -> u64 {
        self.0.wrapping_sub(other.0)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// An address divided by the page size.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PageNumber(pub u64);

impl PageNumber {
    pub fn address(self) -> Address {
        Address(self.0.wrapping_mul(PAGE_BYTES))
    }

    pub fn span(self) -> Span {
        Span::at(self.address(), PAGE_BYTES)
    }
}

/// The addresses from `start` up to, but not including, `end`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Span {
    pub start: Address,
    pub end: Address,
}

impl Span {
    pub fn at(start: Address, bytes: u64) -> Self {
        Self { start, end: Address(start.0.saturating_add(bytes)) }
    }

    pub fn len(self) -> u64 {
        self.end.0.saturating_sub(self.start.0)
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn contains(self, address: Address) -> bool {
        self.start <= address && address < self.end
    }

    /// The addresses in both spans, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) })
            .filter(|s| !s.is_empty())
    }

    /// Every page that holds a byte of the span.
    pub fn pages(self) -> impl Iterator<Item = PageNumber> {
        let end = if self.is_empty() { 0 } else { self.end.0.div_ceil(PAGE_BYTES) };
        (self.start.page().0..end).map(PageNumber)
    }
}
