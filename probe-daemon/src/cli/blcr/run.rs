//! `cr_run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::ArgAction;

use crate::arch::level::{Level, switches};
use crate::cli::output;
use crate::restart::{LEVEL_VARIABLE, MARKER_VARIABLE, Marker, OMIT_VARIABLE};
use crate::sys::{namespace_init, relay};

/// Run a program so that it can be checkpointed even where ptrace is restricted
#[derive(clap::Parser)]
#[command(name = "cr_run", version, disable_help_flag = true, args_override_self = true)]
#[command(after_help = "Example:\n  cr_run ./simulate input.dat &")]
pub struct CrRun {
    /// Include the program in checkpoints (the default)
    #[arg(long, overrides_with = "omit")]
    run: bool,
    /// Leave the program, and what it starts, out of checkpoints
    #[arg(long)]
    omit: bool,
    /// Steer the libraries that choose their code by the CPU to this level, so that the job can restart on older CPUs
    #[arg(long, value_enum, value_name = "LEVEL")]
    level: Option<Level>,
    #[arg(long, hide = true)]
    ignore_term: bool,
    /// Print help
    #[arg(short, long, short_alias = '?', action = ArgAction::Help)]
    help: Option<bool>,
    #[arg(required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

impl CrRun {
    pub fn run(self) -> ExitCode {
        let mut command = Command::new(&self.program[0]);
        command.args(&self.program[1..]).env_remove(OMIT_VARIABLE);
        if let Some(level) = self.level {
            // A switch makes its library run that level's code, whether the CPU has it or not.
            if let Err(error) = level.check_here() {
                output::say(error);
                return ExitCode::from(126);
            }
            command
                .envs(switches::environment_of_job(level))
                .env(LEVEL_VARIABLE, level.to_string());
        }
        if self.omit {
            command.env(OMIT_VARIABLE, "1");
        } else if let Err(error) = namespace_init::allow_tracing() {
            output::say(format_args!(
                "only root will be able to checkpoint the program's children: {error}"
            ));
        }
        command.envs(Marker::for_this_process().map(|marker| (MARKER_VARIABLE, marker)));
        if self.ignore_term {
            relay::ignore(libc::SIGTERM);
        }
        let error = command.exec();
        output::say(format_args!("cannot run {}: {error}", self.program[0].display()));
        ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}
