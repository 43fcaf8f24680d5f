//! Text that passes through people's editors and spreadsheets, on its way in and out.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const MAX_MEBIBYTES: u64 = 256;
/// A spreadsheet takes a cell that starts with one of these for a formula.
pub(super) const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];
/// Starts a line of CSV that is not a row.
pub(super) const COMMENT: u8 = b'#';

/// CSV in which every cell stays text or a number to a spreadsheet. No number in `rows` is negative.
pub fn to_csv(rows: &[Vec<String>]) -> io::Result<String> {
    let mut writer = csv::WriterBuilder::new().comment(Some(COMMENT)).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| {
            match cell.trim_start_matches(' ').starts_with(FORMULA_STARTS) {
                true => format!("'{cell}"),
                false => cell.clone(),
            }
        }))?;
    }
    Ok(String::from_utf8_lossy(&writer.into_inner().map_err(io::Error::other)?).into_owned())
}

/// The text of a file, or of stdin for `-`, without a byte-order mark and with every line ended by `\n`.
pub fn read(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    let limit = MAX_MEBIBYTES << 20;
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {MAX_MEBIBYTES} MiB")));
    }
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text; save it as UTF-8"));
    }
    // Only comments may hold more than ASCII, so their encoding does not matter.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
