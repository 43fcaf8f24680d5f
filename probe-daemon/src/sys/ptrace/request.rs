//! The ptrace system call, one safe function for each shape of request.

use std::mem::{size_of, zeroed};
use std::ptr;

use libc::{c_long, user_regs_struct};
use nix::errno::Errno;
use nix::unistd::Pid;

use super::{PtraceError, Result};
use crate::arch::core_notes::{MOST_VECTOR_BYTES, vector_set};
use crate::sys::fault;

/// A request's name and number. The numbers' types differ between C libraries.
#[derive(Clone, Copy)]
struct Request(&'static str, c_long);

/// # Safety
/// `address` and `data` must be what `request` expects: any pointer among them is valid for its access.
unsafe fn ptrace(request: Request, tid: Pid, address: usize, data: usize) -> Result<()> {
    // SAFETY: the caller vouches for the arguments.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request.1, tid.as_raw(), address, data) };
    Errno::result(result).map(drop).map_err(|errno| PtraceError::of(request.0, tid, errno))
}

/// The requests whose only argument is a number.
#[derive(Debug, Clone, Copy)]
pub enum Control {
    Seize,
    SetOptions,
    Interrupt,
    Continue,
    Syscall,
    Listen,
    Detach,
}

pub fn control(control: Control, tid: Pid, value: i32) -> Result<()> {
    let request = match control {
        Control::Seize => Request("PTRACE_SEIZE", 0x4206),
        Control::SetOptions => Request("PTRACE_SETOPTIONS", 0x4200),
        Control::Interrupt => Request("PTRACE_INTERRUPT", 0x4207),
        Control::Continue => Request("PTRACE_CONT", 7),
        Control::Syscall => Request("PTRACE_SYSCALL", 24),
        Control::Listen => Request("PTRACE_LISTEN", 0x4208),
        Control::Detach => Request("PTRACE_DETACH", 17),
    };
    // SAFETY: none of these requests takes a pointer.
    unsafe { ptrace(request, tid, 0, value as usize) }.inspect(|()| fault::step())
}

/// # Safety
/// `request` must store at most one `T` through its data pointer, and any bytes must be a valid `T`.
unsafe fn get<T>(request: Request, tid: Pid, address: usize) -> Result<T> {
    // SAFETY: the caller vouches that `T` is plain data of the size that the kernel writes.
    unsafe {
        let mut value: T = zeroed();
        ptrace(request, tid, address, &raw mut value as usize).map(|()| value)
    }
}

pub fn registers(tid: Pid) -> Result<user_regs_struct> {
    // SAFETY: the request stores one `user_regs_struct`.
    unsafe { get(Request("PTRACE_GETREGS", 12), tid, 0) }
}

pub fn set_registers(tid: Pid, registers: &user_regs_struct) -> Result<()> {
    // SAFETY: the request reads one `user_regs_struct`.
    unsafe { ptrace(Request("PTRACE_SETREGS", 13), tid, 0, ptr::from_ref(registers) as usize) }
        .inspect(|()| fault::step())
}

pub fn event_message(tid: Pid) -> Result<u64> {
    // SAFETY: the request stores one unsigned long.
    unsafe { get(Request("PTRACE_GETEVENTMSG", 0x4201), tid, 0) }
}

pub fn signal_mask(tid: Pid) -> Result<u64> {
    // SAFETY: the request stores as many bytes as the address argument says.
    unsafe { get(Request("PTRACE_GETSIGMASK", 0x420a), tid, size_of::<u64>()) }
}

pub fn set_signal_mask(tid: Pid, mask: u64) -> Result<()> {
    let request = Request("PTRACE_SETSIGMASK", 0x420b);
    // SAFETY: the request reads as many bytes as the address argument says.
    unsafe { ptrace(request, tid, size_of::<u64>(), &raw const mask as usize) }
        .inspect(|()| fault::step())
}

/// A `siginfo_t`. The signal's number is the low half of the first word.
pub type SignalInfo = [u64; 16];

/// Whom a pending signal was sent to.
#[derive(Debug, Clone, Copy)]
pub enum Queue {
    Thread = 0,
    Process = 1,
}

/// The signal at `position` in a queue, which is left as it is.
pub fn peek_signal(tid: Pid, queue: Queue, position: usize) -> Result<Option<SignalInfo>> {
    let arguments =
        libc::ptrace_peeksiginfo_args { off: position as u64, flags: queue as u32, nr: 1 };
    let request = Request("PTRACE_PEEKSIGINFO", 0x4209);
    // SAFETY: the request reads `arguments`, which ask it to store at most one `siginfo_t`.
    let info: SignalInfo = unsafe { get(request, tid, &raw const arguments as usize) }?;
    Ok((info[0] != 0).then_some(info))
}

/// `struct ptrace_rseq_configuration`, as three words.
pub fn rseq_configuration(tid: Pid) -> Result<[u64; 3]> {
    // SAFETY: the request stores at most as many bytes as the address argument says.
    unsafe { get(Request("PTRACE_GET_RSEQ_CONFIGURATION", 0x420f), tid, size_of::<[u64; 3]>()) }
}

/// `struct ptrace_sud_config`, whose first word is the mode.
pub fn user_dispatch(tid: Pid) -> Result<[u64; 4]> {
    let request = Request("PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG", 0x4211);
    // SAFETY: the request stores as many bytes as the address argument says.
    unsafe { get(request, tid, size_of::<[u64; 4]>()) }
}

pub fn vector_area(tid: Pid) -> Result<Vec<u8>> {
    let mut area = vec![0u8; MOST_VECTOR_BYTES];
    let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
    let request = Request("PTRACE_GETREGSET", 0x4204);
    // SAFETY: the iovec describes `area`; the kernel writes within it and shortens `iov_len`.
    unsafe { ptrace(request, tid, vector_set(), &raw mut vector as usize) }?;
    area.truncate(vector.iov_len);
    Ok(area)
}

pub fn set_vector_area(tid: Pid, area: &[u8]) -> Result<()> {
    let mut vector = libc::iovec { iov_base: area.as_ptr().cast_mut().cast(), iov_len: area.len() };
    let request = Request("PTRACE_SETREGSET", 0x4205);
    // SAFETY: the iovec describes `area`, which the kernel only reads.
    unsafe { ptrace(request, tid, vector_set(), &raw mut vector as usize) }
}
