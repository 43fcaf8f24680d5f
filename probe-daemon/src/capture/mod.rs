//! Takes a snapshot of a live process without harming it, and logs the system calls that follow.
