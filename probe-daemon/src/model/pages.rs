//! A sparse image of memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, LazyLock};

use super::{PAGE_SIZE, PageNumber};

/// The contents of one page. Windows that hold equal pages can share one.
pub type Page = Arc<[u8; PAGE_SIZE]>;

/// The pages of a window's touched set, zero pages included.
pub type Pages = BTreeMap<PageNumber, Page>;

/// A page of zeros that costs no memory of its own.
pub fn zero_page() -> Page {
    static ZERO: LazyLock<Page> = LazyLock::new(|| Arc::new([0; PAGE_SIZE]));
    ZERO.clone()
}

/// Memory as it was at one instant.
pub trait Memory: Send {
    /// Fills `into` with a page. One that is mapped but was never touched reads as it would have in the process.
    fn read_page(&self, page: PageNumber, into: &mut [u8; PAGE_SIZE]) -> io::Result<()>;
}

impl Memory for Pages {
    fn read_page(&self, page: PageNumber, into: &mut [u8; PAGE_SIZE]) -> io::Result<()> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("no page at {}", page.address()));
        *into = **self.get(&page).ok_or_else(missing)?;
        Ok(())
    }
}
