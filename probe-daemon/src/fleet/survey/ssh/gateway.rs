//! A jump host as a cache: a file crosses the slow link to it once, and it copies the file to its nodes.

use std::cell::Cell;
use std::ffi::OsString;
use std::time::Instant;

use tokio::sync::Semaphore;

use super::Caches;
use super::remote::Remote;
use super::route::Route;
use crate::fleet::survey::payload::Blob;
use crate::fleet::survey::plan::Plan;
use crate::fleet::survey::protocol::{Fault, quote};
use crate::fleet::survey::session::{Cache, Session};
use crate::fleet::survey::transfer::{self, Traffic};

/// Below the ten logins at once that sshd allows by default.
const RELAYS_AT_ONCE: usize = 6;

pub struct Gateway {
    pub name: String,
    pub traffic: Cell<Traffic>,
    command: Vec<OsString>,
    relays: Semaphore,
    /// It gave no shell or no cache, so it is not asked again.
    unusable: Cell<bool>,
    warned: Cell<bool>,
}

/// The node that a file is for.
pub struct Recipient<'a> {
    pub route: &'a Route,
    pub cache: Cache,
    /// How much of the file it already has.
    pub offset: usize,
}

impl Gateway {
    pub fn new(name: String, command: Vec<OsString>) -> Self {
        Self {
            name,
            command,
            traffic: Cell::default(),
            relays: Semaphore::new(RELAYS_AT_ONCE),
            unusable: Cell::new(false),
            warned: Cell::new(false),
        }
    }

    /// Gets as much of `blob` to a node as `cutoff` allows. If it cannot, the caller sends it directly.
    pub async fn deliver(
        &self,
        blob: &Blob,
        cutoff: Option<Instant>,
        to: &Recipient<'_>,
        caches: &Caches,
        plan: &Plan<'_>,
    ) {
        let _turn = self.relays.acquire().await;
        if self.unusable.get() {
            return;
        }
        let mut remote = Remote::new(&self.command, plan.options);
        remote.reached = self.traffic.get().delivered > 0;
        let fill_cache = async |session: &mut Session| {
            let _alone = caches.lock(&session.cache).await;
            let stored = transfer::upload(session, blob, cutoff, &self.traffic).await?;
            Ok(stored > to.offset && session.cache.token != to.cache.token)
        };
        let outcome = match remote.run(fill_cache).await {
            Ok(true) => {
                let request = relay_request(blob, to);
                remote.run(async |session| session.run_long(&request).await).await
            }
            Ok(false) => Ok(()),
            Err(fault) => {
                self.unusable.set(true);
                Err(fault)
            }
        };
        if let Err(fault) = outcome {
            self.warn(&fault, to, plan);
        }
    }

    /// Deletes the gateway's copy of `blob` if it is damaged, so that the next delivery sends it anew.
    pub async fn verify(&self, blob: &Blob, caches: &Caches, plan: &Plan<'_>) {
        let _turn = self.relays.acquire().await;
        let verify = async |session: &mut Session| {
            let _alone = caches.lock(&session.cache).await;
            let length = transfer::stored(session, blob).await?;
            let crc = crc32fast::hash(&blob.bytes[..length]).swap_bytes();
            session.run_long(&format!("verify {} {length} {crc:08x}", blob.name)).await
        };
        if !self.unusable.get() {
            // If this fails, the node's last try goes without the gateway.
            let _ = Remote::new(&self.command, plan.options).run(verify).await;
        }
    }

    fn warn(&self, fault: &Fault, to: &Recipient, plan: &Plan) {
        if !self.warned.replace(true) {
            plan.events.notice(format!(
                "the gateway {} cannot copy to {} ({fault}), so files cross its link for each node; \
                 let it log in to the nodes with ssh to avoid that",
                self.name, to.route.hostname
            ));
        }
    }
}

/// The command passes through two shells: the gateway's, and the node's login shell, which may be of any family.
fn relay_request(blob: &Blob, to: &Recipient) -> String {
    let write = format!(
        "umask 077 && cd {} && {{ dd bs=1 seek={} count=0 conv=notrunc 2>/dev/null && cat; }} 1<>{}",
        quote(&to.cache.path),
        to.offset,
        blob.name,
    );
    let Route { user, hostname, port, .. } = to.route;
    format!(
        "relay {} {} -T -x -o BatchMode=yes -o ConnectTimeout=10 -l {} -p {} -- {} {}",
        blob.name,
        to.offset,
        quote(user),
        quote(port),
        quote(hostname),
        quote(&format!("sh -c {}", quote(&write))),
    )
}
