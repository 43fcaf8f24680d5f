//! The files of a job whose next run does not find them where it left them: a workflow manager has removed its
//! outputs, or it gets a new, empty working directory, its sandbox.
//!
//! Each image gets an `archive` of the job's own files, and a record of its command and `inputs`.

mod archive;
mod inputs;
mod tree;

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use self::archive::Archive;
use self::inputs::{Input, Inputs, Source};
use self::tree::{Links, tidy, walk};
use super::store::Store;
use crate::restart::error::{Doing, JobError, Result};
use crate::restart::format::Loader;
use crate::restart::paths::FileId;
use crate::restart::{Reader, Ready, Relocation, RestartOptions, Taken, proc, restart};
use crate::sys::mounts::Alias;

const STANDARD_INPUT: &str = "/dev/stdin";

/// A working directory that is the job's own, and is at a new path for each run.
pub(super) struct Sandbox {
    /// Whether a name in it is the scheduler's or the workflow manager's, and so none of the job's.
    pub is_reserved: Box<dyn Fn(&OsStr) -> bool>,
    /// The scheduler is known to have made it for this job alone, so anything in it may be removed.
    pub is_disposable: bool,
}

/// What the user says of a job's files.
#[derive(Default)]
pub(super) struct Declared {
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<PathBuf>,
    pub sandbox: Option<Sandbox>,
}

/// The header of an archive.
#[derive(Serialize, Deserialize)]
struct Record {
    /// The id of the image that it goes with.
    image: u64,
    /// The working directory, as the job knows it.
    folder: OsString,
    /// Where it really is.
    place: OsString,
    command: Vec<OsString>,
    inputs: Vec<(OsString, Input)>,
    /// How much the job had written to its standard output and error.
    printed: [u64; 2],
}

/// A sound image, with its archive.
pub(super) struct Saved {
    number: u8,
    record: Record,
    archive: Archive,
}

impl Saved {
    pub fn open(store: &Store, number: u8) -> Result<Self> {
        let image = Reader::open(&store.image(number))?;
        let (record, archive): (Record, _) = Archive::open(&store.archive(number))?;
        if record.image != image.lineage.id {
            let image = store.image(number).display().to_string();
            let why = "the files that were kept with it are those of another checkpoint".into();
            return Err(JobError::BadImage { image, why });
        }
        Loader::new(image).rest(|_, _, _| Ok(()))?;
        Ok(Self { number, record, archive })
    }

    pub fn printed(&self) -> [u64; 2] {
        self.record.printed
    }
}

pub(super) struct Workspace {
    /// As the job knows it, and where it really is.
    folder: PathBuf,
    place: PathBuf,
    command: Vec<OsString>,
    /// The files that the command names.
    named: Vec<PathBuf>,
    declared: Declared,
    /// The job's folder of checkpoints, and the files that the wrapper's output goes to.
    foreign: Vec<FileId>,
    inputs: Inputs,
    /// The times with which inputs came, where the job is shown others.
    delivery_times: Vec<(OsString, SystemTime)>,
    _alias: Option<Alias>,
}

/// `word` without each mention of `folder`. No argument holds the NUL that stands in for it.
fn without_folder(word: &OsStr, folder: &Path) -> OsString {
    let (mut rest, mut result) = (word.as_bytes(), Vec::new());
    let folder = folder.as_os_str().as_bytes();
    while let Some(at) = memchr::memmem::find(rest, folder) {
        result.extend([&rest[..at], b"\0"].concat());
        rest = &rest[at + folder.len()..];
    }
    OsString::from_vec([&result, rest].concat())
}

/// The files that `pid` and its descendants have open for writing.
fn written_by(pid: Pid) -> Vec<FileId> {
    let open = proc::numbers_in(&format!("/proc/{pid}/fd")).unwrap_or_default();
    let links = open.into_iter().map(|fd| proc::descriptor(pid, fd));
    let written = links.filter(|it| it.symlink_metadata().is_ok_and(|it| it.mode() & 0o200 != 0));
    let own = written.filter_map(|link| Some(FileId::of(&link.metadata().ok()?)));
    own.chain(proc::children(pid).into_iter().flatten().flat_map(written_by)).collect()
}

fn refusal(path: &Path, role: &str, why: &str) -> JobError {
    let action = format!("use {} as {role}", path.display());
    JobError::Io { action, cause: io::Error::other(why) }
}

