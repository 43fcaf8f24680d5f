//! Reads a job's progress from its log.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use regex_lite::Regex;

use super::input::{key, open_files, read_offset};
use crate::observe::Target;

/// Of what a log has gained since the last look, only the last so many bytes are read.
const TAIL_BYTES: u64 = 32 << 10;

/// How to find the progress in a log.
#[derive(Debug, Clone)]
pub(crate) struct LogPattern {
    /// Its first group is the work done, and its second, if any, the total.
    pub regex: Regex,
    pub total: Option<f64>,
    /// Without one, the files that the program has as standard output and error, and those named `*.log`.
    pub file: Option<PathBuf>,
}

pub struct Log {
    pattern: LogPattern,
    /// How far each file has been read, by device and inode.
    read_to: HashMap<(u64, u64), u64>,
    /// The last match that gave no share.
    unusable: Option<String>,
}

/// A comma is a thousands separator before three digits, and otherwise a decimal comma.
fn number(text: &str) -> Option<f64> {
    let text = text.trim().trim_end_matches('%').trim_end().replace(['_', '\''], "");
    let whole = text.split('.').next()?;
    let in_thousands = whole.split(',').skip(1).all(|digits| digits.len() == 3);
    let number: f64 = text.replace(',', if in_thousands { "" } else { "." }).parse().ok()?;
    number.is_finite().then_some(number)
}

impl LogPattern {
    /// The share that `line` shows, if it matches; or else the match that gives none.
    fn share<'a>(&self, line: &'a str) -> Option<Result<f64, &'a str>> {
        let found = self.regex.captures_iter(line).last()?;
        let share = || {
            let done = found.get(1)?;
            let is_percentage =
                done.as_str().ends_with('%') || line[done.end()..].trim_start().starts_with('%');
            let total = match found.get(2) {
                Some(total) if self.total.is_none() => number(total.as_str())?,
                _ => self.total.or(is_percentage.then_some(100.0))?,
            };
            Some(number(done.as_str())? / total).filter(|share| (0.0..=1.0).contains(share))
        };
        Some(share().ok_or(found.get(0)?.as_str()))
    }
}

impl Log {
    pub fn new(pattern: LogPattern, target: &Target) -> Self {
        let mut log = Self { pattern, read_to: HashMap::new(), unusable: None };
        // What the logs hold already was written at an unknown time, perhaps by an earlier run.
        for file in log.files(&[target.pid()]).iter().filter_map(|path| fs::metadata(path).ok()) {
            log.read_to.insert(key(&file), file.len());
        }
        log
    }

    fn files(&self, pids: &[Pid]) -> Vec<PathBuf> {
        if let Some(path) = &self.pattern.file {
            // Reading a pipe would take the lines from their reader.
            return Vec::from_iter(Some(path.clone()).filter(|path| path.is_file()));
        }
        let of_process = |&pid: &Pid| {
            open_files(pid).map(|(descriptor, _)| descriptor).filter(move |descriptor| {
                let is_log = |path: PathBuf| path.extension().is_some_and(|end| end == "log");
                let is_stream = descriptor.ends_with("1") || descriptor.ends_with("2");
                (is_stream || fs::read_link(descriptor).is_ok_and(is_log))
                    && read_offset(pid, descriptor).is_none()
            })
        };
        pids.iter().flat_map(of_process).collect()
    }

    /// The whole lines that a file has gained. A progress bar ends its lines with a carriage return.
    fn new_lines(&mut self, path: &Path) -> Option<String> {
        let file = File::open(path).ok()?;
        let facts = file.metadata().ok()?;
        let read_to = self.read_to.entry(key(&facts)).or_default();
        let unread = if *read_to > facts.len() { 0 } else { *read_to };
        let start = unread.max(facts.len().saturating_sub(TAIL_BYTES));
        let mut bytes = vec![0; (facts.len() - start) as usize];
        *read_to = start;
        file.read_exact_at(&mut bytes, start).ok()?;
        let ends_line = |byte: &u8| b"\n\r".contains(byte);
        let first = if start > unread { bytes.iter().position(ends_line)? } else { 0 };
        let end = bytes.iter().rposition(ends_line)? + 1;
        *read_to += end as u64;
        Some(String::from_utf8_lossy(&bytes[first..end]).replace('\u{feff}', ""))
    }

    /// The share of the job that is done, if a log has shown that since the last look.
    pub fn look(&mut self, pids: &[Pid]) -> Option<f64> {
        let mut done = None;
        for path in self.files(pids) {
            let text = self.new_lines(&path).unwrap_or_default();
            match text.rsplit(['\n', '\r']).find_map(|line| self.pattern.share(line)) {
                Some(Ok(share)) => done = Some(share),
                Some(Err(matched)) => self.unusable = Some(matched.into()),
                None => {}
            }
        }
        done
    }

    /// Why it has shown no progress.
    pub fn complaint(&self) -> String {
        match (&self.unusable, &self.pattern.file) {
            (Some(matched), _) => format!(
                "--progress matched {matched:.80?}, which gives no share from 0 to 100 %; capture a percentage, \
                 or the work done and the total, or give the total with --progress-total"
            ),
            (None, Some(path)) if !path.is_file() => {
                format!("--progress found no log: {} is not a regular file", path.display())
            }
            _ if self.read_to.is_empty() => "--progress found no log: send the program's output to a file, \
                 or name its log with --progress-log"
                .into(),
            _ => "--progress found fewer than two steps in the log; check the pattern, or watch for longer"
                .into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn pattern(regex: &str, total: Option<f64>) -> LogPattern {
        LogPattern { regex: Regex::new(regex).unwrap(), total, file: None }
    }

    #[test]
    fn a_share_is_a_percentage_or_a_part_of_a_total() {
        for (regex, total, line, share) in [
            (r"(\d+)%", None, "[==>  ] 25%", Ok(0.25)),
            (r"at ([\d,]+)", None, "at 12,5 % now", Ok(0.125)),
            (r"(\S+) of (\S+)", None, "step 1,500 of 6,000", Ok(0.25)),
            (r"t=(\S+)", Some(2.0), "t=5e-1", Ok(0.25)),
            (r"step (\d+)", None, "step 25", Err("step 25")),
            (r"(\d+)/(\d+)", None, "3/0", Err("3/0")),
            (r"step (\d+)", Some(10.0), "step 25", Err("step 25")),
        ] {
            assert_eq!(pattern(regex, total).share(line), Some(share), "{line}");
        }
    }

    #[test]
    fn only_whole_new_lines_count_however_they_end() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let pattern =
            LogPattern { file: Some(file.path().into()), ..pattern(r"^(\d+)$", Some(80.0)) };
        let mut log = Log { pattern, read_to: HashMap::new(), unusable: None };
        let long = [&[b'7'; 40_000][..], b"\n"].concat();
        let writes: [(&[u8], _); 6] = [
            (b"\xef\xbb\xbf10\r\n\r\n2", Some(0.125)),
            (b"", None),
            (b"0\n\xff\n", Some(0.25)),
            (b"30\r40\r", Some(0.5)),
            (&long, None),
            (b"60\n", Some(0.75)),
        ];
        for (bytes, share) in writes {
            file.write_all(bytes).unwrap();
            assert_eq!(log.look(&[]), share);
        }
        fs::write(file.path(), "80\n").unwrap();
        assert_eq!((log.look(&[]), log.unusable), (Some(1.0), None));
    }
}
