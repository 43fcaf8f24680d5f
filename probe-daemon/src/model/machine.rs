//! A description of a machine, for people and for telling machines apart.

use procfs::{CpuInfo, Current, Meminfo};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    pub cpu: String,
    pub kernel: String,
    /// The cores that the process may run on.
    pub cores: u32,
    pub memory_bytes: u64,
}

impl Machine {
    /// Whether times on the two can be compared as they are.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.host, &self.cpu) == (&other.host, &other.cpu)
    }

    /// Describes this machine. What cannot be read is left empty.
    pub fn here() -> Self {
        let names = nix::sys::utsname::uname().ok();
        let cores = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).map_or(1, |set| {
            (0..nix::sched::CpuSet::count()).filter(|&core| set.is_set(core) == Ok(true)).count()
        });
        Self {
            host: names.map(|n| n.nodename().to_string_lossy().into_owned()).unwrap_or_default(),
            cpu: CpuInfo::current()
                .ok()
                .and_then(|info| info.model_name(0).map(String::from))
                .unwrap_or_default(),
            kernel: names.map(|n| n.release().to_string_lossy().into_owned()).unwrap_or_default(),
            cores: u32::try_from(cores).unwrap_or(u32::MAX),
            memory_bytes: Meminfo::current().map_or(0, |info| info.mem_total),
        }
    }
}
