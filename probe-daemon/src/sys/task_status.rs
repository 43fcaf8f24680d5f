//! The fields of `/proc/TID/status`, which vary between kernels and need not be UTF-8.

use nix::unistd::Pid;

use super::fields::Fields;
use super::task_stat::read;

#[derive(Debug)]
pub struct TaskStatus(Fields);

impl TaskStatus {
    /// `None` if there is no such thread.
    pub fn of(tid: Pid) -> Option<Self> {
        Some(Self(Fields(read(format!("/proc/{tid}/status"))?)))
    }

    /// `None` too if the thread has ended, and only waits to be reaped.
    pub fn of_living(tid: Pid) -> Option<Self> {
        Self::of(tid).filter(|status| !status.text("State").starts_with(['Z', 'X']))
    }

    /// A thread gives up its memory early in its exit.
    pub fn has_memory(&self) -> bool {
        !self.text("VmSize").is_empty()
    }

    pub fn is_kernel_thread(&self) -> bool {
        const KTHREADD: u64 = 2;
        match self.text("Kthread") {
            "" => {
                !self.has_memory() && [self.number("Pid"), self.number("PPid")].contains(&KTHREADD)
            }
            flag => flag == "1",
        }
    }

    /// Empty if the field is missing.
    pub fn text(&self, field: &str) -> &str {
        self.0.get(field)
    }

    pub fn numbers(&self, field: &str) -> impl Iterator<Item = u64> {
        self.text(field).split_whitespace().filter_map(|word| word.parse().ok())
    }

    /// 0 if the field is missing.
    pub fn number(&self, field: &str) -> u64 {
        self.numbers(field).next().unwrap_or(0)
    }

    pub fn pid(&self, field: &str) -> Pid {
        Pid::from_raw(self.number(field) as i32)
    }

    /// A size, which the file gives in KiB.
    pub fn bytes(&self, field: &str) -> u64 {
        self.number(field) << 10
    }

    /// A set of signals or capabilities.
    pub fn mask(&self, field: &str) -> u64 {
        self.0.number(field, 16)
    }
}
