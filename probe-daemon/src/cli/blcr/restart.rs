//! `cr_restart`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::ArgAction;
use clap::error::{ContextKind, ErrorKind};
use nix::unistd::{AccessFlags, access};

use super::hooks::{Hooks, Outcome};
use super::{BAD_USAGE, Common, Failure};
use crate::cli::input::inherited;
use crate::cli::restart::see_through;
use crate::events::Subscriber;
use crate::restart::{Leadership, Reader, Relocation, RestartOptions, restart};
use crate::sys::relay;

/// Restart a job, as BLCR's command of this name does
#[derive(clap::Parser)]
#[command(
    name = "cr_restart",
    version,
    disable_help_flag = true,
    disable_version_flag = true,
    args_override_self = true,
    infer_long_args = true,
    mut_arg("stop", |stop| stop.visible_alias("freeze"))
)]
#[command(after_help = "Example:\n  cr_restart context.4312")]
pub struct CrRestart {
    /// The image
    image: Option<PathBuf>,
    /// Read the image from this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Read the image from this open descriptor
    #[arg(short = 'F', long, value_name = "N", allow_negative_numbers = true)]
    fd: Option<i32>,
    #[arg(short, long, hide = true)]
    dir: Option<PathBuf>,
    /// Accepted, as is --no-restore-pid: the job sees its old ids, and the rest of the machine new ones
    #[arg(long, alias = "no-restore-pid")]
    restore_pid: bool,
    /// Have the job lead its process group again, if it did
    #[arg(long, overrides_with = "no_restore_pgid")]
    restore_pgid: bool,
    /// Put the job in this command's process group (the default)
    #[arg(long)]
    no_restore_pgid: bool,
    /// Have the job lead its session again, if it did
    #[arg(long, overrides_with = "no_restore_sid")]
    restore_sid: bool,
    /// Put the job in this command's session (the default)
    #[arg(long)]
    no_restore_sid: bool,
    /// Look for the job's files under NEW instead of OLD; the first that matches counts
    #[arg(long, value_name = "OLD=NEW", value_parser = relocation)]
    relocate: Vec<Relocation>,
    /// Restart even if this processor lacks features that the checkpoint's had
    #[arg(long)]
    ignore_cpu: bool,
    /// A later checkpoint of this command's id saves the job without it (the default, and --omit-always)
    #[arg(long, alias = "omit-always")]
    omit_maybe: bool,
    #[arg(long, hide = true)]
    omit_never: bool,
    /// Print the version
    #[arg(short, long, action = ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    hooks: Hooks,
    #[command(flatten)]
    common: Common,
}

/// In BLCR's form, a backslash before `=` or another backslash makes that part of a path.
fn relocation(text: &str) -> Result<Relocation, &'static str> {
    let (mut paths, mut rest) = ([String::new(), String::new()], text.chars().peekable());
    let mut side = 0;
    while let Some(character) = rest.next() {
        match character {
            '\\' => paths[side].push(rest.next_if(|next| "\\=".contains(*next)).unwrap_or('\\')),
            '=' if side == 0 && rest.peek() == Some(&'/') => side = 1,
            _ => paths[side].push(character),
        }
    }
    match paths {
        [old, new] if old.starts_with('/') && !new.is_empty() => Ok(Relocation::new(old, new)),
        _ => Err("expected two absolute paths, as in /old/folder=/new/folder"),
    }
}

/// Ends after `arguments` could not be parsed.
pub(super) fn refuse(
    arguments: &[OsString],
    error: &clap::Error,
    events: &dyn Subscriber,
) -> ExitCode {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (flag, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
    // BLCR tells a value that it can read, but not accept, from bad usage.
    let is_invalid = error.kind() == ErrorKind::ValueValidation
        && (flag.starts_with("--relocate") || value.parse::<i32>().is_ok());
    Hooks::among(arguments).run(Outcome::BadArguments, events).unwrap_or_else(|| {
        if !arguments.iter().any(|word| word == "-q" || word == "--quiet") {
            let _ = error.print();
        }
        ExitCode::from(if is_invalid { libc::EINVAL } else { BAD_USAGE } as u8)
    })
}

enum Source<'a> {
    File(&'a Path),
    Descriptor(i32),
}

impl CrRestart {
    /// Checks what the parser cannot.
    fn source(&self) -> Result<Source<'_>, Failure> {
        const ONE: &str = "name one image: FILE, --file FILE or --fd N";
        if self.omit_never {
            return Err(Failure::refusing(
                "--omit-never",
                "a checkpoint cannot hold the restart itself",
            ));
        }
        let invalid = |why| Err(Failure::new(libc::EINVAL, why));
        match (&self.image, &self.file, self.fd) {
            _ if self.dir.is_some() => {
                invalid("--dir is not supported: an image is one file; use --file")
            }
            (_, Some(_), Some(_)) => invalid(ONE),
            (.., Some(..0)) => invalid("a descriptor's number cannot be negative"),
            (None, None, Some(fd)) => Ok(Source::Descriptor(fd)),
            (Some(path), None, None) | (None, Some(path), None) => {
                // It is not opened twice, since it may be a FIFO.
                match access(path, AccessFlags::R_OK).map_err(|_| Reader::open(path)) {
                    Err(Err(error)) => Err(Failure::new(BAD_USAGE, error)),
                    _ => Ok(Source::File(path)),
                }
            }
            _ => Err(Failure::new(BAD_USAGE, ONE)),
        }
    }

    fn restart(&self, source: Source, events: &dyn Subscriber) -> Result<ExitCode, Failure> {
        let image = match source {
            Source::File(path) => Reader::open(path)?,
            Source::Descriptor(fd) => Reader::from_stream(
                inherited(fd).map_err(|error| Failure::new(libc::EBADF, error))?,
            )?,
        };
        let options = RestartOptions {
            relocations: self.relocate.clone(),
            leadership: Leadership { group: self.restore_pgid, session: self.restore_sid },
            ignore_cpu: self.ignore_cpu,
        };
        let job = restart(image, &options, events)?;
        if let Some(signal) = self.common.signal() {
            job.pids().for_each(|pid| relay::send(pid, signal));
        }
        Ok(see_through(job, || self.hooks.run(Outcome::Success, events))?)
    }

    pub fn run(self, events: &dyn Subscriber) -> ExitCode {
        let events = self.common.events(events);
        let fail = |outcome, failure| {
            self.hooks.run(outcome, events).unwrap_or_else(|| self.common.report(failure))
        };
        match self.source().map(|source| self.restart(source, events)) {
            Ok(Ok(code)) => code,
            Ok(Err(failure)) => fail(Outcome::of_errno(failure.code), failure),
            Err(failure) => fail(Outcome::BadArguments, failure),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relocation_may_have_escapes() {
        assert_eq!(relocation(r"/a\=/b=/c\\d\e"), Ok(Relocation::new("/a=/b", r"/c\d\e")));
        assert_eq!(relocation("/a=b=/c=d"), Ok(Relocation::new("/a=b", "/c=d")));
        assert!([r"/a\=/b", "a=/b", "/a=b"].iter().all(|text| relocation(text).is_err()));
    }
}
