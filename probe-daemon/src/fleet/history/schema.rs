//! The history's tables, and the steps that bring an older file up to date.

use rusqlite::{Connection, ErrorCode};

use super::Cause;
use crate::schema::{Error, Schema};

const SCHEMA: Schema = Schema { application: i32::from_be_bytes(*b"Prob"), steps: STEPS };

const STEPS: &[&str] = &[
    "
    CREATE TABLE results (
        id INTEGER PRIMARY KEY,
        measured_at REAL NOT NULL,  -- seconds since 1970
        probe TEXT NOT NULL,        -- the digest of the probe file
        label TEXT NOT NULL,
        node TEXT NOT NULL,
        address TEXT NOT NULL,      -- what the node's name led to
        cluster TEXT NOT NULL,
        partial INTEGER NOT NULL,   -- only a prefix of the probe reached the node
        prediction TEXT NOT NULL    -- the document of `probe run --json`
    );
    CREATE INDEX results_by_probe ON results (probe, node, measured_at);
    CREATE TABLE links (
        cluster TEXT PRIMARY KEY,
        measured_at REAL NOT NULL,
        bytes_per_second REAL NOT NULL,
        round_trip_seconds REAL NOT NULL
    );
",
    "
    -- Version 1 did not tell estimates from measurements, so its links count as measured.
    ALTER TABLE links ADD COLUMN estimated INTEGER NOT NULL DEFAULT 0;
",
];

/// The first version whose tables today's queries can read.
const OLDEST_READABLE: usize = 1;

/// An older file that this user may not write, such as a colleague's, is read as it is.
pub fn migrate(connection: &mut Connection) -> Result<(), Cause> {
    match SCHEMA.migrate(connection) {
        Err(Error::Sqlite(error))
            if error.sqlite_error_code() == Some(ErrorCode::ReadOnly)
                && SCHEMA.version(connection)? >= OLDEST_READABLE =>
        {
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        match error {
            Error::Newer { found, known } => Self::Newer { found, known },
            Error::Foreign => Self::Foreign,
            Error::Sqlite(error) => Self::Sql(error),
        }
    }
}
