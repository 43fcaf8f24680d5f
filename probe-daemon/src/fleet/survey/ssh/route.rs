//! How OpenSSH reaches a host, as the user's own configuration has it.

use std::collections::HashMap;
use std::ffi::OsString;

use super::Ssh;
use crate::fleet::hosts::NodeName;
use crate::fleet::survey::{Options, command};

/// Sets aside what a configuration says for the user's own logins.
const UNATTENDED: [&str; 6] = [
    "-T",
    "-x",
    // Nobody can answer prompts for many hosts at once.
    "-oBatchMode=yes",
    // Many connections cannot share one forwarded port.
    "-oClearAllForwardings=yes",
    // ssh refuses a command of ours beside a configured one.
    "-oRemoteCommand=none",
    // An open master is still used. One of our own would outlast a silent link, and hang every reconnection.
    "-oControlMaster=no",
];

pub struct Route {
    /// Leads to a shell on the host.
    pub command: Vec<OsString>,
    pub user: String,
    pub hostname: String,
    pub port: String,
    /// The jump hosts, as `ProxyJump` lists them. The last one is the host's gateway.
    pub jumps: Option<String>,
}

impl Route {
    /// Asks `ssh -G`, which connects to nothing.
    pub async fn resolve(ssh: &Ssh, host: &NodeName, options: &Options) -> Result<Self, String> {
        let mut arguments = base(ssh, |_| true);
        let query = [&arguments[..], &["-G".into(), "--".into(), host.as_str().into()]].concat();
        let listing = command::output(&query, "", options.timeout).await?;
        let settings: HashMap<_, _> = listing.lines().filter_map(|l| l.split_once(' ')).collect();
        let setting = |key| settings.get(key).filter(|&&set| set != "none").map(|&s| s.to_owned());

        let gateway = ssh.gateway.as_ref().filter(|&gateway| gateway != host);
        let gateway = gateway.map(NodeName::to_string);
        if let (Some(gateway), None) = (&gateway, setting("proxyjump").or(setting("proxycommand")))
        {
            arguments.extend(["-J".into(), gateway.into()]);
        }
        Ok(Self {
            command: to_shell(arguments, host.as_str()),
            user: setting("user").unwrap_or_default(),
            hostname: setting("hostname").unwrap_or_else(|| host.host().into()),
            port: setting("port").unwrap_or_default(),
            jumps: gateway.or(setting("proxyjump")),
        })
    }

    pub fn gateway(&self) -> Option<&str> {
        self.jumps.as_deref()?.rsplit(',').next()
    }

    pub fn address(&self) -> String {
        let via = self.jumps.as_ref().map(|jumps| format!(" via {jumps}")).unwrap_or_default();
        format!("ssh {}@{}:{}{via}", self.user, self.hostname, self.port)
    }
}

/// Leads to a shell on the last of `jumps`. As with ssh's own jumps, options meant for the nodes do not apply.
pub fn gateway_command(ssh: &Ssh, jumps: &str) -> Vec<OsString> {
    let mut arguments = base(ssh, |option| option.to_ascii_lowercase().starts_with("forwardagent"));
    let last = match jumps.rsplit_once(',') {
        Some((earlier, last)) => {
            arguments.extend(["-J".into(), earlier.into()]);
            last
        }
        None => jumps,
    };
    let last = last.trim_start_matches("ssh://");
    let host = match last.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
        Some((host, port)) => {
            arguments.extend(["-p".into(), port.into()]);
            host
        }
        None => last,
    };
    to_shell(arguments, &host.replace(['[', ']'], ""))
}

/// The user's options come first, because ssh keeps the first value that it is given.
fn base(ssh: &Ssh, applies: impl Fn(&str) -> bool) -> Vec<OsString> {
    let mut arguments = vec!["ssh".into()];
    if let Some(config) = &ssh.config {
        arguments.extend(["-F".into(), config.into()]);
    }
    for option in ssh.options.iter().filter(|option| applies(option)) {
        arguments.extend(["-o".into(), option.into()]);
    }
    arguments.extend(UNATTENDED.map(OsString::from));
    arguments
}

fn to_shell(mut arguments: Vec<OsString>, host: &str) -> Vec<OsString> {
    arguments.extend(["--", host, "sh"].map(OsString::from));
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_the_last_jump_with_its_user_and_port() {
        let ssh = Ssh { options: vec!["Port=99".into()], ..Ssh::default() };
        let tail = |jumps| gateway_command(&ssh, jumps)[1 + UNATTENDED.len()..].join(" ".as_ref());
        assert_eq!(tail("gw"), "-- gw sh");
        assert_eq!(tail("a,b,me@gw:2222"), "-J a,b -p 2222 -- me@gw sh");
        assert_eq!(tail("[fd00::1]"), "-- fd00::1 sh");
    }
}
