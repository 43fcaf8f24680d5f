//! Jobs, the index of kept probes, and recent events, in SQLite.
//!
//! A commit is a write to the log without a sync: it is quick enough for the event loop, and
//! survives the daemon's death. [`Store::sync_soon`] makes it survive the machine's too.

mod schema;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use rusqlite::{Connection, ErrorCode, Params, Row, params};

use super::lock;
use super::protocol::{Job, JobId, JobState, ProbeId, StoredProbe};

/// A small page cache, and checkpoints on the event loop only if the background ones fall behind.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -256; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 1048576;";

/// Whose things a query may return: one user's, or everyone's.
pub type Viewer = Option<u32>;

/// An event, as it is kept.
pub struct Entry {
    pub seq: i64,
    pub owner: u32,
    pub job: JobId,
    pub kind: String,
    /// The JSON object and its newline.
    pub line: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "a newer Probe wrote it (schema {found}; this one knows {known}); upgrade, or choose another --state-dir"
    )]
    Newer { found: u32, known: usize },
    #[error("it is another program's; choose another --state-dir")]
    Foreign,
    #[error(
        "it is damaged ({0}); stop the daemon and move probe.db* aside, and its next start will adopt the kept probes"
    )]
    Damaged(rusqlite::Error),
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<crate::schema::Error> for Error {
    fn from(error: crate::schema::Error) -> Self {
        match error {
            crate::schema::Error::Newer { found, known } => Self::Newer { found, known },
            crate::schema::Error::Foreign => Self::Foreign,
            crate::schema::Error::Sqlite(error) => error.into(),
        }
    }
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::DiskFull))
    }
}

pub struct Store {
    connection: Mutex<Connection>,
    /// A second connection, so that syncing holds up no query.
    syncer: Mutex<Connection>,
    sync_waiting: AtomicBool,
    last_probe_id: AtomicI64,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self, Error> {
        set_aside_orphaned_log(path)?;
        // SQLite gives its other files the mode of this one.
        File::options().create(true).append(true).mode(0o600).open(path)?;
        let connect = || -> Result<Connection, Error> {
            let connection = Connection::open(path)?;
            connection.execute_batch(SETTINGS)?;
            Ok(connection)
        };
        let mut connection = connect()?;
        schema::SCHEMA.migrate(&mut connection)?;
        let sql = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'probes'";
        Ok(Self {
            last_probe_id: connection.query_row(sql, [], |row| row.get::<_, i64>(0))?.into(),
            connection: connection.into(),
            syncer: connect()?.into(),
            sync_waiting: false.into(),
        })
    }

    /// Puts everything committed so far on the disk, in the background.
    pub fn sync_soon(self: &Arc<Self>) {
        if self.sync_waiting.swap(true, Ordering::SeqCst) {
            return;
        }
        let store = self.clone();
        tokio::task::spawn_blocking(move || {
            let syncer = lock(&store.syncer);
            store.sync_waiting.store(false, Ordering::SeqCst);
            if let Err(error) = syncer.execute_batch("PRAGMA wal_checkpoint(PASSIVE)") {
                tracing::warn!(%error, "cannot sync the database");
            }
        });
    }

