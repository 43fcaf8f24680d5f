//! Runs the marked examples of the README and the guides. CONTRIBUTING.md describes the marks.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

use crate::support::{PROBE, repository, text};

/// Only a hang takes this long.
const TIMEOUT: &str = "10m";

#[derive(Clone, Copy)]
enum Block<'a> {
    Prose,
    Setup,
    /// Its lines run if they start with the prompt; with no prompt given, none does.
    Fence {
        fence: &'a str,
        prompt: Option<&'a str>,
    },
}

/// The shell script that a page's marked parts add up to.
fn script(markdown: &str) -> String {
    let (mut block, mut lines) = (Block::Prose, Vec::<&str>::new());
    for line in markdown.trim_start_matches('\u{feff}').lines() {
        let (trimmed, continued) = (line.trim(), lines.last().is_some_and(|l| l.ends_with('\\')));
        match block {
            Block::Prose => block = opened_by(trimmed),
            Block::Setup if trimmed == "-->" => block = Block::Prose,
            Block::Setup => lines.push(line),
            Block::Fence { fence, .. } if trimmed == fence => block = Block::Prose,
            Block::Fence { .. } if continued => lines.push(line),
            Block::Fence { prompt, .. } => lines.extend(prompt.and_then(|p| line.strip_prefix(p))),
        }
    }
    lines.join("\n")
}

fn opened_by(line: &str) -> Block<'_> {
    let (fence, info) = line.split_at(line.len() - line.trim_start_matches('`').len());
    match info.split_whitespace().collect::<Vec<_>>()[..] {
        ["<!--", "setup"] => Block::Setup,
        _ if fence.len() < 3 => Block::Prose,
        ["console", "tested"] => Block::Fence { fence, prompt: Some("$ ") },
        [_, "tested"] => Block::Fence { fence, prompt: Some("") },
        _ => Block::Fence { fence, prompt: None },
    }
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// Runs a script in an empty home, and returns what it wrote if it fails.
fn run(script: &str) -> Result<(), String> {
    let home = tempfile::tempdir().unwrap();
    let log = tempfile::NamedTempFile::new().unwrap();
    let binaries = Path::new(PROBE).parent().unwrap();
    fs::create_dir(home.path().join("target")).unwrap();
    std::os::unix::fs::symlink(binaries, home.path().join("target/release")).unwrap();
    let path = format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap());
    let output = File::options().append(true).open(&log).unwrap();

    let mut shell = Command::new("timeout");
    shell.args([TIMEOUT, "bash", "-eux", "-o", "pipefail", "-c", script]);
    shell.current_dir(&home).env_clear().env("PATH", path).env("CHECKOUT", repository());
    shell.env("HOME", home.path()).env("XDG_RUNTIME_DIR", home.path());
    shell.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
    let mut child = shell.process_group(0).spawn().unwrap();
    // What the page left in the background is ended while the group's number is still ours.
    let group = Pid::from_raw(child.id().cast_signed());
    waitid(Id::Pid(group), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    killpg(group, Signal::SIGKILL).unwrap();
    if child.wait().unwrap().success() { Ok(()) } else { Err(text(&fs::read(log).unwrap())) }
}

#[test]
fn the_marked_examples_work() {
    let pages = [pages_in(repository()), pages_in(&repository().join("docs"))].concat();
    let scripts = pages.iter().map(|page| (page, script(&fs::read_to_string(page).unwrap())));
    let scripts: Vec<_> = scripts.filter(|(_, script)| !script.is_empty()).collect();
    assert!(!scripts.is_empty(), "no page has a marked example");
    let failures = scripts.iter().filter_map(|(page, script)| {
        run(script).err().map(|log| format!("{} failed:\n{log}\n", page.display()))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn only_marked_lines_run() {
    let page = "<!-- setup\na\n-->\n```sh\nno\n```\n```sh tested\nb\n```\n\
        ````md\n```sh tested\nno\n```\n````\n```console tested\n$ c \\\n d\noutput\n```\n";
    assert_eq!(script(page), "a\nb\nc \\\n d");
    assert_eq!(script(&format!("\u{feff}{}", page.replace('\n', "\r\n"))), script(page));
}

#[test]
fn a_failing_example_is_noticed() {
    assert!(run("probe --no-such-option | cat\ntrue").unwrap_err().contains("--no-such-option"));
}
