//! Judges what room the program, and whatever else runs, leaves for the recorder's work.

use std::time::Duration;

use nix::unistd::Pid;

use super::load::{Load, LoadMeter};
use super::overhead::Crowding;

/// A core counts as free when this much of it is.
pub const FREE_SHARE: f64 = 0.7;
/// Idle time advances in ticks, so it is read over at least this long.
pub const LOAD_PERIOD: Duration = Duration::from_millis(140);

/// The weight of the latest interval in a moving average.
const SMOOTHING: f64 = 0.3;

pub struct Room {
    /// Of the recorder's cores.
    meter: LoadMeter,
    /// How many cores the program has, if the recorder has no others.
    shared_cores: Option<u32>,
    /// How many a CPU quota leaves the two together.
    ration: Option<u32>,
    /// The recorder's cores that were lately idle, or did its own work.
    not_busy: f64,
    /// A moving average of the cores that the program wanted.
    usually_wanted: f64,
    pub crowding: Crowding,
    pub free_cores: usize,
}

impl Room {
    /// `program` measures the program's cores. One that is `launched` is in the recorder's cgroup.
    pub fn new(program: &LoadMeter, launched: bool) -> Self {
        let ration = std::thread::available_parallelism().ok().filter(|_| launched);
        Self {
            meter: LoadMeter::for_cores_of(Pid::this()),
            shared_cores: program.shares_cores.then(|| program.read().cores),
            ration: ration.map(|cores| cores.get() as u32),
            not_busy: 0.0,
            usually_wanted: 0.0,
            crowding: Crowding { by_program: 0.0, by_all: 1.0 },
            free_cores: 0,
        }
    }

    /// The program has lately `wanted` so many cores, and so many windows are being cut.
    pub fn judge(&mut self, wanted: f64, cutting: usize) {
        if self.meter.age() >= LOAD_PERIOD {
            let Load { idle, own, .. } = self.meter.lap();
            self.not_busy = idle + own.max(cutting as f64);
        }
        // A snapshot outlasts a brief lull, and should not be drawn to one.
        self.usually_wanted += SMOOTHING * (wanted - self.usually_wanted);
        let wanted = wanted.max(self.usually_wanted);
        let left =
            |cores: Option<u32>| cores.map_or(f64::INFINITY, |cores| f64::from(cores) - wanted);
        let free = self.not_busy.min(left(self.shared_cores)).min(left(self.ration));
        let lack = |room: f64| (1.0 - room).clamp(0.0, 1.0);
        self.crowding = Crowding { by_program: lack(left(self.shared_cores)), by_all: lack(free) };
        self.free_cores = (free + 1.0 - FREE_SHARE) as usize;
    }
}

#[test]
fn a_quota_or_a_neighbour_takes_the_room_that_the_program_leaves() {
    let judged = |wanted, not_busy, ration| {
        let meter = LoadMeter::for_cores_of(Pid::this());
        let mut room = Room { shared_cores: Some(4), ration, not_busy, ..Room::new(&meter, false) };
        room.judge(wanted, 0);
        (room.crowding.by_program, room.crowding.by_all, room.free_cores)
    };
    assert_eq!(judged(1.0, 3.0, None), (0.0, 0.0, 3));
    assert_eq!(judged(3.5, 3.0, None), (0.5, 0.5, 0));
    assert_eq!(judged(1.0, 0.0, None), (0.0, 1.0, 0));
    assert_eq!(judged(1.0, 3.0, Some(1)), (0.0, 1.0, 0));
}
