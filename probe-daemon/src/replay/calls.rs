//! Answers a replay's system calls. None reaches the kernel: waits and clocks are simulated, the rest come from the log.

use std::mem::offset_of;

use probe_common::hash;

use super::memory::Memory;
use super::threads::Threads;
use super::{ReplayError, Result};
use crate::arch::clock_stubs::{self, CLOCKS, STEP_NANOSECONDS};
use crate::model::{Address, Call, Effect, Span};

const MOST_POLLED: u64 = 1024;
const NANOSECONDS: u64 = 1_000_000_000;
/// Moving more than this would pull pages into the touched set that the program never touched.
const MAX_MOVED_BYTES: u64 = 1 << 20;

pub struct Kernel<'k, 'a> {
    pub memory: &'k mut Memory<'a>,
    pub threads: &'k mut Threads<'a>,
    pub clock: Address,
    /// Cleared when the replay writes other bytes than the original did.
    pub faithful: &'k mut bool,
}

impl Kernel<'_, '_> {
    /// Answers the call that the running thread has just made. Another may be running afterwards.
    pub fn answer(&mut self) -> Result<()> {
        let (number, args) = self.threads.registers().system_call();
        self.finish(0);
        let [first, second, third, ..] = args;
        match number.cast_signed() {
            libc::SYS_futex => self.futex(args),
            libc::SYS_sched_yield => self.threads.switch(&mut self.memory.sandbox),
            libc::SYS_nanosleep => self.sleep(Address(first), None),
            libc::SYS_clock_nanosleep => {
                self.sleep(Address(third), (second & 1 == 1).then_some(first))
            }
            libc::SYS_clock_gettime => self.store_time(first, Address(second), 1),
            libc::SYS_gettimeofday => self.store_time(0, Address(first), 1000),
            libc::SYS_time => {
                let seconds = self.read_clock(0, 0)? / NANOSECONDS;
                self.finish(seconds.cast_signed());
                self.store(Address(first), &seconds.to_le_bytes())
            }
            libc::SYS_getcpu => {
                [first, second].into_iter().try_for_each(|to| self.store(Address(to), &[0; 4]))
            }
            _ => self.answer_from_log(number, args),
        }
    }

    fn finish(&mut self, result: i64) {
        self.threads.registers().finish_system_call(result);
    }

    /// Stores an optional result.
    fn store(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        if address.0 == 0 { Ok(()) } else { self.memory.write(address, bytes) }
    }

    fn give_up(&mut self, number: u64) -> Result<()> {
        self.threads.abandon(&mut self.memory.sandbox).map_err(|error| match error {
            ReplayError::Blocked => ReplayError::Unanswered(number),
            other => other,
        })
    }

    /// Libraries such as Open MPI look for events whenever the time-stamp counter says so, which is at other times in a replay.
    /// So a further look that does not wait finds none.
    fn answer_unlogged(
        &mut self,
        number: u64,
        [list, count, third, fourth, ..]: [u64; 6],
    ) -> Result<()> {
        match number.cast_signed() {
            libc::SYS_poll if third as i32 == 0 && count <= MOST_POLLED => {
                (0..count).try_for_each(|index| {
                    let entry =
                        Address(list.wrapping_add(index * size_of::<libc::pollfd>() as u64));
                    self.memory.write(entry + offset_of!(libc::pollfd, revents) as u64, &[0; 2])
                })
            }
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait if fourth as i32 == 0 => Ok(()),
            _ => self.give_up(number),
        }
    }

    fn answer_from_log(&mut self, number: u64, args: [u64; 6]) -> Result<()> {
        let matches = |call: &Call| {
            let same =
                |index: usize| call.compared >> index & 1 == 0 || call.args[index] == args[index];
            u64::from(call.number) == number
                && (0..args.len()).all(same)
                && moved_by(call).len() <= MAX_MOVED_BYTES
        };
        let Some(call) = self.threads.take_call(matches) else {
            return self.answer_unlogged(number, args);
        };
        self.finish(call.result);
        if let Some(output) = &call.output {
            let hash = output
                .spans
                .iter()
                .try_fold(0, |state, &span| Ok(hash::fold(state, &self.memory.read(span)?)));
            *self.faithful &= hash? == output.hash;
        }
        let moved = self.memory.read(moved_by(call))?;
        for effect in &call.effects {
            match effect {
                Effect::Write { address, bytes } => self.memory.write(*address, bytes)?,
                Effect::Fresh(span) => self.memory.clear(*span)?,
            }
        }
        self.memory.write(Address(call.result.cast_unsigned()), &moved)
    }