impl Workspace {
    /// The job runs in this process's working directory.
    pub fn new(store: &Store, command: &[OsString], mut declared: Declared) -> Result<Self> {
        let folder = std::env::current_dir().doing("find the working directory")?;
        let local = |path: &PathBuf| tidy(path.strip_prefix(&folder).unwrap_or(path));
        declared.inputs = declared.inputs.iter().map(local).collect();
        declared.outputs = declared.outputs.iter().map(local).collect();
        let is_neither = |path: &&PathBuf| !path.is_file() && !path.is_dir();
        if let Some(input) = declared.inputs.iter().find(is_neither) {
            return Err(refusal(input, "an input", "there is no such file or folder"));
        }
        let holds_folder = |path: &&PathBuf| {
            path.canonicalize()
                .is_ok_and(|real| folder.starts_with(&real) || store.folder().starts_with(real))
        };
        if let Some(output) = declared.outputs.iter().find(holds_folder) {
            let why = "it holds the working directory or the checkpoints; name the step's own \
                       files, or use --sandbox";
            return Err(refusal(output, "an output", why));
        }
        declared.inputs.extend(Some(STANDARD_INPUT.into()).filter(|it: &PathBuf| it.is_file()));
        let [_, output, error] = proc::streams(Pid::this());
        let own = store.folder().metadata().doing("examine the folder of checkpoints")?;
        let portable = |word: &OsString| without_folder(word, &folder);
        Ok(Self {
            command: command.iter().map(portable).collect(),
            named: inputs::names_in(command).iter().map(local).collect(),
            foreign: vec![FileId::of(&own), output, error],
            inputs: Inputs::new(),
            delivery_times: Vec::new(),
            _alias: None,
            place: folder.clone(),
            declared,
            folder,
        })
    }

    fn is_foreign(&self, path: &Path, file: &Metadata) -> bool {
        let sandbox = self.declared.sandbox.as_ref();
        self.foreign.contains(&FileId::of(file))
            || sandbox.is_some_and(|sandbox| (sandbox.is_reserved)(path.as_os_str()))
    }

    /// The regular files at or under `root` that can be inputs.
    fn inputs_under(&self, root: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
        let skips = |path: &Path, file: &Metadata| {
            self.is_foreign(path, file)
                || self.declared.outputs.iter().any(|it| path.starts_with(it))
        };
        let mut files = walk(root, Links::Follow, &skips)?;
        files.retain(|(_, file)| file.is_file());
        Ok(files)
    }

    /// All that is the job's to change under `roots`, parents first.
    fn own_files(&self, roots: &[PathBuf]) -> Result<Vec<(PathBuf, Metadata)>> {
        let skips = |path: &Path, file: &Metadata| self.is_foreign(path, file);
        let mut files = Vec::new();
        for root in roots {
            files.extend(walk(root, Links::Keep, &skips)?);
        }
        let mut seen = HashSet::from([PathBuf::from(".")]);
        files.retain(|(path, file)| {
            let input = self.inputs.get(path.as_os_str());
            !input.is_some_and(|input| input.is_untouched(file)) && seen.insert(path.clone())
        });
        Ok(files)
    }

    /// The outputs, and the sandbox if there is one and it is `wanted`.
    fn roots(&self, wanted: impl Fn(&Sandbox) -> bool) -> Vec<PathBuf> {
        let sandbox = self.declared.sandbox.iter().filter(|it| wanted(it)).map(|_| ".".into());
        sandbox.chain(self.declared.outputs.iter().cloned()).collect()
    }

    /// Notes what a job that starts from its beginning is given.
    pub fn note_inputs(&mut self) -> Result<()> {
        let sandbox = self.declared.sandbox.as_ref().map(|_| Path::new("."));
        let named = self.named.iter().filter(|path| path.is_file());
        let roots = (sandbox.into_iter().map(|root| (root, Source::Delivered)))
            .chain(self.declared.inputs.iter().map(|root| (&**root, Source::Declared)))
            .chain(named.map(|root| (&**root, Source::Named)));
        let mut inputs = Inputs::new();
        for (root, source) in roots {
            for (path, file) in self.inputs_under(root)? {
                let is_linked =
                    source == Source::Delivered && path.ancestors().any(Path::is_symlink);
                let source = if is_linked { Source::Declared } else { source };
                if !inputs.contains_key(path.as_os_str()) {
                    match Input::read(&path, &file, source) {
                        // The command cannot read it either, though it may run it.
                        Err(_) if source == Source::Named => {}
                        input => _ = inputs.insert(path.into(), input?),
                    }
                }
            }
        }
        self.inputs = inputs;
        Ok(())
    }

    /// Checkpoints the job with its files. It stays stopped until the result is dropped.
    /// `printed` is asked once it has stopped.
    pub fn checkpoint(
        &mut self,
        store: &Store,
        pid: Pid,
        prove: bool,
        printed: impl FnOnce() -> Result<[u64; 2]>,
    ) -> Result<Taken> {
        store.checkpoint_and(pid, (true, prove), |number| {
            self.review_inputs(pid);
            let record = Record {
                image: Reader::open(&store.image(number))?.lineage.id,
                folder: self.folder.clone().into(),
                place: self.place.clone().into(),
                command: self.command.clone(),
                inputs: self.inputs.clone().into_iter().collect(),
                printed: printed()?,
            };
            archive::write(&store.archive(number), &record, &self.own_files(&self.roots(|_| true))?)
        })
    }

