//! The description of a job that HTCondor leaves in its sandbox: one `Name = value` a line.

use super::super::variable;

pub(super) struct JobAd(String);

impl JobAd {
    /// `None` outside HTCondor.
    pub fn current() -> Option<Self> {
        let text = std::fs::read(variable("_CONDOR_JOB_AD")?).ok()?;
        Some(Self(String::from_utf8_lossy(&text).into_owned()))
    }

    /// A string comes without its quotes.
    pub fn get(&self, name: &str) -> Option<&str> {
        let mut attributes = self.0.lines().filter_map(|line| line.split_once('='));
        let (_, value) = attributes.find(|(key, _)| key.trim().eq_ignore_ascii_case(name))?;
        Some(value.trim()).filter(|&it| it != "undefined").map(|it| it.trim_matches('"'))
    }

    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.get(name).is_some_and(|list| list.split(',').any(|it| it.trim() == item))
    }
}
