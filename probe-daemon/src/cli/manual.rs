//! Man pages and shell completions, made from the same definitions as `--help`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::blcr;
use super::{Cli, output};

#[derive(Subcommand)]
pub enum Command {
    /// Print a shell's completions for probe
    #[command(
        after_help = "Example:\n  probe completions bash > ~/.local/share/bash-completion/completions/probe"
    )]
    Completions {
        /// The shell that will read them
        shell: Shell,
    },
    /// Write the man pages into a folder
    #[command(after_help = "Example:\n  probe man-pages -o ~/.local/share/man/man1")]
    ManPages {
        /// The folder, which is created if need be
        #[arg(short, long, value_name = "DIR")]
        output: PathBuf,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Completions { shell } => {
                // The generator panics on a closed pipe, so it writes to memory.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "probe", &mut script);
                output::print(String::from_utf8(script)?)?;
            }
            Self::ManPages { output } => {
                write_manual(&output)
                    .with_context(|| format!("cannot write man pages to {}", output.display()))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The commands and arguments of `probe`, `cr_run`, `cr_checkpoint` and `cr_restart`.
pub fn definitions() -> Vec<clap::Command> {
    [Cli::command()].into_iter().chain(blcr::definitions()).collect()
}

fn write_manual(folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    definitions().into_iter().try_for_each(|command| {
        let mut command = command.disable_help_subcommand(true);
        command.build();
        write_pages(&command, folder)
    })
}

/// Writes the page of a command, and those of its subcommands.
fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("Probe ", env!("CARGO_PKG_VERSION"));
    let man = Man::new(command.clone().after_help(None).after_long_help(None)).source(source);
    let mut page = Vec::new();
    man.render(&mut page)?;
    if let Some(examples) = command.get_after_long_help().or(command.get_after_help()) {
        example_section(&examples.to_string()).to_writer(&mut page)?;
    }
    fs::write(folder.join(man.get_filename()), page)?;
    let mut subcommands = command.get_subcommands().filter(|command| !command.is_hide_set());
    subcommands.try_for_each(|subcommand| write_pages(subcommand, folder))
}

/// Examples keep their line breaks, which the page's running text would not.
fn example_section(examples: &str) -> Roff {
    let mut section = Roff::new();
    section.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in examples.lines().filter(|line| !matches!(*line, "Example:" | "Examples:")) {
        section.text([roman(line)]);
    }
    section.control("fi", []);
    section
}
