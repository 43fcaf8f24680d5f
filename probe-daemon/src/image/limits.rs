//! The most that a probe may hold. A file declares these amounts up front, so one past a limit is refused unread.

use super::Error;

pub struct Limit {
    what: &'static str,
    pub most: u64,
}

pub const MANIFEST_BYTES: Limit = Limit { what: "bytes of manifest", most: 4 << 20 };
pub const WINDOWS: Limit = Limit { what: "windows", most: 1024 };
pub const PHASES: Limit = Limit { what: "phases", most: 1024 };
pub const MAPPINGS: Limit = Limit { what: "mappings in one window", most: 1 << 17 };
pub const THREADS: Limit = Limit { what: "threads in one window", most: 4096 };
pub const SCRIPT_BYTES: Limit =
    Limit { what: "bytes of registers and logged calls in one window", most: 64 << 20 };
pub const WINDOW_BYTES: Limit = Limit { what: "unpacked bytes in one window", most: 4 << 30 };
pub const TOTAL_BYTES: Limit = Limit { what: "unpacked bytes", most: 64 << 30 };

impl Limit {
    pub fn check(&self, found: u64) -> Result<(), Error> {
        if found > self.most {
            return Err(Error::Limit { what: self.what, found, limit: self.most });
        }
        Ok(())
    }
}
