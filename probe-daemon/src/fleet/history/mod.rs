//! Every result of every survey, in one SQLite file.

mod schema;
pub mod slowdown;

use std::collections::{BTreeMap, HashSet};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rusqlite::{Connection, Params, Row, params};

use super::hosts::NodeName;
use super::link::Link;
use crate::model::Scenario;
use crate::predict::{Forecast, Outlook, Prediction};

/// How long to wait for another survey's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const COLUMNS: &str = "measured_at, probe, label, node, address, cluster, partial, prediction";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no home folder to keep the history in; name a file with --history")]
    Nowhere,
    #[error("cannot use the history {}: {cause}; name another file with --history", path.display())]
    File { path: PathBuf, cause: Cause },
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("a newer Probe wrote it (version {found}; this one reads up to {known})")]
    Newer { found: u32, known: usize },
    #[error("it is another program's database")]
    Foreign,
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error("a result in it is damaged ({0})")]
    Prediction(#[from] serde_json::Error),
    #[error(transparent)]
    Node(#[from] super::hosts::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// One probe's prediction for one node.
#[derive(Debug, Clone)]
pub struct Record {
    pub measured_at: SystemTime,
    /// The probe file's [`digest`](super::digest).
    pub probe: String,
    pub label: String,
    pub node: NodeName,
    /// What the name led to. A result is reused only while it leads to the same place.
    pub address: String,
    pub cluster: String,
    /// Only a prefix of the probe reached the node.
    pub partial: bool,
    pub prediction: Prediction,
}

/// A record, and the further keys of its prediction.
pub(crate) type Entry = (Record, Outlook);

/// Whether a result is for one job that has all of its node's cores. The public functions return only those.
pub(crate) fn is_alone(scenario: &Scenario) -> bool {
    scenario.cores.is_none() && scenario.copies.is_none()
}

fn records_of(entries: Vec<Entry>) -> Vec<Record> {
    entries.into_iter().filter(|entry| is_alone(&entry.1.scenario)).map(|entry| entry.0).collect()
}

pub struct History {
    path: PathBuf,
    connection: Connection,
}

/// `$PROBE_HISTORY`, or else `probe/history.db` in the user's state folder.
pub fn default_path() -> Result<PathBuf, Error> {
    let given = std::env::var_os("PROBE_HISTORY").filter(|set| !set.is_empty()).map(PathBuf::from);
    given.or_else(|| Some(crate::files::state_folder()?.join("history.db"))).ok_or(Error::Nowhere)
}

impl History {
    /// Opens the file, creating it if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::connect(path, || {
            let path = std::path::absolute(path)?;
            if !path.exists() {
                let folder = path.parent().unwrap_or(&path);
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
                File::options().append(true).create(true).mode(0o600).open(&path)?;
            }
            Ok(Connection::open(path)?)
        })
    }

    /// Opens the file for reading. One that does not exist is an empty history, and is not created.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.exists() {
            Self::create(path)
        } else {
            Self::connect(path, || Ok(Connection::open_in_memory()?))
        }
    }

    fn connect(path: &Path, open: impl Fn() -> Result<Connection, Cause>) -> Result<Self, Error> {
        let connect = || {
            let mut connection = open()?;
            connection.busy_timeout(BUSY_TIMEOUT)?;
            schema::migrate(&mut connection)?;
            Ok(Self { path: path.into(), connection })
        };
        connect().map_err(|cause| Error::File { path: path.into(), cause })
    }

    fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T, Error> {
        work(&self.connection).map_err(|cause| Error::File { path: self.path.clone(), cause })
    }

    pub fn add(&self, record: &Record) -> Result<(), Error> {
        self.add_with(record, &Outlook::default())
    }

    pub(crate) fn add_with(&self, record: &Record, outlook: &Outlook) -> Result<(), Error> {
        let forecast = Forecast { prediction: record.prediction.clone(), outlook: outlook.clone() };
        self.with(|connection| {
            connection.execute(
                &format!("INSERT INTO results ({COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"),
                params![
                    unix_seconds(record.measured_at),
                    record.probe,
                    record.label,
                    record.node.as_str(),
                    record.address,
                    record.cluster,
                    record.partial,
                    serde_json::to_string(&forecast)?,
                ],
            )?;
            Ok(())
        })
    }

    /// The results of one probe, or of all, newest first.
    pub fn records(&self, probe: Option<&str>) -> Result<Vec<Record>, Error> {
        self.entries(probe).map(records_of)
    }

    /// The same, for every scenario.
    pub(crate) fn entries(&self, probe: Option<&str>) -> Result<Vec<Entry>, Error> {
        self.query("?1 IS NULL OR probe = ?1", [probe])
    }

    /// The probe that was last measured under `label`.
    pub fn newest_probe(&self, label: &str) -> Result<Option<String>, Error> {
        Ok(self.query("label = ?", [label])?.into_iter().next().map(|(record, _)| record.probe))
    }

    /// The newest result of `probe` on each node that has one.
    pub fn latest(&self, probe: &str) -> Result<Vec<Record>, Error> {
        self.latest_of(probe, is_alone).map(records_of)
    }

    /// The same, among the scenarios that are `wanted`.
    pub(crate) fn latest_of(
        &self,
        probe: &str,
        wanted: impl Fn(&Scenario) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        let (mut entries, mut seen) = (self.entries(Some(probe))?, HashSet::new());
        entries.retain(|(record, outlook)| {
            wanted(&outlook.scenario) && seen.insert(record.node.clone())
        });
        Ok(entries)
    }

    /// The results of the whole of `probe` on a node that are younger than `max_age`, newest first.
    pub fn fresh(
        &self,
        probe: &str,
        node: &NodeName,
        address: &str,
        max_age: Duration,
    ) -> Result<Vec<Record>, Error> {
        self.fresh_entries(probe, node, address, max_age).map(records_of)
    }

    /// The same, for every scenario.
    pub(crate) fn fresh_entries(
        &self,
        probe: &str,
        node: &NodeName,
        address: &str,
        max_age: Duration,
    ) -> Result<Vec<Entry>, Error> {
        let now = unix_seconds(SystemTime::now());
        self.query(
            "probe = ? AND node = ? AND address = ? AND NOT partial AND measured_at BETWEEN ? AND ?",
            (probe, node.as_str(), address, now - max_age.as_secs_f64(), now),
        )
    }

    fn query(&self, condition: &'static str, values: impl Params) -> Result<Vec<Entry>, Error> {
        self.with(|connection| {
            let mut statement = connection.prepare(&format!(
                "SELECT {COLUMNS} FROM results WHERE {condition} ORDER BY measured_at DESC, id DESC"
            ))?;
            statement.query_and_then(values, entry)?.collect()
        })
    }

    /// Stores a link that was measured on its own.
    pub fn set_link(&self, cluster: &str, link: Link) -> Result<(), Error> {
        self.offer_link(cluster, link, false).map(drop)
    }

    /// Stores a link, unless it is only `estimated` and the cluster has a measured one. Returns whether it did.
    pub(crate) fn offer_link(
        &self,
        cluster: &str,
        link: Link,
        estimated: bool,
    ) -> Result<bool, Error> {
        let sql = "REPLACE INTO links (cluster, measured_at, bytes_per_second, round_trip_seconds, estimated)
            SELECT ?1, ?2, ?3, ?4, ?5
            WHERE NOT (?5 AND EXISTS (SELECT * FROM links WHERE cluster = ?1 AND NOT estimated))";
        let now = unix_seconds(SystemTime::now());
        let values = (cluster, now, link.bytes_per_second, link.round_trip_seconds, estimated);
        self.with(|connection| Ok(connection.execute(sql, values)? > 0))
    }

    /// Each cluster's link, as last measured or else estimated.
    pub fn links(&self) -> Result<BTreeMap<String, Link>, Error> {
        self.with(|connection| {
            let mut statement = connection
                .prepare("SELECT cluster, bytes_per_second, round_trip_seconds FROM links")?;
            let link = |row: &Row| {
                let (cluster, bytes_per_second, round_trip_seconds) = row.try_into()?;
                Ok((cluster, Link { bytes_per_second, round_trip_seconds }))
            };
            statement.query_and_then([], link)?.collect()
        })
    }
}

