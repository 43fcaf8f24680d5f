//! The arguments of `probe phases`, in Probe's spelling and in SimPoint's.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args as _, ValueEnum};

use crate::phases::simpoint::Settings;
use crate::phases::{Candidates, MAX_PHASES, Projection, Search, Seeding};

const MOST_CLUSTERS: u64 = 1000;
const MOST_DIMENSIONS: u64 = 1000;
const MOST_STARTS: u64 = 1000;
const MOST_THREADS: u64 = 256;
/// Enough points to place a centre well, for each of the clusters that may be sought.
const SAMPLE_PER_CLUSTER: usize = 128;

/// SimPoint's flags for its own intermediate files, which Probe neither reads nor writes.
#[rustfmt::skip]
const UNSUPPORTED: [&str; 14] = [
    "saveVectorWeights", "saveInitCtrs", "saveFinalCtrs", "saveVectorsTxtFmt", "saveVectorsBinFmt",
    "saveProjMatrixTxtFmt", "saveProjMatrixBinFmt", "loadVectorsTxtFmt", "loadVectorsBinFmt",
    "loadProjMatrixTxtFmt", "loadProjMatrixBinFmt", "loadInitCtrs", "loadInitLabels", "loadVectorWeights",
];

/// Find phases and simulation points in basic-block vectors, as SimPoint does
///
/// Reads the .bb files of `probe profile`, Pin, valgrind's exp-bbv, QEMU and gem5, plain or gzipped.
/// SimPoint 3.2's own flags work too, with one dash: they are named in brackets.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  probe phases xz.bb.gz --simpoints xz.simpoints --weights xz.weights
  probe phases -loadFVFile xz.bb -maxK 30 -saveSimpoints xz.simpoints -saveSimpointWeights xz.weights")]
pub struct Args {
    /// The vectors, or - for stdin [-loadFVFile]
    #[arg(value_name = "F.bb", required_unless_present = "load")]
    file: Option<PathBuf>,
    #[arg(long = "loadFVFile", hide = true, conflicts_with = "file")]
    load: Option<PathBuf>,
    /// Name phases from this map of `probe profile`, or pc file of exp-bbv [default: the one beside the vectors]
    #[arg(long, value_name = "F")]
    pub map: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    pub json: bool,
    /// Work on this many threads; the result is the same [default: one for each core]
    #[arg(long, value_name = "N", value_parser = up_to(MOST_THREADS))]
    threads: Option<usize>,
    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    controls: Controls,
    #[command(flatten)]
    hints: Hints,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Files to write")]
pub struct Outputs {
    /// Each phase's simulation point: INTERVAL CLUSTER [-saveSimpoints]
    #[arg(long, alias = "saveSimpoints", value_name = "F")]
    pub simpoints: Option<PathBuf>,
    /// Each phase's weight: WEIGHT CLUSTER [-saveSimpointWeights]
    #[arg(long, alias = "saveSimpointWeights", value_name = "F")]
    pub weights: Option<PathBuf>,
    /// Each interval's phase: CLUSTER DISTANCE [-saveLabels]
    #[arg(long, alias = "saveLabels", value_name = "F")]
    pub labels: Option<PathBuf>,
    /// Also write F.lptSHARE, with only the heaviest phases that make up this share [-coveragePct]
    #[arg(long, alias = "coveragePct", value_name = "SHARE", default_value = "1", value_parser = share)]
    pub coverage: f64,
    /// Write F.run_N_k_K for each k that is tried, instead of F [-saveAll]
    #[arg(long, alias = "saveAll")]
    pub save_all: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clustering")]
struct Controls {
    /// The numbers of clusters to try: search, or a list such as 5, 1:30, 2:2:30 or 1,4,5
    #[arg(short, long, value_name = "LIST", default_value = "search", value_parser = k_list)]
    k: KList,
    /// The most clusters that the search tries [-maxK]
    #[arg(long, alias = "maxK", value_name = "N", default_value_t = MAX_PHASES, value_parser = up_to(MOST_CLUSTERS))]
    max_k: usize,
    /// Take the smallest k that scores this share of the way from worst to best [-bicThreshold]
    #[arg(long, alias = "bicThreshold", value_name = "SHARE", default_value = "0.9", value_parser = share)]
    bic_threshold: f64,
    /// After a search, join clusters that take turns and differ in less than this share of their instructions
    #[arg(long, value_name = "SHARE", default_value = "0.03", value_parser = share)]
    least_difference: f64,
    /// Project the vectors to this many dimensions [-dim]
    #[arg(long, aliases = ["dim", "dims"], value_name = "N", default_value = "15", value_parser = up_to(MOST_DIMENSIONS))]
    dimensions: usize,
    /// Weigh each interval by the sum of its counts [-fixedLength off]
    #[arg(long, conflicts_with = "fixed_length")]
    variable_length: bool,
    #[arg(long = "fixedLength", alias = "fixed-length", hide = true)]
    fixed_length: Option<Switch>,
    /// Random starts for each k [-numInitSeeds]
    #[arg(long, aliases = ["numInitSeeds", "seeds"], value_name = "N", default_value = "5", value_parser = up_to(MOST_STARTS))]
    starts: usize,
    /// How a start chooses its centres [-initkm]
    #[arg(long, alias = "initkm", value_name = "HOW", default_value = "spread")]
    init: Init,
    /// The most rounds of k-means for each start, or off [-iters]
    #[arg(long, alias = "iters", value_name = "N", default_value = "100", value_parser = limit)]
    iterations: usize,
    /// Seek centres among this many intervals, or -1 for all [-sampleSize] [default: 128 for each cluster]
    #[arg(long, alias = "sampleSize", value_name = "N", allow_negative_numbers = true, value_parser = sample_size)]
    sample_size: Option<usize>,
    /// The seed of all random choices; -seedkm, -seedproj and -seedsample set one each
    #[arg(long, value_name = "N", default_value = "0", allow_negative_numbers = true)]
    seed: i64,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    seedkm: Option<i64>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    seedproj: Option<i64>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    seedsample: Option<i64>,
}

/// SimPoint's flags that change no result. Probe finds out for itself what they say.
#[derive(clap::Args)]
struct Hints {
    #[arg(long = "inputVectorsGzipped", hide = true)]
    gzipped: bool,
    #[arg(long = "numFVs", aliases = ["FVDim", "verbose"], hide = true, allow_negative_numbers = true)]
    numbers: Vec<i64>,
    #[arg(long, aliases = UNSUPPORTED, hide = true, value_name = "F", value_parser = unsupported)]
    intermediate_file: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum Init {
    /// At random, favouring distant intervals (k-means++)
    Spread,
    /// At random
    Samp,
    /// Furthest first
    Ff,
}

/// Empty for a search.
#[derive(Clone)]
struct KList(Vec<usize>);

fn up_to(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

fn share(text: &str) -> Result<f64> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.context("give a share from 0 to 1, such as 0.9")
}

fn limit(text: &str) -> Result<usize> {
    if text == "off" { Ok(usize::MAX) } else { text.parse().context("give a whole number, or off") }
}

fn sample_size(text: &str) -> Result<usize> {
    let size = if text == "-1" { Some(usize::MAX) } else { text.parse().ok() };
    size.filter(|&size| size > 0).context("give a number of intervals, or -1 for all")
}

fn unsupported(_: &str) -> Result<bool> {
    bail!(
        "Probe does not load or save SimPoint's centres, matrices, vector weights or projected vectors"
    )
}

fn k_list(text: &str) -> Result<KList> {
    let mut list = Vec::new();
    for range in text.split(',').filter(|_| text != "search") {
        let numbers: Result<Vec<i32>, _> = range.split(':').map(|n| n.trim().parse()).collect();
        let (from, step, to) = match numbers.as_deref() {
            Ok(&[k]) => (k, 1, k),
            Ok(&[from, to]) => (from, 1, to),
            Ok(&[from, step, to]) if step != 0 => (from, step, to),
            _ => bail!("give search, or a list of K, FROM:TO and FROM:STEP:TO"),
        };
        let allowed = |k: i32| (1..=MOST_CLUSTERS as i32).contains(&k);
        ensure!(allowed(from) && allowed(to), "k must be from 1 to {MOST_CLUSTERS}");
        let offsets = (0..=(to - from).abs()).step_by(step.unsigned_abs() as usize);
        list.extend(offsets.map(|offset| (from + offset * (to - from).signum()) as usize));
    }
    Ok(KList(list))
}

impl Args {
    pub fn file(&self) -> PathBuf {
        self.file.clone().or(self.load.clone()).unwrap_or_default()
    }

    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub fn projection(&self) -> Projection {
        let Controls { dimensions, seedproj, seed, .. } = self.controls;
        Projection { dimensions, seed: seedproj.unwrap_or(seed).cast_unsigned() }
    }

