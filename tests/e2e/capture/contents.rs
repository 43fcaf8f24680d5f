//! A snapshot holds the process as it was at one instant.

use std::process::Command;

use probe_daemon::arch::registers::Registers;
use probe_daemon::capture::{Method, Options, Snapshot};
use probe_daemon::model::{Address, PAGE_SIZE, RegionKind};
use probe_daemon::sys::task_status::TaskStatus;

use super::METHODS;
use super::subject::{Subject, eventually, patient};
use crate::support::{program, succeed};

fn page(snapshot: &Snapshot, address: Address) -> [u8; PAGE_SIZE] {
    *snapshot.memory.page(address.page()).unwrap()
}

fn bytes(snapshot: &Snapshot, start: Address, count: u64) -> Vec<u8> {
    (0..count).map(|i| page(snapshot, start + i)[(start + i).offset_in_page()]).collect()
}

#[test]
fn every_kind_of_page_reads_as_it_was() {
    for method in METHODS {
        let mut subject = Subject::ready("layout", &[]);
        let snapshot = subject.snapshot(method);
        assert_eq!(snapshot.method, method);
        let mut counters = Vec::new();
        for line in &subject.preamble {
            let [kind, address, fill] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let bytes = page(&snapshot, Address(address.parse().unwrap()));
            assert!(
                bytes[8..] == [fill.parse::<u8>().unwrap(); PAGE_SIZE - 8],
                "{kind} by {method:?}"
            );
            counters.extend(
                (kind == "counter").then(|| u64::from_le_bytes(*bytes.first_chunk().unwrap())),
            );
        }
        assert!(
            counters.is_sorted_by(|a, b| a >= b) && counters[0] - counters[3] <= 1,
            "{counters:?}"
        );

        nix::sys::signal::kill(subject.pid(), nix::sys::signal::SIGKILL).unwrap();
        subject.status();
        let regions = &snapshot.process.regions;
        let vdso = regions.iter().find(|region| region.kind == RegionKind::Vdso).unwrap();
        for start in [regions[0].span.start, vdso.span.start] {
            assert_eq!(bytes(&snapshot, start, 4), b"\x7fELF", "after the program has ended");
        }
        assert!(snapshot.memory.page(Address(0).page()).is_err());
    }
}

#[test]
fn older_kernels_and_unprivileged_recorders_read_the_same() {
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "capture::contents::every_kind_of_page_reads_as_it_was"]);
    let output = succeed(again.env("PROBE_FAULT_WITHOUT", "pagemap-scan,map-files"));
    assert!(crate::support::text(&output.stdout).contains("1 passed"));
}

#[test]
fn sleeping_threads_are_rewound_to_their_own_calls() {
    let subject =
        Subject::start(Command::new(program("threads_idle")).arg("1000").env_clear().env("A", "b"));
    let asleep =
        |snapshot: &Snapshot| snapshot.process.threads.iter().filter(|t| !t.running).count();
    eventually("the helpers to sleep", || {
        (asleep(&subject.snapshot(Method::Copy)) == 4).then_some(())
    });
    // By now the timed waits go on as restart_syscall.
    let snapshot = eventually("a quiet moment", || {
        Some(subject.snapshot(Method::Fork)).filter(|s| asleep(s) == 4)
    });
    let (main, helpers) = snapshot.process.threads.split_first().unwrap();
    assert!(main.running && main.tid == subject.pid().as_raw());
    let calls: Vec<_> =
        helpers.iter().map(|t| t.registers.general[Registers::RAX] as i64).collect();
    assert_eq!(calls, [libc::SYS_futex, libc::SYS_read, libc::SYS_poll, libc::SYS_clock_nanosleep]);
    for helper in helpers {
        assert_eq!(bytes(&snapshot, Address(helper.registers.rip), 2), b"\x0f\x05");
    }
    let environment = snapshot.process.environment;
    assert_eq!(bytes(&snapshot, environment.start, environment.len()), b"A=b\0");
}

#[test]
fn reserved_terabytes_are_not_copied() {
    let subject = Subject::start(Command::new(program("terabytes")).arg("1000"));
    let reserved = || TaskStatus::of(subject.pid()).unwrap().bytes("VmData");
    eventually("the reservation", || (reserved() >= 2 << 40).then_some(()));
    let snapshot = subject.snapshot_with(&Options { method: None, ..patient() });
    let space =
        snapshot.process.regions.iter().find(|region| region.span.len() == 2 << 40).unwrap();
    assert_eq!(page(&snapshot, space.span.start + (1 << 30)), [0; PAGE_SIZE]);
    assert!(snapshot.resident_bytes < 64 << 20);
}
