//! A session that is opened again whenever its link drops.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use crate::fleet::survey::Options;
use crate::fleet::survey::protocol::{Fault, LINE_BREAK, gives_no_cause};
use crate::fleet::survey::session::Session;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A host that drops this many connections in a row, with nothing gained, is given up.
const MOST_STALLED_SESSIONS: u32 = 5;

pub struct Remote<'a> {
    command: &'a [OsString],
    options: &'a Options,
    session: Option<Session>,
    /// The host has answered before, so a failure to connect is a drop and not its death.
    pub reached: bool,
}

impl<'a> Remote<'a> {
    pub fn new(command: &'a [OsString], options: &'a Options) -> Self {
        Self { command, options, session: None, reached: false }
    }

    /// Does `work`, from its start again after each drop.
    pub async fn run<T>(
        &mut self,
        mut work: impl AsyncFnMut(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut stalled = 0;
        loop {
            let mut session = match self.session.take() {
                Some(session) => session,
                None => self.connect().await?,
            };
            match work(&mut session).await {
                Err(Fault::Lost(why)) => {
                    stalled = if session.made_progress { 0 } else { stalled + 1 };
                    if stalled == MOST_STALLED_SESSIONS {
                        return Err(Fault::Lost(format!("its connection keeps dropping: {why}")));
                    }
                }
                outcome => {
                    // After a failure, a reply may still be on its way.
                    self.session = outcome.is_ok().then_some(session);
                    return outcome;
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<Session, Fault> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let why = match Session::open(self.command, self.options).await {
                Err(Fault::Lost(why)) => why,
                outcome => {
                    self.reached = true;
                    return outcome;
                }
            };
            if self.reached && start.elapsed() >= self.options.retry_for {
                return Err(Fault::Lost(format!("lost: {why}")));
            }
            if !self.reached && (start.elapsed() >= self.options.timeout || !turned_away(&why)) {
                return Err(Fault::Lost(format!(
                    "unreachable: {}",
                    why.trim_start_matches("ssh: ")
                )));
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// sshd drops connections at random while many are logging in (`MaxStartups`), as they do at a gateway.
fn turned_away(why: &str) -> bool {
    why.split(LINE_BREAK).all(gives_no_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_login_is_not_tried_again() {
        let closed = "kex_exchange_identification: Connection closed by remote host; \
                      Connection closed by UNKNOWN port 65535";
        let unwritable = "banner exchange: Connection to UNKNOWN port 65535: Broken pipe";
        let by_newer_ssh = "Connection closed by 10.1.0.2 port 22";
        for why in [closed, &format!("{closed}; {unwritable}"), unwritable, by_newer_ssh] {
            assert!(turned_away(why), "{why}");
        }
        assert!(!turned_away(&format!("me@gw: Permission denied (publickey).; {closed}")));
        assert!(!turned_away(&format!("stdio forwarding failed; {closed}")));
    }
}