    /// Notes which of the supposed inputs the job has made its own.
    fn review_inputs(&mut self, job: Pid) {
        let written = written_by(job);
        self.inputs.retain(|path, input| {
            let file = Path::new(path).metadata().ok();
            let is_untouched = file.as_ref().is_some_and(|file| input.is_untouched(file));
            if input.source == Source::Delivered && !is_untouched {
                input.source = Source::Consumed;
            }
            input.source != Source::Named
                || !file.is_some_and(|it| written.contains(&FileId::of(&it)))
        });
    }

    /// What has changed since the job of `saved` was started, if anything has.
    pub fn difference(&self, saved: &Saved) -> Result<Option<String>> {
        let Record { folder, place, command, inputs, .. } = &saved.record;
        let has_moved = self.place != *place;
        if has_moved && self.declared.sandbox.is_none() {
            return Ok(Some(format!("its working directory was {}", folder.display())));
        } else if self.command != *command {
            return Ok(Some("its command has changed".into()));
        }
        for (path, input) in inputs {
            if (has_moved || input.source != Source::Consumed) && !input.is_at(path.as_ref())? {
                let hint = match input.source {
                    Source::Named => " (if the command writes that file, name it with --output)",
                    _ => "",
                };
                return Ok(Some(format!("its input {} has changed{hint}", path.display())));
            }
        }
        let known: HashSet<&Path> = inputs.iter().map(|(path, _)| path.as_ref()).collect();
        let sandbox = self.declared.sandbox.iter().filter(|it| has_moved && !it.is_disposable);
        let declared = self.declared.inputs.iter().map(PathBuf::as_path);
        for root in sandbox.map(|_| Path::new(".")).chain(declared) {
            let files = self.inputs_under(root)?;
            if let Some((new, _)) = files.iter().find(|(path, _)| !known.contains(&**path)) {
                return Ok(Some(format!("it has the new input {}", new.display())));
            }
        }
        Ok(None)
    }

    /// Puts the job's files back as they were, and rebuilds the job.
    pub fn resume(&mut self, store: &Store, saved: Saved) -> Result<Ready> {
        let Saved { number, record, archive } = saved;
        let relocations = self.return_to(record.folder.as_ref(), store)?;
        self.inputs = record.inputs.into_iter().collect();
        let mut unwanted = Vec::new();
        for (path, input) in &mut self.inputs {
            match input.source {
                Source::Delivered => {
                    let time = input.adopt(path.as_ref());
                    self.delivery_times.extend(time.map(|time| (path.clone(), time)));
                }
                Source::Consumed => unwanted.push(PathBuf::from(path)),
                Source::Declared | Source::Named => {}
            }
        }
        let own = self.own_files(&self.roots(|sandbox| sandbox.is_disposable))?;
        unwanted.extend(own.into_iter().map(|(path, _)| path));
        let kept: HashSet<&Path> = archive.paths().collect();
        for path in unwanted.iter().filter(|path| !kept.contains(path.as_path())) {
            archive::remove(path).doing(format_args!("remove {}", path.display()))?;
        }
        archive.unpack()?;
        let options = RestartOptions { relocations, ..RestartOptions::default() };
        let ready = restart(Reader::open(&store.image(number))?, &options, store)?;
        store.note_restart(number).map(|()| ready)
    }

    /// Has the path by which the job knows its sandbox lead to the new one, since it may have kept that path in
    /// its memory or its files. Failing that, returns how to find at least the files that it has open.
    fn return_to(&mut self, former: &Path, store: &Store) -> Result<Vec<Relocation>> {
        if self.folder == former {
            return Ok(Vec::new());
        }
        let (old, new) = (former.display(), self.folder.display());
        let relocations = match Alias::new(&self.folder, former, store.folder()) {
            Ok(alias) => {
                store.log(format_args!(
                    "its working directory is now {new}, which it sees as {old}"
                ));
                (self._alias, self.folder) = (Some(alias), former.into());
                Vec::new()
            }
            Err(error) => {
                store.log(format_args!(
                    "its working directory is now {new}, and cannot be shown as {old} ({error}), \
                     so an absolute path into it that the job remembers will lead astray"
                ));
                vec![Relocation::new(former, &self.folder)]
            }
        };
        std::env::set_current_dir(&self.folder).doing("enter the working directory")?;
        Ok(relocations)
    }

    /// Leaves the inputs that the job has not changed as they came. A scheduler would take one with another time for
    /// an output, and copy it over the original.
    pub fn restore_delivery_times(&self) {
        for (path, time) in &self.delivery_times {
            let file = Path::new(path).metadata().ok();
            if self
                .inputs
                .get(path)
                .zip(file)
                .is_some_and(|(input, file)| input.is_untouched(&file))
            {
                inputs::set_time(path.as_ref(), *time);
            }
        }
    }

    /// Removes what the job has made or changed in a disposable sandbox, as far as that can be done.
    pub fn discard(&self) {
        let own = self.own_files(&self.roots(|sandbox| sandbox.is_disposable)).unwrap_or_default();
        let files = own.iter().filter(|(_, file)| !file.is_dir());
        files.for_each(|(path, _)| _ = archive::remove(path));
    }
}
