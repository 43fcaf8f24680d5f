//! A replay has no side effects, whatever code its window holds.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use probe_common::replay::RESERVED_START;
use probe_daemon::arch::REPLAY_RUNTIME;
use probe_daemon::arch::registers::Registers;
use probe_daemon::arch::xsave::VectorState;
use probe_daemon::model::{
    Address, Marker, PAGE_SIZE, Page, Process, ReplayPlan, Thread, Verification, Window,
    WindowMetadata, zero_page,
};
use probe_daemon::replay::{ReplayError, Samples, time_window};
use procfs::process::LimitValue;

use super::{LOOP_PROBE, record, run};
use crate::support::{is_root, probe, program, succeed};

const CODE: Address = Address(0x40_0000);
const DATA: Address = Address(0x40_1000);
const CLOCK: Address = Address(0x50_0000);
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const JUMP_TO_RBX: [u8; 2] = [0xff, 0xe3];
const RBX: usize = 3;

/// A window that runs `code` with `data` in the next page, and registers that ask for system call `number`.
fn window(code: &[u8], data: &[u8], number: i64, [rdi, rsi]: [u64; 2]) -> Window {
    let page = |bytes: &[u8]| {
        Page::new(std::array::from_fn::<_, PAGE_SIZE, _>(|at| bytes.get(at).copied().unwrap_or(0)))
    };
    let mut registers = Registers { rip: CODE.0, ..Registers::default() };
    [registers.general[0], registers.general[7], registers.general[6]] = [number as u64, rdi, rsi];
    let thread = Thread { tid: 1, registers, vector: VectorState::default(), running: true };
    let script = WindowMetadata {
        process: Process { threads: vec![thread], ..Process::default() },
        course: ReplayPlan { end: Marker::Trap(2), clock: CLOCK, ..ReplayPlan::default() },
        ..WindowMetadata::default()
    };
    Window {
        script,
        pages: [(CODE.page(), page(code)), (DATA.page(), page(data)), (CLOCK.page(), zero_page())]
            .into(),
    }
}

fn failure(window: &Window) -> ReplayError {
    time_window(window, &mut Samples::default(), &mut Default::default()).unwrap_err()
}

#[test]
fn no_system_call_reaches_the_kernel_even_from_the_runtimes_own_code() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(folder.path(), PermissionsExt::from_mode(0o777)).unwrap();
    let path = folder.path().join("made");
    let mut create =
        window(&SYSCALL, path.to_str().unwrap().as_bytes(), libc::SYS_creat, [DATA.0, 0o666]);
    assert!(matches!(failure(&create), ReplayError::Unanswered(85)));

    let text = usize::from_le_bytes(REPLAY_RUNTIME[0x48..0x50].try_into().unwrap());
    let gadget = memchr::memmem::find(&REPLAY_RUNTIME[text..], &SYSCALL).unwrap() as u64;
    create.pages.extend(window(&JUMP_TO_RBX, &[], 0, [0; 2]).pages.into_iter().take(1));
    create.script.process.threads[0].registers.general[RBX] = RESERVED_START + gadget;
    assert!(matches!(failure(&create), ReplayError::Unanswered(85)));
    assert!(!path.exists());
}

#[test]
fn a_window_that_never_ends_is_stopped() {
    assert!(matches!(failure(&window(&[0xeb, 0xfe], &[], 0, [0; 2])), ReplayError::MarkerMissed));
}

#[test]
fn a_touch_outside_the_touched_set_fails_the_window() {
    // mov [rdi], al; then two yields
    let store = [&[0x88, 0x07][..], &[0xcd, 0x81, 0xcd, 0x81]].concat();
    let far = Address(0x7000_0000);
    assert!(
        matches!(failure(&window(&store, &[], 0, [far.0, 0])), ReplayError::Stray(at) if at == far)
    );

    let mut in_a_gap = window(&store, &[], 0, [DATA.0 + 0x1000, 0]);
    in_a_gap.pages.insert((DATA + 0x2000).page(), zero_page());
    assert!(matches!(failure(&in_a_gap), ReplayError::StrayUnseen));
}

#[test]
fn a_window_cannot_be_loaded_over_the_runtime() {
    let mut window = window(&SYSCALL, &[], 0, [0; 2]);
    window.pages.insert(Address(RESERVED_START).page(), zero_page());
    assert!(matches!(failure(&window), ReplayError::Malformed(_)));
}

#[test]
fn a_window_that_ends_in_another_state_is_not_exact() {
    // mov ecx, 1 << 20; loop here; then two yields
    let counting =
        window(&[0xb9, 0, 0, 0x10, 0, 0xe2, 0xfe, 0xcd, 0x81, 0xcd, 0x81], &[], 0, [0; 2]);
    let mut samples = Samples::default();
    time_window(&counting, &mut samples, &mut Default::default()).unwrap();
    assert_eq!(samples.verification(), Verification::Progress);
}

#[test]
fn replaying_a_writer_leaves_its_file_alone_and_needs_no_binary() {
    let folder = tempfile::tempdir().unwrap();
    let (copy, log, file) =
        (folder.path().join("writer"), folder.path().join("log"), folder.path().join("p.probe"));
    succeed(std::process::Command::new("cp").arg(program("replay/appends")).arg(&copy));
    succeed(&mut record(&file, &[], [&copy, &log]));
    std::fs::remove_file(copy).unwrap();
    std::fs::write(&log, "untouched").unwrap();
    assert_eq!(run(&file)["phases"][0]["verification"], "exact");
    assert_eq!(std::fs::read_to_string(log).unwrap(), "untouched");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_replay_that_root_starts_has_no_privileges_and_cannot_dump_core() {
    require!(is_root(), "root");
    let mut runner = probe().args(["run", "--budget", "60s"]).arg(&*LOOP_PROBE).spawn().unwrap();
    let confined_child = || {
        let children = procfs::process::Process::new(runner.id() as i32)
            .ok()?
            .task_main_thread()
            .ok()?
            .children()
            .ok()?;
        let child = procfs::process::Process::new(*children.first()? as i32).ok()?;
        let (status, limits) = (child.status().ok()?, child.limits().ok()?);
        (status.nonewprivs == Some(1) && status.seccomp == Some(2)).then_some((status, limits))
    };
    let status = (0..6000).find_map(|_| {
        std::thread::sleep(Duration::from_millis(10));
        confined_child()
    });
    runner.kill().unwrap();
    runner.wait().unwrap();
    let (status, limits) = status.unwrap();
    // A limit of one byte forbids a core dump even to a pipe.
    assert!(matches!(limits.max_core_file_size.hard_limit, LimitValue::Value(0 | 1)));
    assert_eq!([status.ruid, status.euid, status.suid, status.egid], [65534; 4]);
    assert_eq!((status.capprm, status.groups.len()), (0, 0));
}
