//! Everything that a survey does with one host: check it, fill its cache, and replay each probe.

use std::time::Instant;

use super::gateway::{Gateway, Recipient};
use super::remote::Remote;
use super::{Caches, Node};
use crate::fleet::survey::payload::Blob;
use crate::fleet::survey::plan::Plan;
use crate::fleet::survey::protocol::{self, Fault};
use crate::fleet::survey::results::Results;
use crate::fleet::survey::session::Session;
use crate::fleet::survey::transfer;

pub struct Visit<'a> {
    pub node: &'a Node,
    pub gateway: Option<&'a Gateway>,
    pub caches: &'a Caches,
    pub plan: &'a Plan<'a>,
    pub results: &'a Results<'a>,
}

impl Visit<'_> {
    pub async fn run(self) {
        let mut pending = self.results.pending(self.node.index);
        if pending.is_empty() {
            return;
        }
        // Under a deadline, the time that a small probe does not need goes to the larger ones.
        pending.sort_by_key(|&probe| self.plan.probes[probe].blob.bytes.len());
        let mut remote = Remote::new(&self.node.route.command, self.plan.options);
        if let Err(fault) = self.prepare(&mut remote).await {
            return self.results.fail_rest(self.node.index, &fault.to_string());
        }
        for (done, &probe) in pending.iter().enumerate() {
            let cutoff = self.plan.cutoff(pending.len() - done);
            let measure = async |gateway: Option<&Gateway>| {
                self.measure(&mut remote, probe, cutoff, gateway).await
            };
            match self.retrying_if_damaged(&self.plan.probes[probe].blob, measure).await {
                Ok(()) => {}
                Err(Fault::Lost(why)) => return self.results.fail_rest(self.node.index, &why),
                Err(fault) => self.results.fail(self.node.index, probe, &fault.to_string()),
            }
        }
    }

    /// Tries again after a node has deleted a damaged `blob`: with the gateway's copy checked, and last without the gateway.
    async fn retrying_if_damaged(
        &self,
        blob: &Blob,
        mut work: impl AsyncFnMut(Option<&Gateway>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut outcome = work(self.gateway).await;
        if let (Err(Fault::Damaged), Some(gateway)) = (&outcome, self.gateway) {
            gateway.verify(blob, self.caches, self.plan).await;
            outcome = work(self.gateway).await;
        }
        if outcome == Err(Fault::Damaged) { work(None).await } else { outcome }
    }

    async fn prepare(&self, remote: &mut Remote<'_>) -> Result<(), Fault> {
        self.results.stage(self.node.index, "connecting");
        protocol::check_platform(
            &remote.run(async |session| session.ask("platform").await).await?,
        )?;
        let runner = &self.plan.runner;
        if remote.run(async |session| session.can_run(runner).await).await? {
            return Ok(());
        }
        self.results.stage(self.node.index, "sending the runner");
        let packed = runner.packed().await?;
        let unpack = async |session: &mut Session| {
            let _alone = self.caches.lock(&session.cache).await;
            session.unpack(runner).await
        };
        self.retrying_if_damaged(packed, async |gateway| {
            self.fill_cache(remote, packed, None, gateway).await?;
            remote.run(&unpack).await
        })
        .await
    }

    async fn measure(
        &self,
        remote: &mut Remote<'_>,
        index: usize,
        cutoff: Option<Instant>,
        gateway: Option<&Gateway>,
    ) -> Result<(), Fault> {
        let probe = &self.plan.probes[index];
        self.results.stage(self.node.index, "sending the probe");
        let length = self.fill_cache(remote, &probe.blob, cutoff, gateway).await?;
        let whole = probe.blob.bytes.len();

        self.results.stage(self.node.index, "replaying");
        let request = protocol::replay(self.plan, probe, length);
        let limit = self.plan.replay_limit();
        let answer = match remote.run(async |s| s.ask_slowly(&request, limit).await).await {
            Err(Fault::Failed(why)) if length < whole => Err(Fault::Failed(format!(
                "the deadline let only {} % of the probe through, and the next survey resumes: {why}",
                100 * length / whole
            ))),
            answer => answer,
        };
        self.results.record(
            self.node.index,
            index,
            protocol::prediction(&answer?)?,
            length < whole,
        );
        Ok(())
    }

    /// Gets as much of `blob` into the node's cache as `cutoff` allows, and returns how much that is.
    async fn fill_cache(
        &self,
        remote: &mut Remote<'_>,
        blob: &Blob,
        cutoff: Option<Instant>,
        gateway: Option<&Gateway>,
    ) -> Result<usize, Fault> {
        let fill_cache = async |session: &mut Session| {
            if let Some(gateway) = gateway {
                self.through(gateway, session, blob, cutoff).await?;
            }
            let _alone = self.caches.lock(&session.cache).await;
            transfer::upload(session, blob, cutoff, &self.node.traffic).await
        };
        remote.run(fill_cache).await
    }

    async fn through(
        &self,
        gateway: &Gateway,
        session: &mut Session,
        blob: &Blob,
        cutoff: Option<Instant>,
    ) -> Result<(), Fault> {
        let offset = transfer::stored(session, blob).await?;
        if offset < blob.bytes.len() {
            let to = Recipient { route: &self.node.route, cache: session.cache.clone(), offset };
            gateway.deliver(blob, cutoff, &to, self.caches, self.plan).await;
        }
        Ok(())
    }
}
