//! Looks users up by name.

use std::process::Command;

/// Asks `getent`, since a static binary cannot load the modules that know of LDAP and its like.
pub fn uid_of(name: &str) -> Option<u32> {
    let entries = match Command::new("getent").args(["passwd", "--", name]).output() {
        Ok(answer) => String::from_utf8(answer.stdout).ok()?,
        Err(_) => std::fs::read_to_string("/etc/passwd").ok()?,
    };
    let fields = entries.lines().find_map(|entry| entry.strip_prefix(name)?.strip_prefix(':'))?;
    fields.split(':').nth(1)?.parse().ok()
}
