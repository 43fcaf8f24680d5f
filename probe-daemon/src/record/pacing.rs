//! Spreads out the work that follows the watch, for a live process that runs on under a user's limit with no core to spare.

use std::time::Instant;

use nix::unistd::Pid;

use super::Error;
use super::load::{Load, LoadMeter, own_seconds};
use super::room::{FREE_SHARE, LOAD_PERIOD};
use crate::events::Subscriber;
use crate::observe::Target;

pub struct Pacer<'a> {
    target: &'a Target,
    events: &'a dyn Subscriber,
    budget: Option<f64>,
    meter: LoadMeter,
    /// Whether a core was lately free.
    has_room: bool,
    /// The seconds that the program may yet lose, as of a moment and of the recorder's CPU time then.
    credit: f64,
    settled: (Instant, f64),
}

impl<'a> Pacer<'a> {
    /// `credit` is what the watch has left of the budget.
    pub fn new(
        target: &'a Target,
        events: &'a dyn Subscriber,
        budget: Option<f64>,
        credit: f64,
    ) -> Self {
        let (meter, settled) =
            (LoadMeter::for_cores_of(Pid::this()), (Instant::now(), own_seconds()));
        Self { target, events, budget, meter, has_room: false, credit, settled }
    }

    /// The limit, while it applies. A user who has pressed Ctrl-C wants the probe at once.
    pub fn budget(&self) -> Option<f64> {
        self.budget.filter(|_| !self.target.interrupted() && !self.target.has_ended())
    }

    pub fn program_has_ended(&self) -> bool {
        self.target.has_ended()
    }

    /// Waits until the program can afford about `seconds` of the recorder's CPU time, or the job is cancelled.
    pub fn wait_for(&mut self, seconds: f64) {
        while let Some(budget) = self.budget().filter(|_| !self.events.cancelled()) {
            self.settle(budget);
            if self.has_room || self.credit >= seconds {
                break;
            }
            self.events.progress("waiting for a free core, to keep the overhead's limit", 0, None);
            self.target.wait(LOAD_PERIOD);
        }
    }

    /// Says what comes next, unless the job is cancelled.
    pub fn announce(&self, step: &str, done: u64, total: Option<u64>) -> Result<(), Error> {
        if self.events.cancelled() {
            return Err(Error::Cancelled);
        }
        self.events.progress(step, done, total);
        Ok(())
    }

    fn settle(&mut self, budget: f64) {
        let (since, own) = std::mem::replace(&mut self.settled, (Instant::now(), own_seconds()));
        let taken = if self.has_room { 0.0 } else { self.settled.1 - own };
        self.credit += budget * since.elapsed().as_secs_f64() - taken;
        if self.meter.age() >= LOAD_PERIOD {
            // Its own work shows a free core only if nothing had to share it.
            let Load { idle, own, .. } = self.meter.lap();
            self.has_room = idle + if self.has_room { own } else { 0.0 } >= FREE_SHARE;
        }
    }
}
