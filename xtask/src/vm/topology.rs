//! Predictions in a guest with more cores than the host. The probes come from the host, whose clock is steadier.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::guest::Guest;
use super::kernel::Kernel;
use crate::bench::machine;
use crate::{shell, sys};

/// Doubles its processes as often as its argument says, and keeps them busy for over 3 s.
const PROGRAM: &str = "fork for 1 .. shift; $end = time + 4; while (time < $end) { $sum += sqrt for 1 .. 9999 } 1 while wait > 0";

pub fn run(kernel: &Kernel, guest: &Guest, probe: &Path) -> Result<()> {
    let exchange = tempfile::tempdir()?;
    for (name, doublings) in [("one.probe", "0"), ("four.probe", "2")] {
        let mut recorder = Command::new(probe);
        recorder.args(["record", "-o"]).arg(exchange.path().join(name)).env_remove("PROBE_SOCKET");
        sys::keep_to_cores(&mut recorder, &machine::cores()?[..1])?;
        shell::run(recorder.args(["--", "perl", "-e", PROGRAM, doublings]))?;
    }
    // QEMU emulates hyperthreads only for Intel's models.
    let topology = Some("8,sockets=2,cores=2,threads=2");
    let guest = Guest { cpu: "Nehalem".into(), topology, ..guest.clone() };
    guest.run(kernel, &super::as_user(probe, include_str!("topology.sh"))?, exchange.path())
}
