//! Names of nodes, as people write them: lists, ranges such as `node[01-16]`, and host files.

mod file;
mod range;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use file::read_file;
pub use range::{compress, expand};

/// The most hosts that one list may name.
pub const MAX_HOSTS: usize = 100_000;
const MAX_NAME_BYTES: usize = 320;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not a host name: use letters, digits and . _ - : % @, \
         or give the host a plain alias in your ssh configuration"
    )]
    Name(String),
    #[error("cannot read the range in {0:?}: write it as node[01-16] or node[1,3,5-8]")]
    Range(String),
    #[error("the list names more than {MAX_HOSTS} hosts; split it")]
    TooMany,
    #[error("{0:?} is not a number of slots: write a whole number from 1")]
    Slots(String),
    #[error("cannot read the host file {}: {cause}", path.display())]
    File { path: PathBuf, cause: std::io::Error },
    #[error("{}, line {line}: {cause}", path.display())]
    Line { path: PathBuf, line: usize, cause: Box<Error> },
    #[error("host files include each other without end")]
    Include,
    #[error("{0:?} is also a file here: write ./{0} for the host file, or \"{0},\" for the host")]
    Ambiguous(String),
    #[error("the list names no host")]
    Empty,
}

/// `[user@]host`. It holds nothing that a shell, an option parser or a scheduler's pattern would interpret.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct NodeName(String);

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name without its user.
    pub fn host(&self) -> &str {
        self.0.rsplit_once('@').map_or(&self.0, |(_, host)| host)
    }
}

impl TryFrom<String> for NodeName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-:%".contains(c);
        let word =
            |part: &str| !part.is_empty() && !part.starts_with('-') && part.chars().all(plain);
        if name.len() <= MAX_NAME_BYTES && name.split('@').all(word) {
            Ok(Self(name))
        } else {
            Err(Error::Name(name.chars().take(MAX_NAME_BYTES).collect()))
        }
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    pub name: NodeName,
    /// How many workers it takes, when the list says.
    pub slots: Option<u32>,
}

/// Reads a command line's host lists. `^FILE`, or a word with a `/`, is a host file.
pub fn parse(lists: &[String]) -> Result<Vec<Host>, Error> {
    let mut found = Collector::default();
    for list in lists {
        match list.strip_prefix('^').or(list.contains('/').then_some(list)) {
            Some(path) => file::collect(path.as_ref(), 0, &mut found)?,
            None if std::path::Path::new(list).is_file() => {
                return Err(Error::Ambiguous(list.clone()));
            }
            None => range::split(list).try_for_each(|word| found.add(word, None))?,
        }
    }
    found.finish()
}

/// Gathers hosts in the order of their first mention.
#[derive(Default)]
struct Collector {
    hosts: Vec<Host>,
    places: HashMap<NodeName, usize>,
    excluded: std::collections::HashSet<NodeName>,
    mentions: usize,
}

impl Collector {
    /// Takes one word: pdsh's `-HOST` and `ssh:HOST`, MPICH's `HOST:SLOTS`, or a plain name or range.
    fn add(&mut self, word: &str, slots: Option<u32>) -> Result<(), Error> {
        let (excluding, word) = word.strip_prefix('-').map_or((false, word), |rest| (true, rest));
        let word = word.strip_prefix("ssh:").unwrap_or(word);
        let (pattern, slots) = match word.split_once(':') {
            // More colons make an IPv6 address.
            Some((host, count)) if !count.contains(':') => (host, Some(parse_slots(count)?)),
            _ => (word, slots),
        };
        for name in expand(pattern)? {
            self.mentions += 1;
            if self.mentions > MAX_HOSTS * MENTIONS_PER_HOST {
                return Err(Error::TooMany);
            } else if excluding {
                self.excluded.insert(name);
            } else {
                self.include(name, slots)?;
            }
        }
        Ok(())
    }

    /// A host that is named again gets more slots, as in MPI's and PBS's files.
    fn include(&mut self, name: NodeName, slots: Option<u32>) -> Result<(), Error> {
        if let Some(&place) = self.places.get(&name) {
            let known = &mut self.hosts[place].slots;
            *known = Some(known.unwrap_or(1).saturating_add(slots.unwrap_or(1)));
        } else if self.hosts.len() == MAX_HOSTS {
            return Err(Error::TooMany);
        } else {
            self.places.insert(name.clone(), self.hosts.len());
            self.hosts.push(Host { name, slots });
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<Host>, Error> {
        self.hosts.retain(|host| !self.excluded.contains(&host.name));
        if self.hosts.is_empty() { Err(Error::Empty) } else { Ok(self.hosts) }
    }
}

/// Bounds the work on a list that repeats large ranges.
const MENTIONS_PER_HOST: usize = 10;

fn parse_slots(text: &str) -> Result<u32, Error> {
    text.parse().ok().filter(|&slots| slots > 0).ok_or_else(|| Error::Slots(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn shown(hosts: Result<Vec<Host>, Error>) -> String {
        let show = |host: &Host| match host.slots {
            Some(slots) => format!("{}*{slots}", host.name),
            None => host.name.to_string(),
        };
        hosts.unwrap().iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn lists_mix_names_ranges_users_and_exclusions() {
        let lists = ["a, me@b,,n[08-11],-n09".into(), "c:4 fe80::1 a".into()];
        assert_eq!(shown(parse(&lists)), "a*2 me@b n08 n10 n11 c*4 fe80::1");
    }

    #[test]
    fn a_name_holds_nothing_that_a_shell_or_ssh_would_interpret() {
        for name in
            ["", "-oProxyCommand", "me@-x", "a;b", "$(id)", "`id`", "a b", "a\n", "a|b", "*"]
        {
            assert!(NodeName::try_from(name.to_owned()).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_list_that_leaves_no_host_is_refused() {
        assert!(matches!(parse(&["a,-a".into()]), Err(Error::Empty)));
    }
}
