//! What a client asks the daemon to do, and the command line that does it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ProbeId;

/// Options that the request's own fields or the daemon decide.
const RESERVED_OPTIONS: [&str; 6] = ["pid", "output", "socket", "detach", "events-fd", "output-fd"];

/// Options that only tune a recording. Any other, whatever it does, takes a worker's capabilities away.
const TUNING_OPTIONS: [&str; 14] = [
    "label",
    "duration",
    "input-size",
    "done",
    "quality",
    "max-size",
    "max-overhead",
    "window",
    "warmup",
    "interval",
    "compression",
    "exact",
    "map",
    "per-thread",
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobKind {
    #[default]
    Record,
    Profile,
    Run,
    Reduce,
    Checkpoint,
    Restart,
}

impl JobKind {
    pub const ALL: [Self; 6] =
        [Self::Record, Self::Profile, Self::Run, Self::Reduce, Self::Checkpoint, Self::Restart];

    /// The name of the command that does it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "record",
            Self::Profile => "profile",
            Self::Run => "run",
            Self::Reduce => "reduce",
            Self::Checkpoint => "checkpoint",
            Self::Restart => "restart",
        }
    }

    /// Whether such a job, given `command`, runs the client's own code, unconfined.
    pub fn launches(self, command: &[String]) -> bool {
        !command.is_empty() || self == Self::Restart
    }

    pub fn observes(self) -> bool {
        matches!(self, Self::Record | Self::Profile)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    pub kind: JobKind,
    pub pid: Option<i32>,
    #[serde(default)]
    pub command: Vec<String>,
    /// A probe that the daemon keeps, in place of `input`.
    pub probe: Option<ProbeId>,
    pub input: Option<PathBuf>,
    /// Without it, the daemon keeps the probe.
    pub output: Option<PathBuf>,
    /// Without an `output`, writes the file that the command names by default.
    #[serde(default)]
    pub default_output: bool,
    /// The working directory, from which relative paths start.
    pub directory: Option<PathBuf>,
    /// The whole environment of a launched program.
    pub environment: Option<BTreeMap<String, String>>,
    /// Where a launched program's stdout and stderr are appended.
    pub log: Option<PathBuf>,
    /// The command's other options, by their long names.
    #[serde(default)]
    pub options: BTreeMap<String, Value>,
    /// Cancels the job when the process that asked for it ends.
    #[serde(default)]
    pub cancel_on_exit: bool,
}

impl JobRequest {
    pub fn launches(&self) -> bool {
        self.kind.launches(&self.command)
    }

    /// Whether the daemon keeps the probe that the job writes.
    pub fn is_kept(&self) -> bool {
        matches!(self.kind, JobKind::Record | JobKind::Reduce)
            && self.output.is_none()
            && !self.default_output
    }

    /// Whether the worker may hold the capabilities of the eBPF tier: it must run nothing of the client's choice.
    pub fn may_use_ebpf(&self) -> bool {
        let tunes = |name: &String| TUNING_OPTIONS.contains(&long_name(name).as_str());
        self.kind.observes() && !self.launches() && self.options.keys().all(tunes)
    }

