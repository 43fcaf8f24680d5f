//! The requests that `node.sh` takes, and the replies that it gives.

use std::borrow::Cow;

use super::payload::ProbeFile;
use super::plan::Plan;
use crate::arch::abi;
use crate::predict::Forecast;

/// Starts every reply, so that a login banner or an error message is never taken for one.
const MARK: &str = "@probe ";
/// How much of a failure's explanation is kept.
const EXPLANATION_LINES: usize = 4;
const EXPLANATION_LINE_CHARS: usize = 300;
/// Stands between its lines.
pub const LINE_BREAK: &str = "; ";
/// All that ssh says when a server or a jump host's ssh just closes the connection. Which of them it says
/// depends on its version, and on whether it was reading or writing.
const CLOSED: [&str; 4] =
    ["_exchange_identification", "Connection closed by", "Connection reset by", "Broken pipe"];

/// Why a node gave no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The connection ended or fell silent. A new one may do better.
    #[error("{0}")]
    Lost(String),
    /// A cached file was wrong, and the node has deleted it.
    #[error("a file in its cache was damaged, and is now deleted; survey again")]
    Damaged,
    #[error("{0}")]
    Failed(String),
}

pub fn script() -> String {
    let lines = include_str!("node.sh").lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .flat_map(|l| [l, "\n"])
        .collect()
}

/// Makes `word` one word of plain text to a shell.
pub fn quote(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and no argument or path holds one.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed("''"))
}

pub fn hello(cache_dir: Option<&str>) -> String {
    format!("hello {:032x} {}", fastrand::u128(..), quote(cache_dir.unwrap_or_default()))
}

/// Checks the answer to `platform`.
pub fn check_platform(answer: &str) -> Result<(), Fault> {
    let needed = format!("Linux {}", abi::MACHINE);
    if answer == needed {
        return Ok(());
    }
    Err(Fault::Failed(format!("incompatible: it runs {answer}, and a probe needs {needed}")))
}

/// Replays the first `length` bytes of `probe`.
pub fn replay(plan: &Plan, probe: &ProbeFile, length: usize) -> String {
    let digest = super::payload::digest_of(&probe.blob.bytes[..length]);
    let (runner, probe, budget) = (&plan.runner.name, &probe.blob.name, plan.budget.as_millis());
    let flags =
        String::from_iter(plan.scenario.flags().iter().map(|flag| format!(" {}", quote(flag))));
    format!("replay {runner} {probe} {length} {digest} --budget {budget}ms{flags}")
}

/// Reads the answer to `replay`.
pub fn prediction(answer: &str) -> Result<Forecast, Fault> {
    serde_json::from_str(answer)
        .map_err(|error| Fault::Failed(format!("its answer is not a prediction: {error}")))
}

/// Whether a line of ssh's says only that the connection has closed.
pub fn gives_no_cause(line: &str) -> bool {
    CLOSED.iter().any(|words| line.contains(words))
}

/// The last lines that a program wrote, which say why it failed.
#[derive(Default)]
pub struct Explanation {
    lines: Vec<String>,
    /// They are Probe's own, which put the cause first and details after it.
    own: bool,
}

impl Explanation {
    pub fn add(&mut self, line: &str) {
        let own = line.strip_prefix("probe: ");
        if own.is_some() {
            *self = Self { lines: Vec::new(), own: true };
        }
        let line = own.map_or(line, |line| line.trim_start_matches("cannot run -: ")).trim();
        if !line.is_empty() {
            self.lines.push(line.chars().take(EXPLANATION_LINE_CHARS).collect());
        }
        if self.lines.len() > EXPLANATION_LINES {
            // Each ssh in a chain of jump hosts adds such lines after the one that failed.
            let repeated =
                (0..self.lines.len()).filter(|&at| gives_no_cause(&self.lines[at])).nth(1);
            self.lines.remove(if self.own { EXPLANATION_LINES } else { repeated.unwrap_or(0) });
        }
    }

    pub fn or(&self, otherwise: &str) -> String {
        if self.lines.is_empty() { otherwise.into() } else { self.lines.join(LINE_BREAK) }
    }

    /// Takes a line of a node's output, and returns the reply if it is one.
    pub fn read(&mut self, line: &str) -> Option<Result<String, Fault>> {
        let Some(reply) = line.strip_prefix(MARK).map(str::trim_end) else {
            self.add(line);
            return None;
        };
        let reply = match reply.split_once(' ').unwrap_or((reply, "")) {
            ("alive", _) => return None,
            ("ok", text) => Ok(text.trim_start().into()),
            ("damaged", _) => Err(Fault::Damaged),
            _ => Err(Fault::Failed(self.or("it failed without saying why"))),
        };
        *self = Self::default();
        Some(reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_found_among_banners_and_carry_their_explanation() {
        let output =
            "Welcome!\n\n@probe ok  42\n@probe alive\nprobe: no AVX-512\n\n@probe failed\n";
        let mut explanation = Explanation::default();
        let replies: Vec<_> = output.lines().filter_map(|line| explanation.read(line)).collect();
        assert_eq!(replies, [Ok("42".into()), Err(Fault::Failed("no AVX-512".into()))]);
    }

    #[test]
    fn a_cache_expires_only_its_own_old_files() {
        let cache = tempfile::tempdir().unwrap();
        let digest = crate::fleet::digest(&b""[..]).unwrap();
        let long_name = format!("probe-{}.probe", &digest[6..]);
        let ours = format!("probe-{digest} runner-{digest} runner-{digest}.d jobs-a1B2c3");
        let young = format!("probe-{}", "0".repeat(digest.len()));
        let run = format!(
            "{}touch -d '40 days ago' {ours} my-notes probe-old {long_name}; touch {young}; expire; ls",
            script()
        );
        let mut shell = std::process::Command::new("sh");
        let left =
            shell.args(["-c", &run]).env("LC_ALL", "C").current_dir(&cache).output().unwrap();
        assert_eq!(left.stdout, format!("my-notes\n{young}\n{long_name}\nprobe-old\n").as_bytes());
    }

    #[test]
    fn a_long_explanation_keeps_its_cause() {
        let explain = |text: &str| {
            let mut explanation = Explanation::default();
            text.lines().for_each(|line| explanation.add(line));
            explanation.or("")
        };
        assert_eq!(explain("a\nb\nc\nd\nDenied"), "b; c; d; Denied");
        assert_eq!(explain("a\nb\nc\nd\nBroken pipe"), "b; c; d; Broken pipe");
        assert!(explain(&format!("Denied{}", "\nBroken pipe".repeat(9))).starts_with("Denied"));
        assert_eq!(explain("probe: note\nprobe: cause\n  a\n  b\n  c\n  d"), "cause; a; b; c");
    }
}
