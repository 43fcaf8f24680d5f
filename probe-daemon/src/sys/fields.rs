//! The files of `/proc` that have a key and a value on each line.

/// Lines of the form `key: value`, as in `status` and `fdinfo`. A number that is missing reads as 0.
#[derive(Debug)]
pub struct Fields(pub String);

impl Fields {
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        let value = move |line: &'a str| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim());
        self.0.lines().filter_map(value)
    }

    pub fn get(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    pub fn number(&self, key: &str, radix: u32) -> u64 {
        let word = self.get(key).split_whitespace().next().unwrap_or_default();
        u64::from_str_radix(word, radix).unwrap_or(0)
    }

    /// An id in each of the nested PID namespaces, ours first.
    pub fn ids(&self, key: &str) -> Vec<i32> {
        self.get(key).split_whitespace().filter_map(|id| id.parse().ok()).collect()
    }

    /// An id as the process itself sees it.
    pub fn own_id(&self, key: &str) -> i32 {
        self.ids(key).last().copied().unwrap_or(0)
    }
}

/// The bytes of a value such as `12 kB`, or 0.
pub fn kibibytes(value: &str) -> u64 {
    value.trim().trim_end_matches(" kB").parse::<u64>().unwrap_or(0) << 10
}
