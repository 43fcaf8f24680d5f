//! Runs a snapshot on until no thread is inside a function that glibc chose, so that another can take its place.

use super::{Ifuncs, with_scratch};
use crate::arch::VectorState;
use crate::arch::pointers::Pointers;
use crate::model::{Address, Pages, Thread, WindowMetadata};
use crate::replay::cut::source::Source;
use crate::replay::player::{Halt, Player};
use crate::replay::{ReplayError, Result};

/// A call that ends within this many pages moves the window by no more than a millisecond.
const FEW_PAGES: usize = 2048;
/// A longer one is run to its end only if the program then makes it again, or windows would avoid such calls.
const MOST_PAGES: usize = 34_000;
const AGAIN_SECONDS: f64 = 1e-3;
const LONG_CALL_PAGES: usize = 128;
/// About what a hidden page adds to the clock.
const TOUCH_SECONDS: f64 = 5e-6;
/// The snapshot of a larger process is a living fork, which costs the program for as long as this takes.
const LARGE_BYTES: u64 = 512 << 20;
const LIMIT_SECONDS: f64 = 0.5;
/// Each helper that a function calls takes a stop to return from.
const MAX_EXITS: usize = 1000;

/// Keeps a window's markers out of the chosen functions, by running their calls to the end.
#[derive(Clone, Copy)]
pub struct WholeCalls<'a> {
    pub ifuncs: &'a Ifuncs,
    /// How many more pages a call may touch on the way.
    pages: usize,
}

/// Changes the threads' registers in `script`, and their memory in `source`. `None` if one cannot leave.
pub fn leave<'a>(
    ifuncs: &'a Ifuncs,
    source: &mut Source,
    script: &mut WindowMetadata,
) -> Result<Option<WholeCalls<'a>>> {
    let (first, mut calls) = (script.course.first_thread, WholeCalls { ifuncs, pages: FEW_PAGES });
    for index in 0..script.process.threads.len() {
        let thread = &script.process.threads[index];
        if !thread.running || !ifuncs.contains(thread.registers.instruction_pointer()) {
            continue;
        }
        script.course.first_thread = index as u32;
        let outcome = with_scratch(source, script, |player| run_on(&mut calls, player, script));
        script.course.first_thread = first;
        match outcome {
            Ok((thread, pages)) => {
                script.process.threads[index] = thread;
                source.changes.add(&[], pages);
            }
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => return Err(error),
            // A partial copy lacks the pages of a thread that the window never turns to.
            Err(ReplayError::Stray(_)) if index as u32 != first => {
                script.process.threads[index].running = false;
            }
            Err(error) => {
                tracing::debug!(%error, "a thread stays inside a function of glibc's");
                return Ok(None);
            }
        }
    }
    Ok(Some(calls))
}

impl WholeCalls<'_> {
    /// Runs on until the player is in no chosen function, and says whether it was in one.
    pub fn finish(self, player: &mut Player) -> Result<bool> {
        let (deadline, most_pages) =
            (player.seconds() + LIMIT_SECONDS, player.memory.order().len() + self.pages);
        for stops in 0..MAX_EXITS {
            let Some(function) = self.ifuncs.function_at(player.instruction_pointer()) else {
                return Ok(stops > 0);
            };
            function.exits.iter().try_for_each(|&exit| plant(player, exit))?;
            run_to_breakpoint(player, deadline, most_pages)?;
            function.exits.iter().try_for_each(|&exit| player.remove_breakpoint(exit))?;
            while player.step()? != Halt::Stepped {}
        }
        Err(ReplayError::MarkerMissed)
    }
}

fn run_to_breakpoint(player: &mut Player, deadline: f64, most_pages: usize) -> Result<()> {
    loop {
        match player.advance(deadline)? {
            Halt::Breakpoint(_) => return Ok(()),
            Halt::Touched(_) if player.memory.order().len() <= most_pages => {}
            _ => return Err(ReplayError::MarkerMissed),
        }
    }
}

fn plant(player: &mut Player, at: Address) -> Result<()> {
    let original = player.memory.read_code_byte(at)?;
    player.plant_breakpoint(at, original)
}

/// The thread once it has left, and the pages that it has changed.
fn run_on(
    calls: &mut WholeCalls,
    player: &mut Player,
    script: &WindowMetadata,
) -> Result<(Thread, Pages)> {
    let most_pages =
        if script.course.resident_bytes > LARGE_BYTES { FEW_PAGES } else { MOST_PAGES };
    WholeCalls { pages: most_pages, ..*calls }.finish(player)?;
    let thread = Thread {
        registers: *player.threads.registers(),
        vector: VectorState::from_area(&player.memory.sandbox.vector_area()?),
        ..script.process.threads[script.course.first_thread as usize].clone()
    };
    let pages = player.memory.changed_pages()?;
    let touched = player.memory.order().len();
    if touched > LONG_CALL_PAGES && soon_inside_again(calls.ifuncs, player)? {
        calls.pages = most_pages;
    } else if touched > FEW_PAGES {
        return Err(ReplayError::MarkerMissed);
    }
    Ok((thread, pages))
}

/// Whether the program's next work is another long call: it touches new pages, and nearly all from such functions.
fn soon_inside_again(ifuncs: &Ifuncs, player: &mut Player) -> Result<bool> {
    let (mut inside, mut outside) = (0, 0);
    // The pages of the call that has just ended would not show their touches.
    player.memory.hide_all()?;
    let mut deadline = player.seconds() + AGAIN_SECONDS;
    while inside < LONG_CALL_PAGES && outside < LONG_CALL_PAGES {
        match player.advance(deadline) {
            Ok(Halt::Touched(_)) if ifuncs.contains(player.instruction_pointer()) => inside += 1,
            Ok(Halt::Touched(_)) => outside += 1,
            Ok(Halt::Trapped(_)) => {}
            Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => return Err(error),
            _ => break,
        }
        deadline += TOUCH_SECONDS;
    }
    Ok(inside >= LONG_CALL_PAGES)
}