    /// Returns the id of the last row inserted.
    fn execute(&self, sql: &str, values: impl Params) -> Result<i64, Error> {
        let connection = lock(&self.connection);
        connection.prepare_cached(sql)?.execute(values)?;
        Ok(connection.last_insert_rowid())
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: fn(&Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        lock(&self.connection).prepare_cached(sql)?.query_and_then(values, read)?.collect()
    }

    pub fn insert_job(&self, job: &Job, label: Option<&str>) -> Result<JobId, Error> {
        let sql = "INSERT INTO jobs (owner, state, document, label) VALUES (?, ?, ?, ?)";
        self.execute(sql, params![job.owner, job.state.name(), serde_json::to_string(job)?, label])
    }

    pub fn label(&self, job: JobId) -> Result<Option<String>, Error> {
        Ok(self
            .rows("SELECT label FROM jobs WHERE id = ?", [job], |row| Ok(row.get(0)?))?
            .pop()
            .flatten())
    }

    pub fn update_job(&self, job: &Job) -> Result<(), Error> {
        let sql = "UPDATE jobs SET state = ?, document = ? WHERE id = ?";
        self.execute(sql, params![job.state.name(), serde_json::to_string(job)?, job.id]).map(drop)
    }

    /// Forgets `owner`'s ended jobs that are older than their last `kept`.
    pub fn forget_old_jobs(&self, owner: u32, kept: u32) -> Result<(), Error> {
        let sql = "DELETE FROM jobs WHERE owner = ?1 AND state != 'running' AND id <=
            (SELECT id FROM jobs WHERE owner = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)";
        self.execute(sql, [owner, kept]).map(drop)
    }

    pub fn job(&self, id: JobId, viewer: Viewer) -> Result<Option<Job>, Error> {
        let sql = "SELECT id, document FROM jobs WHERE id = ? AND owner = coalesce(?, owner)";
        Ok(self.rows(sql, params![id, viewer], read_job)?.pop())
    }

    /// Newest first.
    pub fn jobs(
        &self,
        viewer: Viewer,
        state: Option<JobState>,
        before: JobId,
        limit: u32,
    ) -> Result<Vec<Job>, Error> {
        let sql = "SELECT id, document FROM jobs WHERE owner = coalesce(?, owner)
            AND state = coalesce(?, state) AND id < ? ORDER BY id DESC LIMIT ?";
        self.rows(sql, params![viewer, state.map(JobState::name), before, limit], read_job)
    }

    /// An id that no probe has had. A file's name holds it, so it is needed before the probe's row.
    pub fn new_probe_id(&self) -> ProbeId {
        self.last_probe_id.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Keeps [`new_probe_id`](Self::new_probe_id) from returning `id`.
    pub fn reserve_probe_id(&self, id: ProbeId) {
        self.last_probe_id.fetch_max(id, Ordering::Relaxed);
    }

    pub fn save_probe(&self, probe: &StoredProbe) -> Result<(), Error> {
        let StoredProbe { id, owner, job, rule, bytes, created, file } = probe;
        let sql = "REPLACE INTO probes (id, owner, job, rule, bytes, created, file)
            VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.execute(sql, params![id, owner, job, rule, bytes.cast_signed(), created, file])
            .map(drop)
    }

    pub fn delete_probe(&self, id: ProbeId) -> Result<(), Error> {
        self.execute("DELETE FROM probes WHERE id = ?", [id]).map(drop)
    }

    pub fn probe(&self, id: ProbeId, viewer: Viewer) -> Result<Option<StoredProbe>, Error> {
        let sql = "SELECT * FROM probes WHERE id = ? AND owner = coalesce(?, owner)";
        Ok(self.rows(sql, params![id, viewer], read_probe)?.pop())
    }

    /// Newest first.
    pub fn probes(&self, viewer: Viewer) -> Result<Vec<StoredProbe>, Error> {
        let sql = "SELECT * FROM probes WHERE owner = coalesce(?, owner) ORDER BY id DESC";
        self.rows(sql, [viewer], read_probe)
    }

    pub fn insert_event(&self, entry: &Entry) -> Result<(), Error> {
        let Entry { seq, owner, job, kind, line } = entry;
        let sql = "INSERT INTO events (seq, owner, job, kind, line) VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, params![seq, owner, job, kind, line]).map(drop)
    }

    pub fn forget_events_until(&self, seq: i64) -> Result<(), Error> {
        self.execute("DELETE FROM events WHERE seq <= ?", [seq]).map(drop)
    }

    pub fn last_seq(&self) -> Result<i64, Error> {
        let sql = "SELECT coalesce(max(seq), 0) FROM events";
        Ok(self.rows(sql, [], |row| Ok(row.get(0)?))?.pop().unwrap_or(0))
    }

    pub fn events_after(&self, seq: i64, limit: u32) -> Result<Vec<Entry>, Error> {
        self.rows(
            "SELECT * FROM events WHERE seq > ? ORDER BY seq LIMIT ?",
            params![seq, limit],
            read_event,
        )
    }
}

/// SQLite deletes a log whose database is missing or empty, though it holds the last commits of the one that was moved away.
fn set_aside_orphaned_log(database: &Path) -> std::io::Result<()> {
    let is_empty = |path: &Path| !path.metadata().is_ok_and(|file| file.len() > 0);
    let log = database.with_extension("db-wal");
    if is_empty(database) && !is_empty(&log) {
        let aside = log.with_added_extension(super::protocol::now().to_string());
        std::fs::rename(&log, &aside)?;
        tracing::warn!(kept_as = %aside.display(), "found the log of a database that is gone");
    }
    Ok(())
}

fn read_job(row: &Row) -> Result<Job, Error> {
    Ok(Job { id: row.get("id")?, ..serde_json::from_str(&row.get::<_, String>("document")?)? })
}

fn read_probe(row: &Row) -> Result<StoredProbe, Error> {
    Ok(StoredProbe {
        id: row.get("id")?,
        owner: row.get("owner")?,
        job: row.get("job")?,
        rule: row.get("rule")?,
        bytes: row.get::<_, i64>("bytes")?.cast_unsigned(),
        created: row.get("created")?,
        file: row.get("file")?,
    })
}

fn read_event(row: &Row) -> Result<Entry, Error> {
    Ok(Entry {
        seq: row.get("seq")?,
        owner: row.get("owner")?,
        job: row.get("job")?,
        kind: row.get("kind")?,
        line: row.get("line")?,
    })
}
