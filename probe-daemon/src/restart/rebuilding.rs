//! Shows other processes that this one is in the middle of a restart, and so is no job to checkpoint.

use std::ffi::{CStr, CString};

use nix::sys::prctl::{get_name, set_name};
use nix::unistd::Pid;

use super::proc;

const NAME: &CStr = c"probe-rebuild";

/// Renames the calling thread until it is dropped.
pub struct Rebuilding(CString);

impl Rebuilding {
    pub fn announce() -> Self {
        let own = get_name().unwrap_or_default();
        let _ = set_name(NAME);
        Self(own)
    }

    pub fn is_announced_by(pid: Pid) -> bool {
        proc::name(pid).is_ok_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
    }
}

impl Drop for Rebuilding {
    fn drop(&mut self) {
        let _ = set_name(&self.0);
    }
}
