//! The manual tells the truth: help, man pages, completions, and the examples in the guides.

mod examples;
mod help;
mod streams;

use clap::CommandFactory;

/// The words that name each command that a user can see, such as `["integrate", "slurm"]`.
fn commands() -> Vec<Vec<String>> {
    fn below(parent: &clap::Command, words: &[String], found: &mut Vec<Vec<String>>) {
        for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
            let words = [words, &[command.get_name().to_owned()]].concat();
            below(command, &words, found);
            found.push(words);
        }
    }
    let mut found = Vec::new();
    below(&probe_daemon::cli::Cli::command(), &[], &mut found);
    found
}
