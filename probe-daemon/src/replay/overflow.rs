//! Times a window by a count of instructions, on machines that can count them: a counter's overflow ends each part.

use nix::sys::signal::Signal;

use super::memory::Memory;
use super::player::{Halt, Player};
use super::timing::time_limit;
use super::{ReplayError, Result};
use crate::model::{Counts, Window, Work};
use crate::sys::perf::{CountedEvent, Cycles, Overflow};

/// So large that it never overflows.
const ENDLESS: u64 = 1 << 46;

fn arm(player: &mut Player, event: CountedEvent, amount: u64) -> Result<Overflow> {
    // Queued requests would be counted.
    player.memory.sandbox.settle()?;
    Overflow::arm(event, player.memory.sandbox.pid(), amount, Signal::SIGIO)
        .map_err(ReplayError::Counter)
}

/// Runs on for `seconds`, and returns the events counted in them.
pub fn count_for(player: &mut Player, event: CountedEvent, seconds: f64) -> Result<u64> {
    let mut counter = arm(player, event, ENDLESS)?;
    player.run_until(player.seconds() + seconds)?;
    counter.count().map_err(ReplayError::Counter)
}

/// Runs on to the overflow after `amount` events, and returns how many there were by the time that it stopped.
fn run_for(player: &mut Player, event: CountedEvent, amount: u64, deadline: f64) -> Result<u64> {
    let mut counter = arm(player, event, amount)?;
    loop {
        match player.advance(deadline)? {
            Halt::Overflow => return counter.count().map_err(ReplayError::Counter),
            Halt::Timer => return Err(ReplayError::MarkerMissed),
            _ => {}
        }
    }
}

/// The time of `counts.timed` events, and the rate at which they came.
pub fn replay(window: &Window, counts: Counts) -> Result<(f64, Work)> {
    let deadline = time_limit(&window.script.course);
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
    if counts.warmup > 0 {
        run_for(&mut player, counts.event, counts.warmup, deadline)?;
    }
    let (started, mut cycles) = (player.seconds(), Cycles::of(player.memory.sandbox.pid()));
    let counted = run_for(&mut player, counts.event, counts.timed, deadline)? as f64;
    let per_second = counted / (player.seconds() - started);
    let per_cycle = cycles.as_mut().and_then(Cycles::count).map(|cycles| counted / cycles as f64);
    player.memory.check_no_strays()?;
    // The signal comes late, so the time is for more events than were asked for.
    Ok((counts.timed as f64 / per_second, Work { per_second, per_cycle }))
}
