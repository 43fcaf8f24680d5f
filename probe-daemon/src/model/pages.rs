//! A sparse image of memory.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use super::{PAGE_SIZE, PageNumber};

/// The contents of one page. A clone shares them.
#[derive(Clone)]
pub struct Page(Contents);

#[derive(Clone)]
enum Contents {
    Own(Arc<[u8; PAGE_SIZE]>),
    /// At this offset in a larger buffer, which it keeps alive.
    Lent(Arc<dyn AsRef<[u8]> + Send + Sync>, usize),
}

impl Page {
    pub fn new(bytes: [u8; PAGE_SIZE]) -> Self {
        Self(Contents::Own(Arc::new(bytes)))
    }

    /// A page that costs no memory beside `buffer`. `None` if that ends too soon.
    pub fn within(buffer: Arc<dyn AsRef<[u8]> + Send + Sync>, offset: usize) -> Option<Self> {
        let fits = (*buffer).as_ref().len().checked_sub(offset)? >= PAGE_SIZE;
        fits.then_some(Self(Contents::Lent(buffer, offset)))
    }

    /// Changes a copy of the contents, which other pages may share.
    pub fn change(&mut self, change: impl FnOnce(&mut [u8; PAGE_SIZE])) {
        let mut bytes = **self;
        change(&mut bytes);
        if bytes != **self {
            *self = Self::new(bytes);
        }
    }
}

impl Deref for Page {
    type Target = [u8; PAGE_SIZE];

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Contents::Own(bytes) => bytes,
            Contents::Lent(buffer, offset) => &(**buffer).as_ref()[*offset..].as_chunks().0[0],
        }
    }
}

impl PartialEq for Page {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(&**self, &**other) || **self == **other
    }
}

impl Eq for Page {}

impl fmt::Debug for Page {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// The pages of a window's touched set, zero pages included.
pub type Pages = BTreeMap<PageNumber, Page>;

/// A page of zeros that costs no memory of its own.
pub fn zero_page() -> Page {
    static ZERO: LazyLock<Page> = LazyLock::new(|| Page::new([0; PAGE_SIZE]));
    ZERO.clone()
}

/// Memory as it was at one instant.
pub trait Memory: Send {
    /// A page that is mapped but was never touched reads as it would have in the process.
    fn page(&self, page: PageNumber) -> io::Result<Page>;
}

impl Memory for Pages {
    fn page(&self, page: PageNumber) -> io::Result<Page> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("no page at {}", page.address()));
        self.get(&page).cloned().ok_or_else(missing)
    }
}
