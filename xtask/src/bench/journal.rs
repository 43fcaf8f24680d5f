//! Raw results, one JSON object a line, so that an interrupted bench resumes where it stopped.

use std::cell::RefCell;
use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Entry {
    key: String,
    value: serde_json::Value,
}

pub struct Journal {
    file: File,
    entries: RefCell<Vec<Entry>>,
}

impl Journal {
    pub fn open(path: &Path) -> Result<Self> {
        let opened = OpenOptions::new().read(true).append(true).create(true).open(path);
        let mut file = opened.with_context(|| format!("cannot open {}", path.display()))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // An interruption can leave half a line. It is passed over, and must not swallow the next.
        if bytes.last().is_some_and(|&last| last != b'\n') {
            file.write_all(b"\n")?;
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines();
        let entries = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok(Self { file, entries: RefCell::new(entries) })
    }

    pub fn add(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let entry = Entry { key: key.into(), value: serde_json::to_value(value)? };
        (&self.file).write_all(format!("{}\n", serde_json::to_string(&entry)?).as_bytes())?;
        self.entries.borrow_mut().push(entry);
        Ok(())
    }

    /// Everything saved under `key` that still has the shape of a `T`, oldest first.
    pub fn all<T: DeserializeOwned>(&self, key: &str) -> Vec<T> {
        let entries = self.entries.borrow();
        let matching = entries.iter().filter(|entry| entry.key == key);
        matching.filter_map(|entry| T::deserialize(&entry.value).ok()).collect()
    }

    /// What is saved under `key`, or else what `measure` returns, which is then saved.
    pub fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        measure: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(saved) = self.all(key).pop() {
            return Ok(saved);
        }
        let value = measure()?;
        self.add(key, &value)?;
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_line_loses_nothing_else() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}{\"key\":\"a\",\"value\":1}\r\n\n{\"key\":\"a\",\"va")
            .unwrap();
        Journal::open(file.path()).unwrap().add("a", &2).unwrap();
        let journal = Journal::open(file.path()).unwrap();
        assert_eq!(journal.all::<u32>("a"), [1, 2]);
        assert_eq!(journal.remember("a", || Ok(3)).unwrap(), 2);
        assert_eq!(journal.remember("b", || Ok(3)).unwrap(), 3);
    }
}
