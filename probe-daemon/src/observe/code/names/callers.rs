//! Finds the nearest named caller of a function without a name, from the direct calls in its file.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::arch::blocks::possible_calls;
use crate::observe::code::functions::{Function, Functions};

/// A caller further up than this says little about the function.
const MAX_DEPTH: usize = 6;
/// No more of a file's code is searched, and no longer function.
const MAX_BYTES: u64 = 128 << 20;
const MAX_FUNCTION_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct Callers {
    /// Each unnamed function before one that calls it, sorted.
    calls: Vec<(Function, Function)>,
    found: HashMap<Function, Option<Function>>,
}

impl Callers {
    pub fn of(file: &File, functions: &Functions) -> Self {
        let (mut calls, mut code) = (Vec::new(), Vec::new());
        if !functions.iter().any(Function::is_named) {
            return Self::default();
        }
        for caller in functions.iter().take_while(|function| function.extent().end <= MAX_BYTES) {
            let extent = caller.extent();
            code.resize((extent.end - extent.start).min(MAX_FUNCTION_BYTES) as usize, 0);
            if file.read_exact_at(&mut code, extent.start).is_err() {
                break;
            }
            // Bytes that only look like a call hardly ever lead to the very start of a function.
            let callees = possible_calls(extent.start, &code).filter_map(|target| {
                functions.containing(target).filter(|f| f.extent().start == target)
            });
            calls
                .extend(callees.filter(|callee| !callee.is_named()).map(|callee| (callee, caller)));
        }
        calls.sort_unstable();
        calls.dedup();
        Self { calls, found: HashMap::new() }
    }

    /// Of several that are equally near, only one that is known to have run counts: the one with most `sampled` blocks.
    pub fn nearest_named(
        &mut self,
        function: Function,
        sampled: &HashMap<u64, usize>,
    ) -> Option<Function> {
        let calls = &self.calls;
        let callers_of = |callee: Function| {
            let from_first = &calls[calls.partition_point(|call| call.0 < callee)..];
            from_first.iter().take_while(move |call| call.0 == callee).map(|call| call.1)
        };
        *self.found.entry(function).or_insert_with(|| {
            let mut ring = BTreeSet::from([function]);
            for _ in 0..MAX_DEPTH {
                ring = ring.into_iter().flat_map(callers_of).collect();
                let named = Vec::from_iter(ring.iter().copied().filter(|caller| caller.is_named()));
                let ran = named.iter().filter_map(|&f| Some((sampled.get(&f.extent().start)?, f)));
                match (ran.max(), &named[..]) {
                    (Some((_, caller)), _) | (None, &[caller]) => return Some(caller),
                    _ => {}
                }
            }
            None
        })
    }
}
