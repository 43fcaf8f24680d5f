//! What a process has in common with its template: the process that a restart forks it from, so that the pages
//! which the two shared are shared again.

use super::{Backing, Layout, Mapping, START_OF_CODE, START_OF_STACK};

impl Backing {
    /// Whether this, `ahead` bytes after its start, goes on as `other` does.
    fn continues_as(&self, ahead: u64, other: &Self) -> bool {
        match (self, other) {
            (Self::Anonymous, Self::Anonymous) => true,
            (
                &Self::Saved { file, offset, private: true, .. },
                &Self::Saved { file: other, offset: later, private: true, .. },
            ) => (file, offset + ahead) == (other, later),
            (
                Self::Referenced { path, offset, .. },
                Self::Referenced { path: other, offset: later, .. },
            ) => (path, offset + ahead) == (other, *later),
            _ => false,
        }
    }
}

impl Mapping {
    /// How many bytes from its start can be had by trimming `original`.
    fn bytes_within(&self, original: &Self) -> u64 {
        let alike = self.flags == original.flags
            && self.early_advice().eq(original.early_advice())
            && !(self.is_lost_in_fork() || original.is_lost_in_fork())
            && original.backing.continues_as(self.span.start - original.span.start, &self.backing);
        if alike { self.span.end.min(original.span.end) - self.span.start } else { 0 }
    }
}

impl Layout {
    /// The same for processes that come from one `exec`, and nearly never for others.
    pub fn origin(&self) -> [u64; 3] {
        let vdso = self.vdso.as_ref().map_or(0, |vdso| vdso.start.0);
        [self.bounds[START_OF_CODE], self.bounds[START_OF_STACK], vdso]
    }

    /// Notes which parts of its mappings come from `template`.
    pub fn build_on(&mut self, template: &Self) {
        for mapping in &mut self.mappings {
            let original = template.mapping_at(mapping.span.start);
            mapping.template_bytes = original.map_or(0, |original| mapping.bytes_within(original));
        }
    }
}
