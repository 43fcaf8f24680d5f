//! Every spelling of every command and argument, hidden or not, and what each accepts.

use clap::{Arg, ArgAction, Command};

use super::{Listing, compare};

/// Values to try on each argument that has a parser of its own.
const SAMPLES: &str = "-1 0 1 2 50 100 1000 100000 0.5 2.5 80% 500us 10ms 2s 5m 1h 30d 1h30m 64k 1G 1MB 1MiB \
    off none search 1:30 2:2:30 1,4,5 TERM SIGUSR1 /a=/b node1 me@node1 \
    text error warn info debug trace";
/// More required arguments than any command has.
const MOST_REQUIRED: usize = 5;

fn accepts(argument: &Arg, value: &str) -> bool {
    let alone = Arg::new("value").value_parser(argument.get_value_parser().clone());
    Command::new("try").arg(alone).try_get_matches_from(["try", "--", value]).is_ok()
}

fn spellings(argument: &Arg) -> Vec<String> {
    let long =
        argument.get_long().into_iter().chain(argument.get_all_aliases().unwrap_or_default());
    let short = argument.get_short().into_iter();
    let short = short.chain(argument.get_all_short_aliases().unwrap_or_default());
    let position = argument.get_index().map(|index| format!("argument {index}"));
    let long = long.map(|name| format!("--{name}"));
    long.chain(short.map(|letter| format!("-{letter}"))).chain(position).collect()
}

/// Each fact is a freedom, so that taking one away loses it.
fn facts(argument: &Arg) -> Vec<String> {
    let count = argument.get_num_args().unwrap_or_default();
    let freedoms = [
        ("optional", !argument.is_required_set()),
        ("without a value", count.min_values() == 0),
        ("one value", count.min_values() <= 1 && count.takes_values()),
        ("many values", count.max_values() > 1),
        ("repeats", matches!(argument.get_action(), ArgAction::Append | ArgAction::Count)),
        ("values with a hyphen", argument.is_allow_hyphen_values_set()),
        ("negative numbers", argument.is_allow_negative_numbers_set()),
    ];
    let mut facts: Vec<_> = freedoms.iter().filter(|it| it.1).map(|it| it.0.to_owned()).collect();
    facts.extend(argument.get_env().map(|name| format!("${}", name.display())));
    facts.extend(argument.get_value_delimiter().map(|mark| format!("split at {mark}")));
    if count.takes_values() {
        let named = argument.get_possible_values();
        let values = named.iter().flat_map(|value| value.get_name_and_aliases());
        let values = values.chain(SAMPLES.split(' ')).filter(|value| accepts(argument, value));
        if accepts(argument, "any text") && super::new_release().is_some() {
            // The samples would only repeat this.
            facts.push("=any text".into());
        } else {
            let any = accepts(argument, "any text").then_some("any text");
            facts.extend(values.chain(any).map(|value| format!("={value}")));
        }
    }
    facts
}

fn add(listing: &mut Listing, name: &str, command: &Command) {
    let required = command.get_arguments().filter(|argument| argument.is_required_set()).count();
    let enough = (required..MOST_REQUIRED).map(|count| format!("at most {count} required"));
    let alone = (!command.is_subcommand_required_set()).then(|| "without a subcommand".into());
    listing.add(name, enough.chain(alone));
    for argument in command.get_arguments() {
        let facts = facts(argument);
        for spelling in spellings(argument) {
            listing.add(&format!("{name} {spelling}"), &facts);
        }
    }
    for subcommand in command.get_subcommands() {
        for word in subcommand.get_all_aliases().chain([subcommand.get_name()]) {
            let name = format!("{name} {word}");
            // clap's own `help` repeats the whole tree.
            if word == "help" {
                listing.add(&name, None::<&str>)
            } else {
                add(listing, &name, subcommand)
            }
        }
    }
}

pub fn listing(commands: impl IntoIterator<Item = Command>) -> Listing {
    let mut listing = Listing::default();
    for mut command in commands {
        command.build();
        add(&mut listing, command.get_name(), &command);
    }
    listing
}

#[test]
fn released_commands_and_flags_remain() {
    compare("flags.txt", &listing(probe_daemon::cli::definitions()));
}

#[test]
fn a_removal_is_named_and_an_addition_passes() {
    let speed = || Arg::new("speed").long("speed").value_parser(["slow", "fast"]);
    let full = || speed().short('s').alias("pace");
    let size = || Arg::new("size").long("size").value_parser(clap::value_parser!(i32));
    let tool = |arguments: Vec<Arg>| {
        listing([Command::new("tool").subcommand(Command::new("go").hide(true).args(arguments))])
    };
    let released = tool(vec![full(), size()]);
    for (arguments, complaint) in [
        (vec![full()], "tool go --size is gone"),
        (vec![speed().alias("pace"), size()], "tool go -s is gone"),
        (vec![speed().short('s'), size()], "tool go --pace is gone"),
        (vec![full().value_parser(["slow"]), size()], "tool go -s has lost `=fast`"),
        (vec![full(), size().value_parser(clap::value_parser!(u32))], "--size has lost `=-1`"),
        (vec![full(), size(), Arg::new("new").required(true)], "has lost `at most 0 required`"),
    ] {
        let lost = released.lost_in(&tool(arguments));
        assert!(lost.iter().any(|line| line.contains(complaint)), "{complaint}: {lost:#?}");
    }
    let wider = full().long("rate").alias("speed").value_parser(["slow", "fast", "wild"]);
    assert_eq!(released.lost_in(&tool(vec![wider, size(), Arg::new("new").long("new")])), [""; 0]);
}
