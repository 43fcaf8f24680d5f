//! The threads of a replay. One runs at a time, until it waits or yields, so every replay interleaves them alike.

use std::collections::VecDeque;

use super::sandbox::Sandbox;
use super::{ReplayError, Result};
use crate::arch::VectorState;
use crate::arch::decode::SYSCALL;
use crate::arch::pointers::Pointers;
use crate::arch::registers::Registers;
use crate::model::{self, Address, Call, WindowMetadata};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Ready,
    /// In a futex wait. `rewound` if it was at the snapshot, where its registers stand before the call.
    Waiting {
        futex: Address,
        rewound: bool,
    },
    /// It waits for something that no replay will bring.
    Stuck,
}

struct Thread<'a> {
    registers: Registers,
    /// `None` until it has run.
    vector: Option<VectorState>,
    state: State,
    calls: VecDeque<(usize, &'a Call)>,
}

pub struct Threads<'a> {
    script: &'a WindowMetadata,
    threads: Vec<Thread<'a>>,
    current: usize,
    /// How much of the log has been used.
    pub calls_used: usize,
}

impl<'a> Threads<'a> {
    /// Sets the threads up as they were at the snapshot, and loads the first into the sandbox.
    pub fn start(script: &'a WindowMetadata, sandbox: &mut Sandbox) -> Result<Self> {
        let new = |thread: &model::Thread| Thread {
            registers: thread.registers,
            vector: None,
            state: if thread.running { State::Ready } else { State::Stuck },
            calls: VecDeque::new(),
        };
        let mut threads: Vec<_> = script.process.threads.iter().map(new).collect();
        for (index, call) in script.calls.iter().enumerate() {
            let thread = threads
                .get_mut(call.thread as usize)
                .ok_or(ReplayError::Malformed("a call has no thread"))?;
            thread.calls.push_back((index, call));
        }
        for thread in threads.iter_mut().filter(|thread| thread.state == State::Stuck) {
            let (number, [futex, ..]) = thread.registers.system_call();
            if number == libc::SYS_futex as u64 {
                thread.state = State::Waiting { futex: Address(futex), rewound: true };
            } else if !thread.calls.is_empty() {
                thread.state = State::Ready;
            }
        }
        let current = script.course.first_thread as usize;
        threads.get_mut(current).ok_or(ReplayError::Malformed("it has no first thread"))?.state =
            State::Ready;
        let threads = Self { script, threads, current, calls_used: 0 };
        threads.load(sandbox)?;
        Ok(threads)
    }

    fn load(&self, sandbox: &mut Sandbox) -> Result<()> {
        let thread = &self.threads[self.current];
        let vector =
            thread.vector.as_ref().unwrap_or(&self.script.process.threads[self.current].vector);
        sandbox.switch_to(&thread.registers, &vector.to_area())
    }

    /// The threads as they are now, and the calls that they have yet to make.
    pub(super) fn snapshot(
        &self,
        sandbox: &mut Sandbox,
    ) -> Result<(Vec<model::Thread>, Vec<Call>)> {
        let (mut threads, mut calls) = (self.script.process.threads.clone(), Vec::new());
        for (saved, thread) in threads.iter_mut().zip(&self.threads) {
            saved.registers = thread.registers;
            thread.vector.iter().for_each(|vector| saved.vector = vector.clone());
            // One that has begun to wait since wakes for no reason, which a futex allows, and waits again.
            saved.running =
                matches!(thread.state, State::Ready | State::Waiting { rewound: false, .. });
            calls.extend(thread.calls.iter().filter(|_| thread.state != State::Stuck));
        }
        threads[self.current].vector = VectorState::from_area(&sandbox.vector_area()?);
        calls.sort_by_key(|&(index, _)| index);
        Ok((threads, calls.into_iter().map(|(_, call): (usize, &Call)| call.clone()).collect()))
    }

    pub fn current(&self) -> usize {
        self.current
    }

    pub fn registers(&mut self) -> &mut Registers {
        &mut self.threads[self.current].registers
    }

    /// Where each thread will go on.
    pub fn resume_points(&self) -> impl Iterator<Item = Address> {
        self.threads.iter().map(|thread| thread.registers.instruction_pointer())
    }

    /// Takes the running thread's next logged call, if it `matches`.
    pub fn take_call(&mut self, matches: impl Fn(&Call) -> bool) -> Option<&'a Call> {
        let (index, call) =
            self.threads[self.current].calls.pop_front_if(|(_, call)| matches(call))?;
        self.calls_used = self.calls_used.max(index + 1);
        Some(call)
    }

    /// Runs the next thread that is ready, which may be this one.
    pub fn switch(&mut self, sandbox: &mut Sandbox) -> Result<()> {
        let count = self.threads.len();
        let mut in_turn = (1..=count).map(|step| (self.current + step) % count);
        let next = in_turn
            .find(|&index| self.threads[index].state == State::Ready)
            .ok_or(ReplayError::Blocked)?;
        if next == self.current {
            return Ok(());
        }
        self.threads[self.current].vector = Some(VectorState::from_area(&sandbox.vector_area()?));
        self.current = next;
        self.load(sandbox)
    }

    pub fn wait(&mut self, futex: Address, sandbox: &mut Sandbox) -> Result<()> {
        self.threads[self.current].state = State::Waiting { futex, rewound: false };
        self.switch(sandbox)
    }

    /// Gives up on the running thread.
    pub fn abandon(&mut self, sandbox: &mut Sandbox) -> Result<()> {
        self.threads[self.current].state = State::Stuck;
        self.switch(sandbox)
    }

    /// Wakes up to `most` of the threads that wait on `address`, and says how many.
    pub fn wake(&mut self, address: Address, most: u64) -> u64 {
        let mut woken = 0;
        for thread in &mut self.threads {
            if let State::Waiting { futex, rewound } = thread.state
                && futex == address
                && woken < most
            {
                if rewound {
                    thread.registers.skip(SYSCALL.len());
                    thread.registers.finish_system_call(0);
                }
                thread.state = State::Ready;
                woken += 1;
            }
        }
        woken
    }
}
