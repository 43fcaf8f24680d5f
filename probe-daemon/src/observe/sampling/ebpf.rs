//! Loads the eBPF program of `probe-ebpf/`, and empties its tallies.

use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use aya::maps::{HashMap, MapData};
use aya::programs::{PerfEvent, ProgramFd};
use aya::{EbpfLoader, include_bytes_aligned};
use aya_log::EbpfLogger;
use nix::unistd::Pid;
use probe_common::sample::{MAX_SITES, Site, Tally};

use crate::model::Address;
use crate::sys::perf::{Record, What};
use crate::sys::task_status::TaskStatus;

const OBJECT: &[u8] = include_bytes_aligned!("count_sample.bpf.o");
/// The kernel gives the machine's first PID namespace this inode number.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;

pub struct Counting {
    program: ProgramFd,
    tallies: HashMap<MapData, [u8; size_of::<Site>()], [u8; size_of::<Tally>()]>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Counting {
    pub fn load() -> Result<Self, Box<dyn Error>> {
        // Asked first, since the loader does much work before the kernel can refuse it.
        let held = TaskStatus::of(Pid::this()).map_or(0, |status| status.mask("CapEff"));
        if held & CAP_SYS_ADMIN == 0 && held & CAP_PERFMON_AND_BPF != CAP_PERFMON_AND_BPF {
            return Err("it takes root, or CAP_BPF and CAP_PERFMON".into());
        }
        let namespace = pid_namespace()?;
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global("PID_NAMESPACE", &namespace, true)
            .load(OBJECT)?;
        let logger = EbpfLogger::init(&mut object)?;
        let program = object.program_mut("count_sample").ok_or("the object has no program")?;
        let program: &mut PerfEvent = program.try_into()?;
        program.load()?;
        let program = program.fd()?.try_clone()?;
        let tallies = object.take_map("TALLIES").ok_or("the object has no tallies")?.try_into()?;
        Ok(Self { program, tallies, logger })
    }

    pub fn program(&self) -> BorrowedFd<'_> {
        self.program.as_fd()
    }

    /// A sample that falls between an entry's reading and its removal is lost, whatever code it is in.
    pub fn drain(&mut self, records: &mut Vec<Record>) {
        let keys: Vec<_> =
            self.tallies.keys().map_while(Result::ok).take(MAX_SITES as usize).collect();
        for key in keys {
            let Ok(value) = self.tallies.get(&key, 0) else { continue };
            if self.tallies.remove(&key).is_ok() {
                let (site, tally) = (Site::from_bytes(key), Tally::from_bytes(value));
                let (first, last) = (Address(site.first), Address(site.last));
                records.push(Record {
                    time: tally.time,
                    process: Pid::from_raw(site.process as i32),
                    thread: Pid::from_raw(site.thread as i32),
                    what: What::Ran { first, last, weight: tally.weight },
                });
            }
        }
        self.logger.flush();
    }
}

fn pid_namespace() -> std::io::Result<[u64; 2]> {
    let namespace = std::fs::metadata("/proc/self/ns/pid")?;
    // Inside the kernel, a device number has 20 bits of minor.
    let device = u64::from(libc::major(namespace.dev()) << 20 | libc::minor(namespace.dev()));
    Ok(if namespace.ino() == FIRST_PID_NAMESPACE { [0; 2] } else { [device, namespace.ino()] })
}
