//! What a snapshot knows of a process, apart from the contents of its memory.

use serde::{Deserialize, Serialize};

use super::{Address, Span};
use crate::arch::VectorState;
use crate::arch::registers::Registers;

/// One mapping of the address space.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub span: Span,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// Most of its resident memory is in huge pages.
    pub huge: bool,
    pub kind: RegionKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RegionKind {
    Anonymous,
    Heap,
    /// The main thread's stack, which grows downwards.
    Stack,
    File {
        path: String,
        offset: u64,
    },
    Vdso,
    /// The kernel's clock pages beside the vDSO. They cannot be read from outside.
    Vvar,
}

/// One thread, ready to be resumed: a system call that the snapshot interrupted is rewound, so that it is made again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// The thread's id as the program itself sees it.
    pub tid: i32,
    pub registers: Registers,
    pub vector: VectorState,
    /// It was running, or ready to run, rather than asleep in the kernel.
    pub running: bool,
}

/// A process at one instant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// In address order, without `[vsyscall]`.
    pub regions: Vec<Region>,
    /// The main thread comes first.
    pub threads: Vec<Thread>,
    /// The environment strings, at the top of the main stack.
    pub environment: Span,
}

impl Process {
    pub fn region_at(&self, address: Address) -> Option<&Region> {
        let next = self.regions.partition_point(|region| region.span.end <= address);
        self.regions.get(next).filter(|region| region.span.contains(address))
    }
}
