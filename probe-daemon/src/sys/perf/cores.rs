//! The machine's cores, and which counter unit serves each. A hybrid CPU has one for each kind of core.

use std::fs::read_to_string;

use perf_event::Builder;
use perf_event::events::{Hardware, Software};

use crate::sys::affinity::allowed;

const DEVICES: &str = "/sys/bus/event_source/devices";
const HYBRID_UNITS: [&str; 3] = ["cpu_core", "cpu_atom", "cpu_lowpower"];
/// A generic event names its unit in the upper half of its configuration.
const UNIT_SHIFT: u32 = 32;

/// Reads a list such as `0-3,8`.
fn parse_list(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

pub fn online() -> Vec<usize> {
    match read_to_string("/sys/devices/system/cpu/online") {
        Ok(list) => parse_list(&list),
        Err(_) => allowed(),
    }
}

/// The number of the unit that serves `core`, on a hybrid CPU.
pub fn hybrid_unit(core: usize) -> Option<u64> {
    let read = |unit: &str, file: &str| read_to_string(format!("{DEVICES}/{unit}/{file}")).ok();
    let serves =
        |unit: &&str| read(unit, "cpus").is_some_and(|list| parse_list(&list).contains(&core));
    read(HYBRID_UNITS.into_iter().find(serves)?, "type")?.trim().parse().ok()
}

/// Retired user-mode instructions, on cores of the same kind as `core`.
///
/// Pinned, so that it counts always or fails, and is never multiplexed with other events.
pub fn instructions(core: usize) -> Builder<'static> {
    // This counter is wrong on any real CPU, and right in an emulator whose time passes by instructions.
    if std::env::var_os("PROBE_COUNTED_EVENT").is_some_and(|it| it == "clock-as-instructions") {
        return Builder::new(Software::TASK_CLOCK);
    }
    let mut builder = Builder::new(Hardware::INSTRUCTIONS);
    builder.pinned(true).attrs_mut().config |= hybrid_unit(core).unwrap_or(0) << UNIT_SHIFT;
    builder
}

/// Whether this is an AMD Zen 3 with branch sampling, which works on one event only.
pub fn has_amd_branch_sampling() -> bool {
    std::path::Path::new(DEVICES).join("cpu/events/branch-brs").exists()
}

#[cfg(test)]
mod tests {
    #[test]
    fn core_lists_hold_ranges_and_single_cores() {
        assert_eq!(super::parse_list("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
        assert_eq!(super::parse_list("\n"), [0; 0]);
    }
}
