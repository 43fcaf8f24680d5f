//! The history's tables, and the steps that bring an older file up to date.

use rusqlite::{Connection, TransactionBehavior};

use super::Cause;

/// Marks a SQLite file as a history: "Prob".
const APPLICATION_ID: i32 = 0x5072_6f62;

/// Step N takes a file from version N to N + 1. A released step never changes; a change is a new step.
pub const MIGRATIONS: &[&str] = &["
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
"];

/// Applies the steps that the file lacks: all of them or none.
pub fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<(), Cause> {
    if version(connection, steps)? == steps.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have done the work while this one waited for the lock.
    for step in &steps[version(&transaction, steps)?..] {
        transaction.execute_batch(step)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", steps.len() as i64)?;
    Ok(transaction.commit()?)
}

fn version(connection: &Connection, steps: &[&str]) -> Result<usize, Cause> {
    let (application, version, tables): (i32, u32, u32) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    match application {
        APPLICATION_ID if version as usize <= steps.len() => Ok(version as usize),
        APPLICATION_ID => Err(Cause::Newer { found: version, known: steps.len() }),
        0 if tables == 0 => Ok(0),
        _ => Err(Cause::Foreign),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_step_keeps_the_rows_and_a_failing_one_changes_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, MIGRATIONS).unwrap();
        connection.execute("INSERT INTO links VALUES ('far', 0, 125000, 0.1)", []).unwrap();
        let later = [MIGRATIONS, &["ALTER TABLE links ADD COLUMN loss REAL DEFAULT 0.5"]].concat();

        assert!(migrate(&mut connection, &[&later[..], &["NOT SQL"]].concat()).is_err());
        assert_eq!(version(&connection, MIGRATIONS).unwrap(), MIGRATIONS.len());

        migrate(&mut connection, &later).unwrap();
        let row = connection.query_row("SELECT cluster, loss FROM links", [], |row| row.try_into());
        assert_eq!(row, Ok(("far".to_owned(), 0.5)));
        assert!(matches!(migrate(&mut connection, MIGRATIONS), Err(Cause::Newer { .. })));
    }

    #[test]
    fn another_programs_database_is_left_alone() {
        let mut connection = Connection::open_in_memory().unwrap();
        connection.execute("CREATE TABLE invoices (total)", []).unwrap();
        assert!(matches!(migrate(&mut connection, MIGRATIONS), Err(Cause::Foreign)));
    }
}
