//! The database's tables, as the steps that lead to them from an empty file.

use crate::schema::Schema;

pub const SCHEMA: Schema = Schema { application: 0, steps: STEPS };

const STEPS: &[&str] = &[
    "
    CREATE TABLE jobs (
        id       INTEGER PRIMARY KEY AUTOINCREMENT,
        owner    INTEGER NOT NULL,
        state    TEXT NOT NULL,
        document TEXT NOT NULL
    ) STRICT;
    CREATE INDEX jobs_by_owner ON jobs (owner, id);
    CREATE TABLE probes (
        id      INTEGER PRIMARY KEY AUTOINCREMENT,
        owner   INTEGER NOT NULL,
        job     INTEGER,
        rule    TEXT,
        bytes   INTEGER NOT NULL,
        created REAL NOT NULL,
        file    TEXT NOT NULL
    ) STRICT;
    CREATE TABLE events (
        seq   INTEGER PRIMARY KEY,
        owner INTEGER NOT NULL,
        job   INTEGER NOT NULL,
        kind  TEXT NOT NULL,
        line  TEXT NOT NULL
    ) STRICT;
",
    "ALTER TABLE jobs ADD COLUMN label TEXT;",
];