    fn futex(&mut self, [address, operation, value, _, other, _]: [u64; 6]) -> Result<()> {
        let address = Address(address);
        match operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                if u32::from_le_bytes(self.memory.read_array(address)?) == value as u32 {
                    return self.threads.wait(address, &mut self.memory.sandbox);
                }
                self.finish((-libc::EAGAIN).into());
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => {
                let woken = self.threads.wake(address, u64::from(value as u32));
                self.finish(woken.cast_signed());
            }
            // Waiters must cope with waking for no reason, so waking them all stands in for moving them.
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => {
                let woken = self.threads.wake(address, u64::MAX)
                    + self.threads.wake(Address(other), u64::MAX);
                self.finish(woken.cast_signed());
            }
            _ => return self.give_up(libc::SYS_futex as u64),
        }
        Ok(())
    }

    /// Moves virtual time on by a step and `skip` nanoseconds, and reads one clock.
    fn read_clock(&mut self, clock: u64, skip: u64) -> Result<u64> {
        // The ids past the named ones are the CPU clocks of particular threads and processes.
        let clock = Some(u64::from(clock as u32))
            .filter(|&id| id < CLOCKS)
            .unwrap_or(libc::CLOCK_THREAD_CPUTIME_ID as u64);
        let elapsed_at = clock_stubs::elapsed_at(self.clock);
        let elapsed =
            self.memory.read_word(elapsed_at)?.wrapping_add(STEP_NANOSECONDS).wrapping_add(skip);
        self.memory.write(elapsed_at, &elapsed.to_le_bytes())?;
        Ok(self.memory.read_word(clock_stubs::start_at(self.clock, clock))?.wrapping_add(elapsed))
    }

    /// Stores seconds, and the rest in units of `unit` nanoseconds.
    fn store_time(&mut self, clock: u64, address: Address, unit: u64) -> Result<()> {
        let now = self.read_clock(clock, 0)?;
        self.store(address, bytemuck::bytes_of(&[now / NANOSECONDS, now % NANOSECONDS / unit]))
    }

    /// A sleep passes at once. `until` is the clock on which the request is a deadline rather than a length.
    fn sleep(&mut self, request: Address, until: Option<u64>) -> Result<()> {
        let seconds = self.memory.read_word(request)?;
        let mut length =
            seconds.saturating_mul(NANOSECONDS).saturating_add(self.memory.read_word(request + 8)?);
        if let Some(clock) = until {
            length = length.saturating_sub(self.read_clock(clock, 0)?);
        }
        self.read_clock(0, length)?;
        self.threads.switch(&mut self.memory.sandbox)
    }
}

/// The memory that a call moved to another address.
fn moved_by(call: &Call) -> Span {
    let [from, old_bytes, new_bytes, ..] = call.args;
    let moved = i64::from(call.number) == libc::SYS_mremap
        && call.result > 0
        && call.result.cast_unsigned() != from;
    Span::at(Address(from), if moved { old_bytes.min(new_bytes) } else { 0 })
}

#[test]
fn a_poll_that_the_log_lacks_finds_no_event_unless_it_would_wait() {
    use super::player::Player;
    use crate::model::{Page, PageNumber};

    let [entry, list] = [0x40_0000, 0x40_1000].map(Address);
    let poll = |timeout: u8| {
        // poll(list, 1, timeout), and then a jump to itself
        let code = [
            0xb8, 7, 0, 0, 0, 0xbf, 0, 0x10, 0x40, 0, 0xbe, 1, 0, 0, 0, 0xba, timeout, 0, 0, 0,
            0x0f, 0x05, 0xeb, 0xfe,
        ];
        let serve = |number: PageNumber, _| {
            let byte = |at| code.get(at).copied().filter(|_| number == entry.page());
            Some(Page::new(std::array::from_fn(|at| byte(at).unwrap_or(0xff))))
        };
        let script = crate::replay::script_from(entry);
        let mut player = Player::new(Memory::on_demand(&serve)?, &script)?;
        player.run_to(&crate::model::Marker::Trap(1), 5.0)?;
        player.run_until(player.seconds() + 0.001)?;
        player.memory.read_word(list)
    };
    assert_eq!(poll(0).unwrap(), 0xffff_ffff_ffff);
    assert!(matches!(poll(1), Err(ReplayError::Unanswered(7))));
}
