//! How small a probe should be, and the flags that say so.

use crate::image::{Compression, Size};

pub const DEFAULT_QUALITY: f64 = 95.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Options {
    /// The percentage of the run that the kept phases cover at least, if the recording and `max_size` allow it.
    pub quality: f64,
    /// A hard bound on the file's bytes.
    pub max_size: Option<u64>,
    pub compression: Compression,
}

impl Default for Options {
    fn default() -> Self {
        Self { quality: DEFAULT_QUALITY, max_size: None, compression: Compression::default() }
    }
}

impl Options {
    /// The best probe that fits in `bytes`.
    pub fn within(bytes: u64) -> Self {
        Self { quality: 100.0, max_size: Some(bytes), ..Self::default() }
    }
}

// The flags that `record` and `reduce` share. A doc comment here would replace the commands' own help.
#[derive(Debug, Clone, Copy, clap::Args)]
#[group(id = "size")]
pub struct Args {
    /// Keep phases that cover this percentage of the run; below 95, spare windows go too
    #[arg(long, value_name = "PCT", value_parser = parse_quality, allow_negative_numbers = true)]
    pub quality: Option<f64>,
    /// Keep what predicts best within this size, such as 10M, 10MB or 1.5GiB
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<Size>,
    /// How to compress the file
    #[arg(long, value_enum, default_value_t)]
    pub compression: Compression,
}

impl Args {
    pub fn options(&self) -> Options {
        let base = self.max_size.map_or_else(Options::default, |size| Options::within(size.0));
        Options {
            quality: self.quality.unwrap_or(base.quality),
            compression: self.compression,
            ..base
        }
    }
}

fn parse_quality(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|&quality| quality > 0.0 && quality <= 100.0)
        .ok_or("expected a percentage above 0 and up to 100, such as 75")
}
