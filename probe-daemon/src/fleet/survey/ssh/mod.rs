//! Surveys hosts through the system's OpenSSH.

mod gateway;
mod remote;
mod route;
mod visit;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::gateway::Gateway;
use self::remote::Remote;
use self::route::{Route, Router};
use self::visit::Visit;
use super::Error;
use super::plan::Plan;
use super::results::{Results, Target};
use super::session::Cache;
use super::transfer::{self, Traffic};
use crate::fleet::hosts::{Host, NodeName};

#[derive(Debug, Clone, Default)]
pub struct Ssh {
    pub hosts: Vec<Host>,
    /// For ssh's `-F`.
    pub config: Option<PathBuf>,
    /// For ssh's `-o`.
    pub options: Vec<String>,
    /// The host that the others are behind, where ssh's configuration has no `ProxyJump` that says so.
    pub gateway: Option<NodeName>,
    /// How many hosts are visited at once.
    pub parallel: usize,
    /// Whether to time each cluster's link on its own, after the replays.
    pub measure_links: bool,
}

/// Lets one host at a time fill a cache that several share, so that the others find it full.
#[derive(Default)]
struct Caches(RefCell<HashMap<String, Arc<Mutex<()>>>>);

impl Caches {
    async fn lock(&self, cache: &Cache) -> OwnedMutexGuard<()> {
        let mutex = Arc::clone(self.0.borrow_mut().entry(cache.token.clone()).or_default());
        mutex.lock_owned().await
    }
}

/// A host that the survey knows the way to.
struct Node {
    /// Its place in the results.
    index: usize,
    route: Route,
    cluster: String,
    traffic: Cell<Traffic>,
}

pub async fn survey(ssh: &Ssh, plan: &Plan<'_>, results: &Results<'_>) -> Result<(), Error> {
    let router = Router::new(ssh, plan.options);
    let nodes = resolve(ssh, &router, plan, results).await?;
    let mut gateways = HashMap::new();
    for (node, jumps) in nodes.iter().filter_map(|n| Some((n, n.route.jumps.as_deref()?))) {
        if !gateways.contains_key(jumps) {
            let command = router.gateway_command(jumps).await;
            let gateway = command.map(|command| Gateway::new(node.cluster.clone(), command));
            let warn = |why| plan.events.notice(format!("the gateway {jumps} is not used: {why}"));
            gateways.insert(jumps, gateway.map_err(warn).ok());
        }
    }
    let caches = Caches::default();
    let work = async {
        let visit = |node| {
            let node: &Node = node;
            let gateway = node.route.jumps.as_deref().and_then(|jumps| gateways[jumps].as_ref());
            Visit { node, gateway, caches: &caches, plan, results }.run()
        };
        stream::iter(&nodes).for_each_concurrent(ssh.parallel, visit).await;
        if ssh.measure_links {
            measure_links(&nodes, plan, results).await;
        }
    };
    plan.unless_stopped(work).await;

    for node in &nodes {
        results.traffic(results.name(node.index).as_str(), &node.cluster, node.traffic.get());
    }
    for gateway in gateways.values().flatten() {
        results.traffic(&gateway.name, &gateway.name, gateway.traffic.get());
    }
    Ok(())
}

/// Enters every host in the results. It is an error only if ssh can make sense of none.
async fn resolve(
    ssh: &Ssh,
    router: &Router<'_>,
    plan: &Plan<'_>,
    results: &Results<'_>,
) -> Result<Vec<Node>, Error> {
    let route = |host| router.resolve(host);
    let names = ssh.hosts.iter().map(|host| &host.name);
    let routes = stream::iter(names).map(route).buffered(ssh.parallel).collect::<Vec<_>>();
    let routes = plan.unless_stopped(routes).await.unwrap_or_default();
    if let Some(Err(why)) = routes.first().filter(|_| routes.iter().all(Result::is_err)) {
        return Err(Error::Engine(why.clone()));
    }
    let mut nodes = Vec::new();
    for (host, route) in ssh.hosts.iter().zip(routes) {
        let cluster = route.as_ref().ok().and_then(Route::gateway).unwrap_or(host.name.host());
        let cluster = cluster.to_owned();
        let address = route.as_ref().map(Route::address).unwrap_or_default();
        let index =
            results.enter(Target { host: host.clone(), address, cluster: cluster.clone() })?;
        match route {
            Ok(route) => nodes.push(Node { index, route, cluster, traffic: Cell::default() }),
            Err(why) => results.fail_rest(index, &why),
        }
    }
    Ok(nodes)
}

/// One cluster at a time, since links that are measured together share this machine's own.
async fn measure_links(nodes: &[Node], plan: &Plan<'_>, results: &Results<'_>) {
    let mut measured = std::collections::HashSet::new();
    for node in nodes.iter().filter(|node| results.has_result(node.index)) {
        if measured.contains(&node.cluster) {
            continue;
        }
        let traffic = Cell::default();
        let mut remote = Remote::new(&node.route.command, plan.options);
        match remote.run(async |session| transfer::measure(session, &traffic).await).await {
            Ok(()) => {
                measured.insert(&node.cluster);
                results.measured_link(&node.cluster, traffic.get());
            }
            Err(fault) => plan.events.notice(format!(
                "cannot measure the link to {}: {fault}",
                results.name(node.index)
            )),
        }
    }
}
