//! One flag for the whole recorder, raised while the watched program needs the memory that the recorder holds.
//!
//! Whatever takes or holds much memory looks at it between small steps, and gives up.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A clause that follows "because".
pub const REASON: &str =
    "the program needed the memory that its snapshot held; raise the job's memory limit";

static SHORT: AtomicBool = AtomicBool::new(false);

pub fn declare(short: bool) {
    SHORT.store(short, Relaxed);
}

/// Fails while memory is short.
pub fn check() -> io::Result<()> {
    if SHORT.load(Relaxed) {
        Err(io::Error::new(io::ErrorKind::OutOfMemory, REASON))
    } else {
        Ok(())
    }
}
