//! The always-on service: an HTTP API on a Unix socket, jobs, events and watch rules.
//!
//! A request goes from `server`, which learns who the `peer` is, through `api` to `jobs`, which
//! starts a [`worker`] with that peer's rights and writes what it reports to the `journal`.
//! The daemon itself never traces a process, decodes a probe or opens a client's path.

mod api;
pub mod client;
pub mod config;
mod confinement;
mod jobs;
mod journal;
mod listener;
mod metrics;
mod peer;
mod probe_files;
pub mod protocol;
mod refusal;
mod server;
mod store;
mod throttle;
mod watch;
pub mod worker;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::geteuid;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use config::{Config, Limits};
pub use listener::SYSTEM_SOCKET;
pub use refusal::Refusal;

/// Threads for file reads, writes and syncs. Everything else runs on one.
const DISK_THREADS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another daemon is already using {}; stop it, or choose another {flag}", path.display())]
    InUse { path: PathBuf, flag: &'static str },
    #[error("{} exists and is not a socket; remove it, or choose another --socket", .0.display())]
    NotASocket(PathBuf),
    #[error("other users can change {}; choose a --state-dir that only the daemon's user owns and can write", .0.display())]
    SharedStateDir(PathBuf),
    #[error("cannot use {}", path.display())]
    Path { path: PathBuf, source: io::Error },
    #[error("cannot use the database {}", path.display())]
    Store { path: PathBuf, source: store::Error },
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("cannot start the daemon")]
    System(#[from] io::Error),
}

impl Error {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Path { path: path.into(), source }
    }
}

pub struct Options {
    pub socket: PathBuf,
    pub state_dir: PathBuf,
    pub config: Option<PathBuf>,
}

/// What every request shares.
struct Daemon {
    limits: Limits,
    store: Arc<store::Store>,
    journal: journal::Journal,
    probe_files: probe_files::ProbeFiles,
    jobs: jobs::Registry,
    throttle: throttle::Throttle,
    metrics: metrics::Metrics,
}

impl Daemon {
    fn open(state_dir: &Path, limits: Limits) -> Result<Self, Error> {
        let database = state_dir.join("probe.db");
        let in_store = |source| Error::Store { path: database.clone(), source };
        let store = Arc::new(store::Store::open(&database).map_err(in_store)?);
        let folder = state_dir.join("probes");
        let files = probe_files::scan(&folder).map_err(Error::at(&folder))?;
        probe_files::reconcile(&folder, files, &store).map_err(in_store)?;
        let kept = store.probes(None).map_err(in_store)?;
        let daemon = Self {
            journal: journal::Journal::open(store.clone(), limits.kept_events.get())
                .map_err(in_store)?,
            probe_files: probe_files::ProbeFiles::new(&folder, &kept),
            jobs: jobs::Registry::default(),
            throttle: throttle::Throttle::new(&limits),
            metrics: metrics::Metrics::default(),
            store,
            limits,
        };
        daemon.mark_interrupted().map_err(in_store)?;
        Ok(daemon)
    }
}

/// Serves until SIGTERM or SIGINT, then lets go of every watched program.
pub fn serve(options: &Options) -> Result<(), Error> {
    let config = options.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
    // What the daemon's parent left open must not reach a user's program.
    crate::sys::descriptor::close_inherited()?;
    // Every connection takes two descriptors, and the usual soft limit is 1,024.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).map_err(io::Error::from)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most).map_err(io::Error::from)?;
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().max_blocking_threads(DISK_THREADS).build()?.block_on(run(options, config))
}

async fn run(options: &Options, config: Config) -> Result<(), Error> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    // A limit on file size must fail a write, as a full disk does, and not end the daemon.
    let _file_too_large = signal(SignalKind::from_raw(libc::SIGXFSZ))?;

    let (listener, socket_claim) = listener::bind(&options.socket)?;
    prepare_state_dir(&options.state_dir)?;
    let _state_claim =
        listener::claim(&options.state_dir.join("lock"), &options.state_dir, "--state-dir")?;
    let daemon = Arc::new(Daemon::open(&options.state_dir, config.limits)?);
    let (rules, current_rules) = tokio::sync::watch::channel(config.watch);
    let watcher = tokio::spawn(watch::follow_rules(daemon.clone(), current_rules));
    let server = tokio::spawn(server::accept(daemon.clone(), listener));
    info!(socket = %options.socket.display(), state_dir = %options.state_dir.display(), "ready");
    listener::tell_service_manager("READY=1");

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => match options.config.as_deref().map(Config::read) {
                Some(Ok(config)) => drop(rules.send_replace(config.watch)),
                Some(Err(error)) => error!("the watch rules stay as they were: {error}"),
                None => {}
            },
        }
    }

    listener::tell_service_manager("STOPPING=1");
    server.abort();
    watcher.abort();
    daemon.interrupt_all().await;
    daemon.journal.close().await;
    drop(socket_claim);
    info!("stopped");
    Ok(())
}

fn prepare_state_dir(path: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::at(path))?;
    let folder = path.metadata().map_err(Error::at(path))?;
    let own_group = folder.gid() == nix::unistd::getegid().as_raw();
    let others_write = if own_group { 0o002 } else { 0o022 };
    if folder.uid() != geteuid().as_raw() || folder.mode() & others_write != 0 {
        return Err(Error::SharedStateDir(path.into()));
    }
    Ok(())
}

/// A panic in one request must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
