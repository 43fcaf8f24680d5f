//! The daemon's TOML file: limits on clients, and watch rules.

use std::collections::HashSet;
use std::fmt;
use std::io::Read;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use humantime::format_duration;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::image::Size;

const LARGEST_FILE: u64 = 1 << 20;
/// A shorter run gives no probe.
const SHORTEST_RECORDING: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct Error {
    path: PathBuf,
    problem: String,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub limits: Limits,
    pub watch: Watch,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub jobs: usize,
    pub jobs_per_user: usize,
    pub connections_per_user: usize,
    pub requests_per_second: NonZeroU32,
    #[serde(deserialize_with = "size")]
    pub upload_size: u64,
    #[serde(deserialize_with = "size")]
    pub quota_per_user: u64,
    pub kept_jobs_per_user: NonZeroU32,
    pub kept_events: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
        Self {
            jobs: 256,
            jobs_per_user: 64,
            connections_per_user: 512,
            requests_per_second: count(200),
            upload_size: 250_000_000,
            quota_per_user: 1_000_000_000,
            kept_jobs_per_user: count(10_000),
            kept_events: count(100_000),
        }
    }
}

/// The rules, and the budgets that they share.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Watch {
    /// The percentage by which a recording may slow its program.
    pub max_overhead: f64,
    pub jobs: usize,
    #[serde(deserialize_with = "size")]
    pub quota: u64,
    pub ebpf: bool,
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
}

impl Default for Watch {
    fn default() -> Self {
        Self { max_overhead: 1.0, jobs: 2, quota: 1_000_000_000, ebpf: true, rules: Vec::new() }
    }
}

/// Records the processes that match all of `executable`, `user` and `cgroup` that are given.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub name: String,
    /// An absolute path, or a bare file name that matches in any folder.
    pub executable: Option<PathBuf>,
    #[serde(default, deserialize_with = "user")]
    pub user: Option<u32>,
    /// Matches this cgroup and those below it.
    pub cgroup: Option<PathBuf>,
    #[serde(default = "a_minute", deserialize_with = "duration")]
    pub after: Duration,
    #[serde(default = "a_minute", deserialize_with = "duration")]
    pub duration: Duration,
    pub quality: Option<f64>,
    #[serde(default, deserialize_with = "some_size")]
    pub max_size: Option<u64>,
    #[serde(default)]
    pub record_as: RecordAs,
}

/// Whose rights a rule's recording has, and who gets the probe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordAs {
    #[default]
    Owner,
    Daemon,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text))
            .map_err(|error| error.to_string())
            .and_then(|_| Self::parse(&text))
            .map_err(|problem| Error { path: path.into(), problem })
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.len() as u64 > LARGEST_FILE {
            return Err("it is larger than 1 MiB".into());
        }
        let config: Self = toml::from_str(text).map_err(|error| error.to_string())?;
        if !is_percentage(config.watch.max_overhead) {
            return Err("watch.max_overhead must be a percentage above 0".into());
        }
        let mut names = HashSet::new();
        for rule in &config.watch.rules {
            let repeated = (!names.insert(&rule.name)).then_some("another rule has the same name");
            if let Some(problem) = rule.problem().or(repeated) {
                return Err(format!("rule {:?}: {problem}", rule.name));
            }
        }
        Ok(config)
    }
}

impl Rule {
    fn problem(&self) -> Option<&'static str> {
        let names_a_program = |path: &PathBuf| path.is_absolute() || path.iter().count() == 1;
        let has_wildcard = |path: &PathBuf| path.to_string_lossy().contains(['*', '?']);
        if self.executable.is_none() && self.user.is_none() && self.cgroup.is_none() {
            Some("it would match every process; give an executable, a user or a cgroup")
        } else if !self.executable.iter().all(names_a_program) {
            Some("executable must be an absolute path or a bare file name")
        } else if !self.cgroup.iter().all(|path| path.is_absolute()) {
            Some("cgroup must start with /, as in /proc/PID/cgroup")
        } else if self.executable.iter().chain(&self.cgroup).any(has_wildcard) {
            Some("wildcards match nothing; write one rule for each name")
        } else if self.duration < SHORTEST_RECORDING {
            Some("duration must be at least 1s")
        } else if !self.quality.is_none_or(is_percentage) {
            Some("quality must be a percentage above 0")
        } else {
            None
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "rule {:?}:", self.name)?;
        self.executable.iter().try_for_each(|path| write!(f, " executable {path:?},"))?;
        self.user.iter().try_for_each(|uid| write!(f, " UID {uid},"))?;
        self.cgroup.iter().try_for_each(|path| write!(f, " cgroup {path:?},"))?;
        write!(f, " after {}, for {}", format_duration(self.after), format_duration(self.duration))
    }
}

fn is_percentage(value: f64) -> bool {
    value > 0.0 && value <= 100.0
}

fn a_minute() -> Duration {
    Duration::from_secs(60)
}

/// A value that may be written with or without quotes.
fn spelling<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(input)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

fn size<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    spelling(input)?.parse().map(|Size(bytes)| bytes).map_err(D::Error::custom)
}

fn some_size<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    size(input).map(Some)
}

fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    humantime::parse_duration(&spelling(input)?).map_err(D::Error::custom)
}

fn user<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let name = spelling(input)?;
    let uid = name.parse().ok().or_else(|| crate::sys::accounts::uid_of(&name));
    let unknown = || D::Error::custom(format!("there is no user {name:?}; give a name or a UID"));
    uid.map(Some).ok_or_else(unknown)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULE: &str = "[[watch.rule]]\nname = \"solver\"\n";

    #[test]
    fn a_file_from_windows_reads_like_a_clean_one() {
        let clean = format!("{RULE}user = \"root\"\nafter = \"90s\"\n");
        let config = Config::parse(&clean).unwrap();
        assert_eq!(config.watch.rules[0].user, Some(0));
        assert_eq!(config.watch.rules[0].after, Duration::from_secs(90));
        let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
        assert_eq!(Config::parse(&windows).unwrap(), config);
    }

    #[test]
    fn the_example_file_shows_the_defaults() {
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/daemon.toml");
        assert_eq!(Config::read(&example).unwrap(), Config::default());
    }

    #[test]
    fn a_mistake_is_named() {
        for (lines, expected) in [
            ("", "every process"),
            ("exe = \"a\"", "unknown field `exe`"),
            ("executable = \"bin/a\"", "absolute path"),
            ("executable = \"/opt/*\"", "wildcards"),
            ("cgroup = \"jobs\"", "start with /"),
            ("user = \"no such user\"", "there is no user"),
            ("user = 7\nafter = 30", "unit"),
            ("user = 7\nduration = \"10ms\"", "at least 1s"),
            ("user = 7\nquality = 150", "percentage"),
            ("user = 7\n[[watch.rule]]\nname = \"solver\"\nuser = 8", "same name"),
            ("user = 7\n[watch]\nmax_overhead = nan", "percentage"),
        ] {
            let problem = Config::parse(&format!("{RULE}{lines}")).unwrap_err();
            assert!(problem.contains(expected), "{lines}: {problem}");
        }
    }
}
