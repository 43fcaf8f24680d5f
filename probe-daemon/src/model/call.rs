//! The log of system calls from which a replay answers its own.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Address, Span};

/// One finished system call of the original run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// An index into the snapshot's threads.
    pub thread: u32,
    pub number: u32,
    pub args: [u64; 6],
    /// Bit `i` is set when a replay must pass the same value as argument `i`.
    pub compared: u8,
    /// As the kernel returned it: a negative errno on failure.
    pub result: i64,
    /// What the call did to memory, in order.
    pub effects: Vec<Effect>,
    /// What the call sent out of the process.
    pub output: Option<Output>,
    /// How long its thread had run its own code since the snapshot, by the wall clock. Only the recorder needs it.
    #[serde(skip)]
    pub made_after: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// The kernel stored these bytes.
    Write { address: Address, bytes: ByteBuf },
    /// These whole pages are mapped and zero from now on.
    Fresh(Span),
}

/// Bytes that a call wrote to a file, pipe or socket.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub spans: Vec<Span>,
    /// [`probe_common::hash::fold`] over each span in turn, starting from 0.
    pub hash: u64,
}
