//! `--help`, and the man pages and completions that are made from it.

use std::process::Command;

use clap::Parser;
use probe_daemon::cli::Cli;

use super::commands;
use crate::support::{fail, installed, probe, succeed, text};

/// The arguments of each plain `probe …` command among a help text's examples.
fn examples(help: &str) -> Vec<Vec<String>> {
    let examples = help.split_once("\nExample").map_or("", |(_, rest)| rest).replace("\\\n", " ");
    let is_operator = |word: &String| word.starts_with(['|', '&', '>', '<']) || word == ";";
    let lines = examples.lines().filter_map(|line| shlex::split(&line[line.find("probe ")?..]));
    lines.map(|words| words.into_iter().take_while(|word| !is_operator(word)).collect()).collect()
}

#[test]
fn every_command_has_an_example_of_itself() {
    let lacks_one = |words: &Vec<String>| {
        let help = text(&succeed(probe().args(words).arg("--help")).stdout);
        !examples(&help)
            .iter()
            .any(|example| example[1..].starts_with(words) && Cli::try_parse_from(example).is_ok())
    };
    let lacking: Vec<_> = commands().into_iter().filter(lacks_one).collect();
    assert!(lacking.is_empty(), "these have no example that parses: {lacking:?}");
}

#[test]
fn every_command_has_a_man_page_with_its_example() {
    require!(installed("groff"), "groff");
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man/man1");
    succeed(probe().args(["man-pages", "-o"]).arg(&pages));
    for page in ["probe.1", "cr_run.1", "cr_checkpoint.1", "cr_restart.1"] {
        assert!(pages.join(page).exists(), "{page}");
    }
    for words in commands() {
        let page = pages.join(format!("probe-{}.1", words.join("-")));
        let shown =
            succeed(Command::new("groff").args(["-k", "-man", "-Tutf8", "-P-cbou"]).arg(page));
        let shown = text(&shown.stdout);
        let (_, examples) = shown.split_once("\nEXAMPLES\n").expect(&shown);
        assert!(examples.contains(&format!("probe {}", words[0])), "{shown}");
    }
}

#[test]
fn man_pages_name_a_folder_that_cannot_be_made() {
    let said = fail(probe().args(["man-pages", "-o", "/dev/null/man1"]), 1);
    assert!(said.contains("cannot write man pages to /dev/null/man1"), "{said}");
}

#[test]
fn bash_completes_a_command() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(probe compl) COMP_CWORD=1; _probe probe compl probe; echo "${COMPREPLY[@]}""#;
    let output = succeed(Command::new("bash").args(["-c", script, crate::support::PROBE]));
    assert_eq!(text(&output.stdout), "completions\n");
}
