//! The environment that steers libraries away from instruction sets that an older target lacks.

use std::ffi::OsString;

use crate::arch::level::{Level, switches};

/// The variables that hold a launched program to what a Nehalem CPU runs. They add to what the user has set.
pub fn environment() -> Vec<(OsString, OsString)> {
    switches::environment(Level::V2)
}
