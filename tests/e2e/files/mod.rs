//! `probe inspect`, `reduce` and `extract`, on probes made up for the purpose.

mod extract;
mod golden;
mod inspect;
mod reduce;

use std::path::{Path, PathBuf};

use probe_daemon::arch::registers::Registers;
use probe_daemon::arch::xsave::{LEGACY_BYTES, VectorState};
use probe_daemon::image::Spool;
use probe_daemon::model::*;
use probe_daemon::reduce::Options;
use serde_json::Value;

use crate::support::{json, probe};

const CODE: Address = Address(0x40_0000);
const HEAP: Address = Address(0x1000_0000);
const HEAP_BYTES: u64 = 1 << 40;
const STACK: Address = Address(0x7ffd_0000_0000);
const RESIDENT_BYTES: u64 = 50_000_000;
/// Each window's phase, and the pages of random bytes that it alone has.
const WINDOWS: [(usize, u64); 5] = [(0, 8), (0, 8), (0, 8), (1, 4), (2, 30)];
const XMM0: usize = 160;

fn region(start: Address, bytes: u64, kind: RegionKind) -> Region {
    let executable = start == CODE;
    let span = Span::at(start, bytes);
    Region {
        span,
        readable: true,
        writable: !executable,
        executable,
        shared: false,
        huge: false,
        kind,
    }
}

fn thread(tid: i32) -> Thread {
    let general = std::array::from_fn(|index| (tid as u64) << 8 | index as u64);
    let mut vector = VectorState { legacy: vec![0; LEGACY_BYTES].into(), ..Default::default() };
    vector.legacy[XMM0..XMM0 + 8].copy_from_slice(&2.5f64.to_le_bytes());
    vector.components.insert(2, [7.25f64.to_le_bytes(); 32].concat().into());
    let registers = Registers { general, rip: CODE.0, ..Default::default() };
    Thread { tid, registers, vector, running: true }
}

fn window(random_pages: u64, rng: &mut fastrand::Rng) -> Window {
    let mut window = Window::default();
    let process = &mut window.script.process;
    process.regions = vec![
        region(CODE, 4 * PAGE_BYTES, RegionKind::File { path: "/opt/solver".into(), offset: 0 }),
        region(
            CODE + (1 << 20),
            PAGE_BYTES,
            RegionKind::File { path: "/opt/unused".into(), offset: 0 },
        ),
        region(HEAP, HEAP_BYTES, RegionKind::Heap),
        region(STACK, PAGE_BYTES, RegionKind::Stack),
    ];
    process.threads = vec![thread(0x41), thread(0x42)];
    process.environment = Span::at(STACK + 4000, 96);
    let mut stack = [0; PAGE_SIZE];
    stack[..4000].fill(1);
    window.pages.insert(STACK.page(), Page::new(stack));
    window.pages.insert(CODE.page(), Page::new([0x90; PAGE_SIZE]));
    window.pages.insert(HEAP.page(), zero_page());
    window.pages.insert((HEAP + (64 << 20)).page(), Page::new([0x5a; PAGE_SIZE]));
    for index in 1..=random_pages {
        let page = Page::new(std::array::from_fn(|_| rng.u8(..)));
        window.pages.insert((HEAP + index * PAGE_BYTES).page(), page);
    }
    window
}

/// Writes a probe with phases of 60, 30 and 10 %, after `change` has had its way with it.
pub fn changed_probe(folder: &Path, change: impl FnOnce(&mut Manifest, &mut [Window])) -> PathBuf {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut windows = WINDOWS.map(|(_, pages)| window(pages, rng));
    let entry = |(index, &(phase, _)): (usize, &(usize, u64))| WindowEntry {
        phase,
        position: if phase == 0 { (index as f64 + 0.5) / 3.0 } else { 0.5 },
        origin_seconds: 0.01,
        cpu_features: vec![["avx2", "fma", "avx2"][phase].into()],
        resident_bytes: RESIDENT_BYTES,
        ..Default::default()
    };
    let mut manifest = Manifest {
        command: vec!["solver".into(), "two words".into()],
        origin_seconds: 60.0,
        time_split: TimeSplit { user: 50.0, kernel: 4.0, waiting: 6.0 },
        phases: [0.6, 0.3, 0.1].map(|w| Phase { weight: Weight(w), ..Default::default() }).into(),
        windows: WINDOWS.iter().enumerate().map(entry).collect(),
        ..Default::default()
    };
    change(&mut manifest, &mut windows);
    let spool = Spool::new().unwrap();
    let ids = windows.map(|window| spool.put(&window).unwrap());
    let path = folder.join("made.probe");
    let file = std::fs::File::create(&path).unwrap();
    probe_daemon::reduce::write(&manifest, &spool, &ids, &Options::default(), file).unwrap();
    path
}

fn made_probe(folder: &Path) -> PathBuf {
    changed_probe(folder, |_, _| {})
}

fn inspect(path: &Path) -> Value {
    json(probe().args(["inspect", "--json"]).arg(path))
}

/// One field of each item of a list.
fn column(list: &Value, key: &str) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|item| item[key].as_f64().unwrap()).collect()
}
