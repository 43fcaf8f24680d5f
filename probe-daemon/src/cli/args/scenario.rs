//! The flags that say how a job would use a machine, which `run`, `validate`, `report` and `survey` share.

use crate::model::{Copies, Scenario};

const MOST_CORES: i64 = 1 << 16;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "How the job uses the machine")]
pub struct ScenarioArgs {
    /// Predict for only N of the machine's cores [default: all that may be used]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MOST_CORES))]
    cores: Option<u32>,
    /// Predict one job among N like it, which share those cores; `all` fills the cores
    #[arg(long, value_name = "N|all", value_parser = parse_copies)]
    copies: Option<Copies>,
    /// Try the file system of this folder with an unnamed file, for about a second and up to 128 MiB
    #[arg(long, value_name = "DIR", value_parser = parse_folder)]
    scratch: Option<String>,
}

fn parse_copies(text: &str) -> Result<Copies, String> {
    let count = text.parse().ok().filter(|&count| (1..=MOST_CORES).contains(&i64::from(count)));
    (count.map(Copies::Count).or(text.eq_ignore_ascii_case("all").then_some(Copies::All)))
        .ok_or_else(|| format!("expected `all`, or a number from 1 to {MOST_CORES}"))
}

/// A survey sends it to its nodes in a line of text.
fn parse_folder(text: &str) -> Result<String, &'static str> {
    let is_usable = !text.is_empty() && !text.contains('\n');
    is_usable.then(|| text.into()).ok_or("expected the name of a folder, on one line")
}

impl ScenarioArgs {
    pub fn scenario(&self) -> Scenario {
        Scenario { cores: self.cores, copies: self.copies, scratch: self.scratch.clone() }
    }
}
