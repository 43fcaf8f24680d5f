//! How OpenSSH reaches a host, as the user's own configuration has it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;

use super::Ssh;
use crate::fleet::hosts::NodeName;
use crate::fleet::survey::protocol::quote;
use crate::fleet::survey::{Options, command};

/// Nobody can answer prompts for many hosts at once.
const BATCH_MODE: &str = "-oBatchMode=yes";
const MOST_JUMPS: usize = 8;
/// Sets aside what a configuration says for the user's own logins.
const UNATTENDED: [&str; 6] = [
    "-T",
    "-x",
    BATCH_MODE,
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
    pub fn gateway(&self) -> Option<&str> {
        self.jumps.as_deref()?.rsplit(',').next()
    }

    pub fn address(&self) -> String {
        let via = self.jumps.as_ref().map(|jumps| format!(" via {jumps}")).unwrap_or_default();
        format!("ssh {}@{}:{}{via}", self.user, self.hostname, self.port)
    }
}

/// Finds routes by asking `ssh -G`, which connects to nothing.
pub struct Router<'a> {
    ssh: &'a Ssh,
    options: &'a Options,
    /// The `ProxyCommand` for each list of jump hosts.
    proxies: RefCell<HashMap<String, Result<String, String>>>,
}

/// One ssh's options, and the host that it logs in to.
struct Login {
    options: Vec<OsString>,
    host: String,
    /// Its jump hosts, where its configuration is not to decide them.
    jumps: Option<String>,
}

type Settings = HashMap<String, String>;

impl Login {
    /// The login to the last of `jumps`, through the others.
    fn of_jump(mut options: Vec<OsString>, jumps: &str) -> Self {
        let (earlier, last) = jumps.rsplit_once(',').map_or((None, jumps), |(a, b)| (Some(a), b));
        let last = last.trim_start_matches("ssh://");
        let host = match last.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()) {
            Some((host, port)) => {
                options.extend(["-p".into(), port.into()]);
                host
            }
            None => last,
        };
        Self { options, host: host.replace(['[', ']'], ""), jumps: earlier.map(String::from) }
    }

    fn command(&self, first: Vec<OsString>) -> Vec<OsString> {
        let host = ["--".into(), (&self.host).into()];
        [&["ssh".into()], &first[..], &self.options, &host].concat()
    }
}

impl<'a> Router<'a> {
    pub fn new(ssh: &'a Ssh, options: &'a Options) -> Self {
        Self { ssh, options, proxies: RefCell::default() }
    }

    pub async fn resolve(&self, host: &NodeName) -> Result<Route, String> {
        let options = self.unattended(|_| true);
        let mut login = Login { options, host: host.to_string(), jumps: None };
        let mut settings = self.settings(&login).await?;
        let gateway = self.ssh.gateway.as_ref().filter(|&it| it != host).map(NodeName::to_string);
        let has_a_way = ["proxyjump", "proxycommand"].iter().any(|&key| settings.contains_key(key));
        if gateway.is_some() && !has_a_way {
            login.jumps.clone_from(&gateway);
            settings = self.settings(&login).await?;
        }
        let command = [self.command(&login, &settings, 0).await?, vec!["sh".into()]].concat();
        Ok(Route {
            command,
            user: settings.remove("user").unwrap_or_default(),
            hostname: settings.remove("hostname").unwrap_or_else(|| host.host().into()),
            port: settings.remove("port").unwrap_or_default(),
            jumps: gateway.or(settings.remove("proxyjump")),
        })
    }

    /// Leads to a shell on the last of `jumps`. As with ssh's own jumps, options meant for the nodes do not apply.
    pub async fn gateway_command(&self, jumps: &str) -> Result<Vec<OsString>, String> {
        let options = self.unattended(|it| it.to_ascii_lowercase().starts_with("forwardagent"));
        let login = Login::of_jump(options, jumps);
        let command = self.command(&login, &self.settings(&login).await?, 0).await?;
        Ok([command, vec!["sh".into()]].concat())
    }

    fn config(&self) -> Vec<OsString> {
        self.ssh.config.iter().flat_map(|config| ["-F".into(), config.into()]).collect()
    }

    /// The user's options come first, because ssh keeps the first value that it is given.
    fn unattended(&self, applies: impl Fn(&str) -> bool) -> Vec<OsString> {
        let users = self.ssh.options.iter().filter(|option| applies(option));
        let users = users.flat_map(|option| ["-o", option]);
        self.config().into_iter().chain(users.chain(UNATTENDED).map(OsString::from)).collect()
    }

    async fn settings(&self, login: &Login) -> Result<Settings, String> {
        let jumps = login.jumps.iter().flat_map(|jumps| ["-J", jumps]);
        let query = login.command(jumps.chain(["-G"]).map(OsString::from).collect());
        let listing = command::output(&query, "", self.options.timeout).await?;
        let pairs = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.filter(|pair| pair.1 != "none").map(|(k, v)| (k.into(), v.into())).collect())
    }

    /// The ssh that a `ProxyJump` starts gets none of our options, and would prompt. So we start it, as a `ProxyCommand`.
    async fn command(
        &self,
        login: &Login,
        settings: &Settings,
        depth: usize,
    ) -> Result<Vec<OsString>, String> {
        let Some(jumps) = settings.get("proxyjump") else { return Ok(login.command(Vec::new())) };
        let known = self.proxies.borrow().get(jumps).cloned();
        let proxy = match known {
            Some(proxy) => proxy,
            None => Box::pin(self.proxy_command(jumps, depth + 1)).await,
        };
        self.proxies.borrow_mut().insert(jumps.clone(), proxy.clone());
        // The name of an open master's socket may be a hash of the `ProxyJump`.
        let master = settings.get("controlpath").map(|path| format!("-oControlPath=\"{path}\""));
        let first = [format!("-oProxyCommand={}", proxy?)].into_iter().chain(master);
        Ok(login.command(first.map(OsString::from).collect()))
    }

    async fn proxy_command(&self, jumps: &str, depth: usize) -> Result<String, String> {
        if depth > MOST_JUMPS {
            return Err(format!(
                "its jump hosts lead in a circle through {jumps}; check each ProxyJump"
            ));
        }
        let login = Login::of_jump([self.config(), vec![BATCH_MODE.into()]].concat(), jumps);
        let command = self.command(&login, &self.settings(&login).await?, depth).await?;
        // The outer ssh expands tokens such as %r in a jump host's name, and must leave the inner one's alone.
        let options = command[1..command.len() - 1].iter();
        let options =
            options.map(|word| quote(&word.to_string_lossy().replace('%', "%%")).into_owned());
        Ok(format!(
            "ssh -W '[%h]:%p' {} {}",
            options.collect::<Vec<_>>().join(" "),
            quote(&login.host)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateway_is_the_last_jump_with_its_user_and_port() {
        let parts = |jumps| {
            let login = Login::of_jump(Vec::new(), jumps);
            (login.command(Vec::new()).join(" ".as_ref()), login.jumps)
        };
        assert_eq!(parts("gw"), ("ssh -- gw".into(), None));
        assert_eq!(parts("a,b,me@gw:2222"), ("ssh -p 2222 -- me@gw".into(), Some("a,b".into())));
        assert_eq!(parts("[fd00::1]"), ("ssh -- fd00::1".into(), None));
    }
}