    pub fn settings(&self) -> Settings {
        let controls = &self.controls;
        let (candidates, most) = match controls.k.0.iter().max() {
            Some(&most) => (Candidates::Listed(controls.k.0.clone()), most),
            None => (Candidates::UpTo(controls.max_k), controls.max_k),
        };
        let search = Search {
            candidates,
            threshold: controls.bic_threshold,
            starts: controls.starts,
            seeding: match controls.init {
                Init::Spread => Seeding::Spread,
                Init::Samp => Seeding::Sample,
                Init::Ff => Seeding::Furthest,
            },
            iterations: controls.iterations,
            seed: controls.seedkm.unwrap_or(controls.seed).cast_unsigned(),
            sample_size: controls.sample_size.unwrap_or(most.max(MAX_PHASES) * SAMPLE_PER_CLUSTER),
            sample_seed: controls.seedsample.unwrap_or(controls.seed).cast_unsigned(),
            threads: self.threads(),
        };
        let variable_length =
            controls.variable_length || controls.fixed_length == Some(Switch::Off);
        Settings { search, variable_length, least_difference: controls.least_difference }
    }
}

/// Gives the long flags of `probe phases` a second dash where they have SimPoint's one, which clap cannot parse.
pub fn with_simpoint_flags(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.into_iter().collect();
    if arguments.get(1).is_none_or(|command| command != "phases") {
        return arguments;
    }
    let command = Args::augment_args(clap::Command::new("phases"));
    let is_long_flag = |name: &str| {
        command.get_arguments().any(|flag| {
            flag.get_long() == Some(name)
                || flag.get_all_aliases().unwrap_or_default().contains(&name)
        })
    };
    for argument in arguments.iter_mut().take_while(|argument| *argument != "--") {
        let name = argument.to_str().and_then(|text| text.strip_prefix('-'));
        if let Some(name) = name.filter(|name| is_long_flag(name)) {
            *argument = format!("--{name}").into();
        }
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_of_k_read_as_in_simpoint() {
        let read = |text| k_list(text).map(|list| list.0).ok();
        assert_eq!(read("search"), Some(vec![]));
        assert_eq!(read("1,4:6,10:5:22"), Some(vec![1, 4, 5, 6, 10, 15, 20]));
        assert_eq!(read("3:1,9:-4:1"), Some(vec![3, 2, 1, 9, 5, 1]));
        for wrong in ["", "0", "1:0:5", "1:2:3:4", "5,", "1:2000000000", "-3"] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
