//! Writes vectors in SimPoint's format, and the map from their block numbers to code.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::cutter::Vector;
use crate::files::PendingFile;
use crate::model::Block;

/// A text file, gzipped if its name ends in `.gz`.
pub enum TextFile {
    Plain(BufWriter<PendingFile>),
    Gzipped(Box<GzEncoder<PendingFile>>),
}

impl TextFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = PendingFile::create(path)?;
        Ok(if path.extension().is_some_and(|extension| extension == "gz") {
            Self::Gzipped(GzEncoder::new(file, Compression::default()).into())
        } else {
            Self::Plain(BufWriter::new(file))
        })
    }

    pub fn write(&mut self, text: &str) -> io::Result<()> {
        match self {
            Self::Plain(file) => file.write_all(text.as_bytes()),
            Self::Gzipped(file) => file.write_all(text.as_bytes()),
        }
    }

    /// Writes out the rest. The file gets its name when the result is committed.
    pub fn finish(self) -> io::Result<PendingFile> {
        match self {
            Self::Plain(file) => file.into_inner().map_err(io::IntoInnerError::into_error),
            Self::Gzipped(file) => file.finish(),
        }
    }
}

/// SimPoint numbers blocks from 1.
pub fn vector_line(vector: &Vector) -> String {
    let entries = vector.iter().map(|(block, count)| format!(":{}:{count} ", block.0 + 1));
    format!("T{}\n", entries.collect::<String>())
}

pub const MAP_HEADER: &str = "# block\tfile\toffset\tfunction offset\tsymbol\n";

pub fn map_line(index: usize, block: &Block) -> String {
    let (file, symbol) =
        (one_field(&block.file), one_field(block.symbol.as_deref().unwrap_or_default()));
    format!("{}\t{file}\t{:#x}\t{:#x}\t{symbol}\n", index + 1, block.offset, block.function_offset)
}

/// Escapes tabs, line ends and other control characters.
pub fn one_field(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(escape).collect()
}

/// `run.bb.map` for both `run.bb` and `run.bb.gz`; none beside a device or a pipe.
pub fn map_beside(vectors: &Path) -> Option<PathBuf> {
    let is_special = vectors.metadata().is_ok_and(|existing| !existing.is_file());
    (!is_special).then(|| split(vectors, &["gz"]).0.with_added_extension("map"))
}

/// `run.thread-2.bb.gz` for `run.bb.gz`.
pub fn thread_path(vectors: &Path, number: usize) -> PathBuf {
    let (stem, extensions) = split(vectors, &["gz", "bb"]);
    let named = stem.with_added_extension(format!("thread-{number}"));
    extensions.iter().rev().fold(named, |path, extension| path.with_added_extension(extension))
}

/// Takes off those of `extensions` that the path ends in, last first.
fn split<'a>(path: &Path, extensions: &[&'a str]) -> (PathBuf, Vec<&'a str>) {
    let (mut stem, mut found) = (path.to_path_buf(), extensions.to_vec());
    found.retain(|&extension| {
        stem.extension().is_some_and(|is| is == extension) && stem.set_extension("")
    });
    (stem, found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn companion_files_are_named_after_the_vectors() {
        for (vectors, map, thread) in [
            ("a.b/run.bb", "a.b/run.bb.map", "a.b/run.thread-2.bb"),
            ("run.1.bb.gz", "run.1.bb.map", "run.1.thread-2.bb.gz"),
            ("vectors", "vectors.map", "vectors.thread-2"),
        ] {
            assert_eq!(map_beside(Path::new(vectors)), Some(map.into()));
            assert_eq!(thread_path(Path::new(vectors), 2), Path::new(thread));
        }
        assert_eq!(map_beside(Path::new("/dev/null")), None);
    }

    #[test]
    fn no_name_can_break_out_of_its_field() {
        let block =
            Block { file: "a\tb\nT:1:1".into(), offset: 17, function_offset: 16, symbol: None };
        assert_eq!(map_line(0, &block), "1\ta\\tb\\nT:1:1\t0x11\t0x10\t\n");
    }
}