fn unix_seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn entry(row: &Row) -> Result<Entry, Cause> {
    let Forecast { prediction, outlook } =
        serde_json::from_str(&row.get::<_, String>("prediction")?)?;
    let since_1970 = Duration::try_from_secs_f64(row.get("measured_at")?).unwrap_or_default();
    let record = Record {
        measured_at: UNIX_EPOCH.checked_add(since_1970).unwrap_or(UNIX_EPOCH),
        probe: row.get("probe")?,
        label: row.get("label")?,
        node: row.get::<_, String>("node")?.try_into()?,
        address: row.get("address")?,
        cluster: row.get("cluster")?,
        partial: row.get("partial")?,
        prediction,
    };
    Ok((record, outlook))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    pub fn result(node: &str, hours_ago: u32, seconds: f64) -> Record {
        Record {
            measured_at: SystemTime::now() - HOUR * hours_ago,
            probe: "p".into(),
            label: "sim".into(),
            node: node.to_owned().try_into().unwrap(),
            address: "here".into(),
            cluster: "near".into(),
            partial: false,
            prediction: Prediction {
                predicted_seconds: seconds,
                interval_seconds: [0.97 * seconds, 1.03 * seconds],
                ..Prediction::default()
            },
        }
    }

    fn times(records: Result<Vec<Record>, Error>) -> Vec<f64> {
        records.unwrap().iter().map(|record| record.prediction.predicted_seconds).collect()
    }

    #[test]
    fn only_a_young_whole_result_from_the_same_place_is_fresh() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/history.db");
        assert_eq!(times(History::open(&path).unwrap().latest("p")), [0.0; 0]);
        assert!(!path.exists());

        let history = History::create(&path).unwrap();
        for record in [
            result("a", 9, 1.0),
            result("a", 4, 2.0),
            Record { address: "elsewhere".into(), ..result("a", 3, 3.0) },
            Record { partial: true, ..result("a", 2, 4.0) },
            Record { probe: "q".into(), ..result("a", 1, 5.0) },
            result("b", 5, 6.0),
        ] {
            history.add(&record).unwrap();
        }
        assert_eq!(times(history.fresh("p", &result("a", 0, 0.0).node, "here", 6 * HOUR)), [2.0]);
        assert_eq!(times(History::open(&path).unwrap().latest("p")), [4.0, 6.0]);
    }

    #[test]
    fn an_estimate_replaces_only_another_estimate() {
        let history = History::open("/nonexistent".as_ref()).unwrap();
        let offers = [(1.0, true), (2.0, true), (3.0, false), (4.0, true), (5.0, false)];
        let kept = offers.map(|(bytes_per_second, estimated)| {
            let link = Link { bytes_per_second, round_trip_seconds: 0.1 };
            let stored = history.offer_link("far", link, estimated).unwrap();
            assert_eq!(stored, history.links().unwrap()["far"] == link);
            history.links().unwrap()["far"].bytes_per_second
        });
        assert_eq!(kept, [1.0, 2.0, 3.0, 3.0, 5.0]);
    }

    #[test]
    fn a_label_stays_text() {
        let history = History::open("/nonexistent".as_ref()).unwrap();
        let label = "x' OR 1=1; DROP TABLE results; --%";
        history.add(&result("a", 1, 1.0)).unwrap();
        history
            .add(&Record { label: label.into(), probe: "q".into(), ..result("a", 2, 2.0) })
            .unwrap();
        assert_eq!(history.newest_probe(label).unwrap().unwrap(), "q");
        assert_eq!(history.records(None).unwrap()[1].label, label);
    }
}
