//! The flag that names a job.

use crate::daemon::protocol::check_label;

#[derive(Debug, Default, clap::Args)]
#[group(skip)]
pub struct LabelArg {
    /// A name for the job in the daemon's list, and for a prediction in the history
    #[arg(long, value_name = "TEXT", value_parser = parse, allow_hyphen_values = true, help_heading = "Daemon")]
    pub label: Option<String>,
}

fn parse(text: &str) -> Result<String, String> {
    check_label(text).map(|()| text.into())
}
