//! Samples a window's timed part, to learn which code it runs.

use crate::model::{Address, Place, Process, RegionKind, Window};
use crate::replay::memory::Memory;
use crate::replay::player::Player;
use crate::replay::{Result, timing};

const SAMPLES: f64 = 80.0;

pub fn sample(window: &Window) -> Result<Vec<Address>> {
    let course = &window.script.course;
    let mut player = Player::new(Memory::of_window(window)?, &window.script)?;
    player.run_to(&course.start, timing::time_limit(course))?;
    let period = course.expected_seconds / SAMPLES;
    player.sample_to(&course.end, timing::time_limit(course), period)
}

/// `None` in a counter or a clock stub, which are not the program's.
pub fn place(process: &Process, address: Address) -> Option<Place> {
    let region = process.region_at(address)?;
    Some(match &region.kind {
        RegionKind::File { path, offset } => Place {
            file: path.as_str().into(),
            offset: offset.wrapping_add(address - region.span.start),
        },
        _ => Place { file: Place::ANONYMOUS.into(), offset: address.0 },
    })
}
