//! The stored cases: a compressed file of JSON lines for each suite on each host.

use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use probe_daemon::files::PendingFile;
use probe_daemon::predict::Case;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const EXTENSION: &str = "zst";
const COMPRESSION_LEVEL: i32 = 19;
/// Further digits are noise, and would double the files.
const DIGITS: usize = 4;

/// One `probe run --timings`, and what the program really took there.
#[derive(Serialize, Deserialize)]
pub struct Stored {
    /// The CPU models of the origin and the target.
    pub host: String,
    pub workload: String,
    /// How the target was made to differ.
    pub machine: String,
    /// One for each whole run.
    pub true_seconds: Vec<f64>,
    pub case: Case,
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("cases")
}

fn read(lines: impl Read) -> Result<Vec<Stored>> {
    let cases = serde_json::Deserializer::from_reader(BufReader::new(lines)).into_iter();
    Ok(cases.collect::<Result<_, _>>()?)
}

pub fn load() -> Result<Vec<Stored>> {
    let mut files = Vec::from_iter(fs::read_dir(folder())?.flatten().map(|entry| entry.path()));
    files.retain(|file| file.extension().is_some_and(|it| it == EXTENSION));
    files.sort();
    let mut cases = Vec::new();
    for file in files {
        let own = File::open(&file).and_then(zstd::Decoder::new).map_err(Into::into).and_then(read);
        cases.extend(own.with_context(|| format!("cannot read {}", file.display()))?);
    }
    Ok(cases)
}

fn round(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let shorter = format!("{:.*e}", DIGITS - 1, number.as_f64().unwrap_or_default());
            *value = shorter.parse::<f64>().unwrap_or_default().into();
        }
        Value::Array(items) => items.iter_mut().for_each(round),
        Value::Object(fields) => {
            fields.iter_mut().filter(|(key, _)| *key != "started").for_each(|(_, it)| round(it));
        }
        _ => {}
    }
}

/// Stores the numbers of a `SUITE.cases.jsonl` that the bench wrote, in place of that suite's last from the same host.
pub fn add(file: &Path) -> Result<()> {
    let cases = File::open(file).map_err(Into::into).and_then(read);
    let mut cases = cases.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!cases.is_empty(), "{} holds no case", file.display());
    let suite = file.file_prefix().unwrap_or_default().to_string_lossy();
    cases.sort_by(|a, b| a.host.cmp(&b.host));
    for of_host in cases.chunk_by_mut(|a, b| a.host == b.host) {
        let host = of_host[0].host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let mut lines = String::new();
        for stored in of_host {
            stored.case.keep_only_numbers();
            let mut value = serde_json::to_value(&*stored)?;
            round(&mut value);
            lines += &format!("{value}\n");
        }
        let path = folder().join(format!("{host}.{suite}.jsonl.{EXTENSION}"));
        let mut out = PendingFile::create(&path)?;
        out.write_all(&zstd::encode_all(lines.as_bytes(), COMPRESSION_LEVEL)?)?;
        out.commit()?;
        eprintln!("Commit {}.", path.display());
    }
    Ok(())
}
