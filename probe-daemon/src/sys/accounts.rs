//! Looks users up without the C library, which would load the host's NSS modules. They can crash a static binary.

use std::path::PathBuf;
use std::process::Command;

use nix::unistd::getuid;

const NAME: usize = 0;
const UID: usize = 2;
const HOME: usize = 5;

fn local_entries() -> Option<Vec<u8>> {
    std::fs::read("/etc/passwd").ok()
}

/// `getent` also knows the users of LDAP and its like.
fn entries_for(key: &str) -> Option<Vec<u8>> {
    let answer = Command::new("getent").args(["passwd", "--", key]).output();
    answer.map_or_else(|_| local_entries(), |answer| Some(answer.stdout))
}

/// The field `wanted` of the first entry whose field `known` is `value`.
fn find(entries: &[u8], known: usize, value: &str, wanted: usize) -> Option<String> {
    let entries = String::from_utf8_lossy(entries);
    let entry = entries.lines().find(|entry| entry.split(':').nth(known) == Some(value))?;
    entry.split(':').nth(wanted).map(String::from)
}

pub fn uid_of(name: &str) -> Option<u32> {
    find(&entries_for(name)?, NAME, name, UID)?.parse().ok()
}

/// Starts no process, so a tracer that waits for all of its children may call it.
pub fn local_name_of(uid: u32) -> Option<String> {
    find(&local_entries()?, UID, &uid.to_string(), NAME)
}

/// `$HOME`, or else this user's home folder.
pub fn home() -> Option<PathBuf> {
    let listed = || {
        let uid = getuid().to_string();
        find(&entries_for(&uid)?, UID, &uid, HOME).map(Into::into)
    };
    let is_set = |home: &std::ffi::OsString| !home.is_empty();
    std::env::var_os("HOME").filter(is_set).or_else(listed).filter(is_set).map(PathBuf::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_by_a_whole_field() {
        let entries = b"+::::::\nanna:x:1001:7:Ann\xe9:/home/anna:/bin/sh\nann:x:100:1001::/home/ann:/bin/sh\n";
        assert_eq!(find(entries, NAME, "ann", UID).unwrap(), "100");
        assert_eq!(find(entries, UID, "1001", HOME).unwrap(), "/home/anna");
        assert_eq!(find(entries, UID, "7", NAME), None);
        assert_eq!((uid_of("root"), local_name_of(0).unwrap()), (Some(0), "root".into()));
    }
}