    /// A command line gives each option as a list.
    pub(crate) fn label(&self) -> Option<&str> {
        let value = self.options.get("label")?;
        value.as_array().map_or(Some(value), |list| list.last())?.as_str()
    }

    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.directory.as_deref().map_or_else(|| path.into(), |directory| directory.join(path))
    }

    /// Says what is missing from the request, or has no meaning for its kind.
    pub fn check(&self) -> Result<(), String> {
        use JobKind::{Checkpoint, Profile, Record, Reduce, Restart, Run};
        let subjects = [
            ("pid", self.pid.is_some()),
            ("command", !self.command.is_empty()),
            ("input", self.input.is_some()),
            ("probe", self.probe.is_some()),
        ];
        let allowed: &[&str] = match self.kind {
            Record | Profile => &["pid", "command"],
            Run | Reduce => &["input", "probe"],
            Checkpoint => &["pid"],
            Restart => &["input"],
        };
        let given: Vec<_> = subjects.iter().filter(|(_, given)| *given).collect();
        let problem = if !matches!(given[..], [(name, _)] if allowed.contains(name)) {
            format!("works on exactly one `{}`", allowed.join("` or `"))
        } else if matches!(self.kind, Profile | Checkpoint) && self.output.is_none() {
            "needs an `output`".into()
        } else if matches!(self.kind, Run | Restart) && self.output.is_some() {
            "takes no `output`".into()
        } else if !self.launches() && (self.environment.is_some() || self.log.is_some()) {
            "takes `environment` and `log` only when it launches a program".into()
        } else {
            return self.check_text();
        };
        Err(format!("a {} job {problem}", self.kind.name()))
    }

    fn check_text(&self) -> Result<(), String> {
        let paths = [&self.directory, &self.input, &self.output, &self.log];
        if let Some(path) =
            paths.into_iter().flatten().find(|path| self.resolve(path).is_relative())
        {
            return Err(format!("{path:?} is relative; give an absolute path or `directory`"));
        }
        let mut names = self.environment.iter().flat_map(BTreeMap::keys);
        match names.find(|name| name.is_empty() || name.contains('=')) {
            Some(name) => Err(format!("{name:?} is no name for an environment variable")),
            None => Ok(()),
        }
    }

    /// The worker's arguments. A kept input arrives on its stdin, and a kept output goes to `kept_output`.
    pub fn arguments(&self, kept_output: Option<PathBuf>) -> Result<Vec<String>, String> {
        let text = |path: &Path| self.resolve(path).to_string_lossy().into_owned();
        let mut words = vec![self.kind.name().to_owned()];
        for (name, value) in &self.options {
            words.extend(option(name, value)?);
        }
        if self.kind == JobKind::Run && !words.iter().any(|word| word == "--json") {
            words.push("--json".into());
        }
        if let Some(output) = self.output.as_ref().or(kept_output.as_ref()) {
            words.extend(["-o".into(), text(output)]);
        }
        match self.pid {
            Some(pid) if self.kind.observes() => words.push(format!("--pid={pid}")),
            pid => {
                words.push("--".into());
                words.extend(pid.map(|pid| pid.to_string()));
                words.extend(self.input.as_deref().map(text));
                words.extend(self.probe.map(|_| "-".into()));
                words.extend(self.command.iter().cloned());
            }
        }
        Ok(words)
    }
}

pub(crate) fn check_label(label: &str) -> Result<(), String> {
    const LONGEST_LABEL: usize = 256;
    let fits = (1..=LONGEST_LABEL).contains(&label.len());
    fits.then_some(()).ok_or_else(|| format!("a label takes from 1 to {LONGEST_LABEL} bytes"))
}

fn long_name(name: &str) -> String {
    name.replace('_', "-")
}

/// One word for each value, so that a value can never be read as another option.
fn option(name: &str, value: &Value) -> Result<Vec<String>, String> {
    let long = long_name(name);
    let plain = long.starts_with(|c: char| c.is_ascii_lowercase())
        && long.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !plain || RESERVED_OPTIONS.contains(&long.as_str()) {
        return Err(format!("{name:?} cannot be one of the `options`"));
    }
    let word = |value: &Value| match value {
        Value::Null | Value::Bool(false) => Ok(None),
        Value::Bool(true) => Ok(Some(format!("--{long}"))),
        Value::Number(number) => Ok(Some(format!("--{long}={number}"))),
        Value::String(text) => Ok(Some(format!("--{long}={text}"))),
        _ => Err(format!("option {name:?} takes a string, a number, a boolean or a list of them")),
    };
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(|value| word(value).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn request(value: Value) -> JobRequest {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_clients_text_never_becomes_an_option() {
        let launch = request(json!({
            "kind": "record", "command": ["--pid", "1"], "directory": "/data", "output": "--help",
            "options": {"max_size": "1M --pid 1"},
        }));
        let expected =
            ["record", "--max-size=1M --pid 1", "-o", "/data/--help", "--", "--pid", "1"];
        assert_eq!(launch.arguments(None).unwrap(), expected);
        for name in ["pid", "events_fd", "pid=1", "", "-o"] {
            let sneaking = request(json!({"kind": "record", "pid": 7, "options": {name: true}}));
            assert!(sneaking.arguments(None).is_err(), "{name}");
        }
    }

    #[test]
    fn only_plain_watching_may_use_ebpf() {
        let may = |value| request(value).may_use_ebpf();
        assert!(may(json!({"kind": "record", "pid": 7, "options": {"max_size": "1M"}})));
        assert!(!may(json!({"kind": "record", "pid": 7, "options": {"plugin": "x"}})));
        assert!(!may(json!({"kind": "record", "command": ["true"]})));
        assert!(!may(json!({"kind": "checkpoint", "pid": 7})));
        assert!(!may(json!({"kind": "run", "probe": 7})));
    }
}
