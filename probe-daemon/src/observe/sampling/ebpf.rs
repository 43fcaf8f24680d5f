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
use crate::sys::credentials;
use crate::sys::perf::{Record, What};

const OBJECT: &[u8] = include_bytes_aligned!("count_sample.bpf.o");

pub struct Counting {
    program: ProgramFd,
    tallies: HashMap<MapData, [u8; size_of::<Site>()], [u8; size_of::<Tally>()]>,
    logger: EbpfLogger<&'static dyn log::Log>,
}

impl Counting {
    pub fn load() -> Result<Self, Box<dyn Error>> {
        credentials::check_ebpf_rights()?;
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
    Ok(if credentials::in_first_pid_namespace()? { [0; 2] } else { [device, namespace.ino()] })
}
