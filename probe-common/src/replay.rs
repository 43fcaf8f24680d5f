//! What Probe says to its replay runtime, over a socket, in native 64-bit words.
//!
//! A request is four words (operation, address, length, value), and some are followed by data. Only those
//! that say so are answered. When one fails, the runtime exits with the errno as its status.

/// The runtime's own code and data, and nothing else, lie in these addresses. No loader or allocator favours them.
pub const RESERVED_START: u64 = 0x2f3a_0000_0000;
pub const RESERVED_END: u64 = RESERVED_START + (1 << 30);
/// The end of the addresses that a process gets without asking for five-level paging.
pub const USER_END: u64 = 0x7fff_ffff_f000;

/// Drops every privilege, limits the address space to `length` bytes and installs the system-call filter.
/// With `value` 1, first opens a userfaultfd. Answers 1 if there is one, else 0.
pub const CONFINE: u64 = 0;
/// Maps zero pages that allow every access. `value` is one of the `MAP_` kinds.
pub const MAP: u64 = 1;
/// Makes the pages inaccessible (`value` 0), or accessible again.
pub const PROTECT: u64 = 2;
/// Supplies one missing page, which follows.
pub const SUPPLY: u64 = 3;
/// Stores the `length` bytes that follow.
pub const WRITE: u64 = 4;
/// Stores the one page that follows, and leaves it out of the caches.
pub const WRITE_COLD: u64 = 5;
pub const ZERO: u64 = 6;
/// Answers with `length` bytes.
pub const READ: u64 = 7;
/// Answers with one word, the hash of the page.
pub const HASH_PAGE: u64 = 8;
/// Answers with the number of pages in the range that have been touched.
pub const COUNT_RESIDENT: u64 = 9;
/// Loads the XSAVE area of `length` bytes that follows.
pub const SET_VECTOR: u64 = 10;
/// Answers with a length, then an XSAVE area.
pub const GET_VECTOR: u64 = 11;
/// Sets the FS base to `address` and the GS base to `value`.
pub const SET_BASES: u64 = 12;
/// Makes `rdtsc` trap (`value` 1), or not.
pub const TRAP_TSC: u64 = 13;
/// Runs from the [`REGISTERS`] that follow until a signal. A `value` other than 0 first sets a timer, in microseconds.
/// Answers with the signal, its code, its address, the CPU's error code, the CPU nanoseconds used, and the registers.
pub const RESUME: u64 = 14;

pub const MAP_SMALL: u64 = 0;
pub const MAP_HUGE: u64 = 1;
/// Registered with the userfaultfd, so that touching a missing page raises SIGBUS.
pub const MAP_WATCHED: u64 = 2;

/// The general registers in the order of their encoding, then rip and rflags.
pub const REGISTERS: usize = 18;
/// The words of the answer to [`RESUME`] that come before the registers.
pub const STOP_HEADER: usize = 5;
/// No XSAVE area is larger.
pub const MAX_VECTOR_BYTES: usize = 32 << 10;
