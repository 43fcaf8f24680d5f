//! Output suits where it goes: no colour in a pipe or under `NO_COLOR`, and no complaint to `head`.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use crate::support::{fail, probe, succeed, text};

const ESCAPE: char = '\x1b';
/// Commands that print without needing a file.
const PRINTERS: [&[&str]; 4] =
    [&["--help"], &["completions", "bash"], &["doctor"], &["doctor", "--self-test", "--json"]];

fn plain_probe(words: &[&str]) -> Command {
    let mut command = probe();
    command.args(words).env("TERM", "xterm-256color");
    command.env_remove("NO_COLOR").env_remove("CLICOLOR").env_remove("CLICOLOR_FORCE");
    command
}

/// What a command writes when stdout and stderr are a terminal.
fn on_a_terminal(mut command: Command) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    command.stdout(terminal.slave.try_clone().unwrap()).stderr(terminal.slave);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal ends with EIO, not with the end of a file.
    let _ = File::from(terminal.master).read_to_end(&mut shown);
    assert!(child.wait().unwrap().success());
    text(&shown)
}

#[test]
fn no_color_turns_colour_off_on_a_terminal() {
    assert!(on_a_terminal(plain_probe(&["--help"])).contains(ESCAPE));
    for words in PRINTERS {
        let mut command = plain_probe(words);
        command.env("NO_COLOR", "1");
        let shown = on_a_terminal(command);
        assert!(!shown.is_empty() && !shown.contains(ESCAPE), "{words:?}: {shown:?}");
    }
}

#[test]
fn a_pipe_gets_no_escapes() {
    for words in PRINTERS {
        let output = succeed(&mut plain_probe(words));
        assert!(!text(&[output.stdout, output.stderr].concat()).contains(ESCAPE), "{words:?}");
    }
    assert!(!fail(&mut plain_probe(&["--no-such-option"]), 2).contains(ESCAPE));
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    for words in PRINTERS {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(text(&succeed(plain_probe(words).stdout(writer)).stderr), "", "{words:?}");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let said = fail(plain_probe(&["completions", "bash"]).stdout(full), 1);
    assert!(said.contains("No space left"), "{said}");
}
