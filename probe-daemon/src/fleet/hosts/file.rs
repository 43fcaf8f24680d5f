//! Host files, as Open MPI, MPICH, PBS, Grid Engine and pdsh write them.

use std::path::Path;

use super::{Collector, Error, Host, parse_slots, range};
use crate::fleet::text;

const MAX_INCLUDE_DEPTH: usize = 8;
/// The names that MPI implementations give to a host's number of slots.
const SLOT_KEYS: [&str; 3] = ["slots", "cpu", "count"];

pub fn read_file(path: &Path) -> Result<Vec<Host>, Error> {
    let mut found = Collector::default();
    collect(path, 0, &mut found)?;
    found.finish()
}

pub(super) fn collect(path: &Path, depth: usize, found: &mut Collector) -> Result<(), Error> {
    if depth > MAX_INCLUDE_DEPTH {
        return Err(Error::Include);
    }
    let text = text::read(path).map_err(|cause| Error::File { path: path.into(), cause })?;
    for (index, line) in text.lines().enumerate() {
        match line.trim().strip_prefix("#include ").map(str::trim) {
            Some(name) if !name.contains(' ') => {
                collect(&path.with_file_name(name), depth + 1, found)?;
            }
            _ => collect_line(line, found).map_err(|cause| Error::Line {
                path: path.into(),
                line: index + 1,
                cause: Box::new(cause),
            })?,
        }
    }
    Ok(())
}

fn collect_line(line: &str, found: &mut Collector) -> Result<(), Error> {
    let line = line.split_once('#').map_or(line, |(before, _)| before);
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut patterns = Vec::new();
    let mut slots = None;
    for word in range::split(&line) {
        match word.split_once('=') {
            Some((key, count)) if SLOT_KEYS.contains(&key.to_ascii_lowercase().as_str()) => {
                slots = Some(parse_slots(count)?);
            }
            Some(_) => {}
            // Grid Engine's lines are "HOST SLOTS QUEUE BINDING".
            None if !patterns.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit()) => {
                slots = Some(parse_slots(word)?);
                break;
            }
            None => patterns.push(word),
        }
    }
    patterns.into_iter().try_for_each(|pattern| found.add(pattern, slots))
}

#[cfg(test)]
mod tests {
    use super::super::tests::shown;
    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<Vec<Host>, Error> {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        read_file(&folder.path().join(files[0].0))
    }

    #[test]
    fn every_dialect_reads() {
        let text = "\u{feff}# rack 1\r\n\r\na slots=4 max_slots=8\r\nb:2\t# old\r\nc\r\nc\r\n\
                    d 8 all.q@d UNDEFINED\rssh:me@e[1-3],f\n-me@e2\ng  slots = 3\n#include more\n";
        let hosts = read(&[("hosts", text), ("more", "h cpu=2")]);
        assert_eq!(shown(hosts), "a*4 b*2 c*2 d*8 me@e1 me@e3 f g*3 h*2");
    }

    #[test]
    fn a_fault_names_its_line() {
        let error = read(&[("hosts", "a\nb slots=many\n")]).unwrap_err().to_string();
        assert!(error.contains("line 2: \"many\" is not a number of slots"), "{error}");
        assert!(matches!(read(&[("hosts", "#include hosts")]), Err(Error::Include)));
    }
}
