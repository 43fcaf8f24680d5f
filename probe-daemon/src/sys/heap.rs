//! This process's own heap.

/// Gives freed memory back to the kernel. glibc keeps it for each thread, at the most that the thread ever used.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointers, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
