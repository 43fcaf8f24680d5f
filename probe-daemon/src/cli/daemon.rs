//! `probe daemon`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use nix::unistd::geteuid;
use tracing::Level;

use super::routing::own_socket;
use crate::cli::output;
use crate::daemon::config::Config;
use crate::daemon::{self, SYSTEM_SOCKET};

const SYSTEM_STATE_DIR: &str = "/var/lib/probe";

/// Serve jobs and events on a Unix socket, and record the processes that watch rules name
///
/// Run by root, it serves every user, each with their own rights. Run by anyone else, it serves that user alone.
/// The socket is /run/probe/probe.sock for root, and $XDG_RUNTIME_DIR/probe.sock for others, unless --socket names another.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  probe daemon --config /etc/probe/daemon.toml")]
pub struct Args {
    /// Where jobs and probes are kept [default: /var/lib/probe for root, else ~/.local/state/probe/daemon]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A TOML file of watch rules and limits; SIGHUP reads its rules again
    #[arg(long, visible_alias = "rules", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Only check the configuration
    #[arg(long, requires = "config")]
    check: bool,
    /// The form of the log on stderr
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least grave level to log: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Args {
    pub fn run(self, socket: Option<&Path>) -> anyhow::Result<()> {
        if let (true, Some(path)) = (self.check, &self.config) {
            let rules = Config::read(path)?.watch.rules;
            output::say(format_args!("{} is valid", path.display()));
            return rules.iter().try_for_each(|rule| output::print(format_args!("{rule}\n")));
        }
        let root = geteuid().is_root();
        let socket =
            socket.map(PathBuf::from).or_else(own_socket).or(root.then(|| SYSTEM_SOCKET.into()));
        let state_dir = self
            .state_dir
            .or(root.then(|| SYSTEM_STATE_DIR.into()))
            .or_else(|| Some(crate::files::state_folder()?.join("daemon")));
        let options = daemon::Options {
            socket: socket.context("XDG_RUNTIME_DIR is not set; give --socket")?,
            state_dir: state_dir.context("HOME is not set; give --state-dir")?,
            config: self.config,
        };
        // A log that cannot be written is no reason to panic.
        let log = tracing_subscriber::fmt().log_internal_errors(false);
        let log =
            log.with_writer(std::io::stderr).with_max_level(self.log_level).with_target(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        Ok(daemon::serve(&options)?)
    }
}
