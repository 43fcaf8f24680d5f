//! Whose code a window runs, what that needs of a CPU, and the variants of the window for CPUs that have less.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Address, Marker, PAGE_SIZE, PageNumber, Window, WindowEntry};
use crate::arch::level::Level;

/// What users are told of code that no file holds.
pub(crate) const GENERATED_CODE: &str = "generated code";

/// It is empty in a probe from before levels were recorded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WindowCode {
    /// The level for which the program chose its code: the origin's, or the one that it was held to.
    pub chosen_for: Option<Level>,
    /// Whether the runtimes' switches held it to that level.
    pub held: bool,
    pub libraries: Vec<Library>,
    /// The share of the timed part that is spent in code above each level.
    pub share_above: BTreeMap<Level, f32>,
    /// The highest level first.
    pub variants: Vec<Variant>,
    /// Those of the window's pages that only its variants touch.
    pub variant_pages: Vec<PageNumber>,
}

/// A file, or generated code. The functions that glibc chooses by the CPU count apart from the rest of their file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Library {
    pub name: String,
    /// Its name in the table of runtimes, if it is one that chooses code by the CPU.
    pub runtime: Option<String>,
    pub cpu_features: Vec<String>,
    /// The share of the timed part that is spent in it, and in its vector code.
    pub share: f32,
    pub vector_share: f32,
}

/// The same work as the window's, by the functions that glibc chooses at a lower level.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    pub level: Level,
    pub cpu_features: Vec<String>,
    pub patches: Vec<Patch>,
    pub end: Marker,
    pub digest: u64,
}

/// Bytes that replace some of one of the window's pages.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Patch {
    pub address: Address,
    pub bytes: ByteBuf,
}

impl WindowCode {
    /// What a CPU that `has` certain features runs: the window itself (`None`), or its best variant.
    /// Failing that, the fewest features that it would need besides.
    pub fn choose<'a>(
        &'a self,
        entry: &'a WindowEntry,
        has: impl Fn(&str) -> bool,
    ) -> Result<Option<&'a Variant>, Vec<&'a str>> {
        let variants = self.variants.iter().map(|variant| (Some(variant), &variant.cpu_features));
        let missing = |(choice, features): (_, &'a Vec<String>)| {
            (choice, Vec::from_iter(features.iter().map(String::as_str).filter(|name| !has(name))))
        };
        let choices = [(None, &entry.cpu_features)].into_iter().chain(variants).map(missing);
        let (choice, missing) =
            choices.min_by_key(|(_, missing)| missing.len()).unwrap_or_default();
        if missing.is_empty() { Ok(choice) } else { Err(missing) }
    }
}

/// What the variants of these windows take before compression: their own pages and patches, each counted once.
pub(crate) fn variant_bytes(windows: &[WindowCode]) -> u64 {
    let pages: HashSet<_> = windows.iter().flat_map(|code| &code.variant_pages).collect();
    let patches =
        windows.iter().flat_map(|code| &code.variants).flat_map(|variant| &variant.patches);
    let patches: HashSet<_> = patches.map(|patch| (patch.address, &patch.bytes)).collect();
    (pages.len() * PAGE_SIZE + patches.iter().map(|(_, bytes)| bytes.len()).sum::<usize>()) as u64
}

impl Variant {
    /// Turns its window into it. `None` if a patch lies outside the window's pages.
    pub fn apply(&self, window: &mut Window) -> Option<()> {
        for Patch { address, bytes } in &self.patches {
            let place = address.offset_in_page()..address.offset_in_page() + bytes.len();
            let page = window.pages.get_mut(&address.page()).filter(|_| place.end <= PAGE_SIZE)?;
            page.change(|contents| contents[place].copy_from_slice(bytes));
        }
        let course = &mut window.script.course;
        // It retires other instructions, so only its markers end it.
        (course.end, course.digest, course.counts) = (self.end.clone(), self.digest, None);
        Some(())
    }
}
