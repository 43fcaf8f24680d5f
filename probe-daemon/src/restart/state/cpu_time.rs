//! The clocks of the CPU time that a process and its threads have used.
//!
//! The kernel starts them at zero, and cannot set them. The C library reads them through the vDSO, though,
//! so a restart puts a shim in front of its `clock_gettime` that adds what had been used before.

use std::collections::HashMap;
use std::time::Duration;

use super::vdso::Vdso;
use crate::arch::cpu_time_shim::{self, Row, TABLE, process_clock, thread_clock};
use crate::model::{Address, Span};
use crate::restart::error::Result;
use crate::restart::remote::{EmptyTask, NO_FILE, PRIVATE_ANONYMOUS, Remote, attempt, call};

/// It keeps its place and size over any number of restarts, since a signal handler may be about to return into it.
const SHIM_BYTES: u64 = 1 << 20;
const MOST_ROWS: usize = (SHIM_BYTES - TABLE) as usize / size_of::<Row>() - 1;

pub fn shim_span(start: Address) -> Span {
    Span::at(start, SHIM_BYTES)
}

/// What the kernel's `clock` says in `thread`.
pub fn read(thread: &mut impl Remote, clock: i32) -> Result<Duration> {
    call!(thread, SYS_clock_gettime, clock, thread.scratch());
    let [seconds, nanoseconds] = thread.answer()?;
    Ok(Duration::new(seconds, nanoseconds as u32))
}

/// What the shim of an earlier restart adds.
#[derive(Default)]
pub struct Earlier(HashMap<i32, Duration>);

impl Earlier {
    pub fn of(thread: &impl Remote, shim: Option<Address>) -> Result<Self> {
        let mut amounts = HashMap::new();
        for at in shim
            .iter()
            .flat_map(|shim| (shim.0 + TABLE..).step_by(size_of::<Row>()))
            .take(MOST_ROWS)
        {
            let [clock @ (1..), seconds, nanoseconds] = thread.read::<Row>(at, 1)?[0] else {
                break;
            };
            amounts.insert(clock as i32, Duration::new(seconds, nanoseconds as u32));
        }
        Ok(Self(amounts))
    }

    pub fn of_process(&self, pid: i32) -> Duration {
        self.0.get(&process_clock(pid)).copied().unwrap_or_default()
    }

    pub fn of_thread(&self, tid: i32) -> Duration {
        self.0.get(&thread_clock(tid)).copied().unwrap_or_default()
    }
}

/// Has the clocks go on from the time that the `process` and its `threads` had used, each given with its id.
/// Returns false if this kernel's vDSO does not allow it.
pub fn restore(
    task: &mut EmptyTask,
    place: Address,
    process: (i32, Duration),
    threads: impl Iterator<Item = (i32, Duration)>,
) -> Result<bool> {
    let Some(vdso) = Vdso::of(task)? else { return Ok(false) };
    let code =
        vdso.clock_function().and_then(|(entry, code)| cpu_time_shim::code(place, entry, code));
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_EXEC, PRIVATE_ANONYMOUS | libc::MAP_FIXED_NOREPLACE);
    let Some(code) = code else { return Ok(false) };
    if attempt!(task, SYS_mmap, place.0, SHIM_BYTES, protection, flags, NO_FILE, 0).is_err() {
        return Ok(false);
    }
    let clocks = threads.map(|(tid, used)| (thread_clock(tid), used));
    let clocks = [(process_clock(process.0), process.1)].into_iter().chain(clocks);
    let rows: Vec<Row> =
        clocks.map(|(clock, used)| cpu_time_shim::row(clock, used)).take(MOST_ROWS).collect();
    task.poke(place.0, &code)?;
    task.poke(place.0 + TABLE, &rows)?;
    vdso.divert_clock_function(task, place).map(|()| true)
}
