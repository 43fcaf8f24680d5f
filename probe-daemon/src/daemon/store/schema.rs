//! The database's tables, as the steps that lead to them from an empty file.

use rusqlite::Connection;

use super::Error;

/// Step `n` takes a database from version `n` to `n + 1`. Append to this list; never edit a released step.
pub const MIGRATIONS: &[&str] = &["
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
"];

/// Takes the steps that the database lacks, each wholly or not at all.
pub fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<(), Error> {
    let found: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let missing = steps.get(found as usize..).ok_or(Error::Newer { found, known: steps.len() })?;
    for (version, step) in (found + 1..).zip(missing) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_database_moves_forward_and_never_back() {
        let mut connection = Connection::open_in_memory().unwrap();
        let first = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
        let second = "ALTER TABLE t ADD b DEFAULT 2";
        migrate(&mut connection, &[first]).unwrap();
        assert!(migrate(&mut connection, &[first, "DELETE FROM t; not sql"]).is_err());
        migrate(&mut connection, &[first, second]).unwrap();
        assert_eq!(connection.query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(3));
        let older_daemon = migrate(&mut connection, &[first]);
        assert!(matches!(older_daemon, Err(Error::Newer { found: 2, known: 1 })));
    }
}
