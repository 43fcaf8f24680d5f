//! Brings a SQLite file's tables up to date, for the daemon's database and the history alike.

use rusqlite::{Connection, TransactionBehavior};

pub struct Schema<'a> {
    /// SQLite's `application_id`, which tells this kind of file from others.
    pub application: i32,
    /// Step N takes a file from version N to N + 1. A released step never changes; a change is a new step.
    pub steps: &'a [&'a str],
}

#[derive(Debug)]
pub enum Error {
    Newer { found: u32, known: usize },
    Foreign,
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Schema<'_> {
    /// Applies the steps that the file lacks: all of them or none.
    pub fn migrate(&self, connection: &mut Connection) -> Result<(), Error> {
        if self.version(connection)? == self.steps.len() {
            return Ok(());
        }
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have done the work while this one waited for the lock.
        for step in &self.steps[self.version(&transaction)?..] {
            transaction.execute_batch(step)?;
        }
        transaction.pragma_update(None, "application_id", self.application)?;
        transaction.pragma_update(None, "user_version", self.steps.len() as i64)?;
        Ok(transaction.commit()?)
    }

    /// How many steps the file has had.
    pub fn version(&self, connection: &Connection) -> Result<usize, Error> {
        let (application, found, tables): (i32, u32, u32) = connection.query_row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        let known = self.steps.len();
        match (application, found, tables) {
            (0, _, 0) => Ok(0),
            _ if application != self.application || found == 0 => Err(Error::Foreign),
            _ if found as usize > known => Err(Error::Newer { found, known }),
            _ => Ok(found as usize),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1)";
    const SECOND: &str = "ALTER TABLE t ADD b DEFAULT 2";

    #[test]
    fn a_file_moves_forward_whole_and_never_back() {
        let mut connection = Connection::open_in_memory().unwrap();
        let mut migrate = |steps| Schema { application: 7, steps }.migrate(&mut connection);
        migrate(&[FIRST]).unwrap();
        assert!(migrate(&[FIRST, SECOND, "DELETE FROM t; not sql"]).is_err());
        migrate(&[FIRST, SECOND]).unwrap();
        assert!(matches!(migrate(&[FIRST]), Err(Error::Newer { found: 2, known: 1 })));
        assert_eq!(connection.query_row("SELECT a + b FROM t", [], |row| row.get(0)), Ok(3));
    }

    #[test]
    fn another_programs_database_is_left_alone() {
        for application in [0, 7] {
            let mut connection = Connection::open_in_memory().unwrap();
            connection.execute("CREATE TABLE invoices (total)", []).unwrap();
            let refusal = Schema { application, steps: &[FIRST] }.migrate(&mut connection);
            assert!(matches!(refusal, Err(Error::Foreign)));
        }
    }
}
