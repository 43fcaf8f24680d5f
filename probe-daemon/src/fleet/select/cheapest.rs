//! Chooses the nodes on which a job costs least, within a time.
//!
//! Nodes are taken in the order of their cost per task, and each gets the whole rounds of tasks that it can end in time.
//! Any node on the way may take all that is left instead, which matters when that would not fill a round.

use std::collections::HashMap;

use super::schedule::{Worker, bisect};
use super::search::sooner;
use super::{Cause, Discarded, Fleet, Job, Selection, Used, unmeasured, workers};
use crate::fleet::prices::{Prices, cost};
use crate::predict::text::seconds;

/// A link with less than this share to spare is full.
const FULL: f64 = 1e-9;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("no node has a price; add the column price_per_hour, or give --prices FILE")]
    NoPrices,
    #[error(
        "no choice of the nodes with a price is sure to end within {}; allow {}, or add nodes",
        seconds(*wanted), seconds(*soonest)
    )]
    TooSlow { wanted: f64, soonest: f64 },
    #[error(transparent)]
    Fleet(#[from] super::Error),
}

/// A node that has a price.
struct Offer {
    index: usize,
    per_hour: f64,
    worker: Worker,
    /// One task's time at the low end of the node's interval, and at the high end.
    bounds: [f64; 2],
}

/// A node with its part of a link, which nodes that are cheaper have had first.
#[derive(Clone, Copy)]
struct Share<'a> {
    offer: &'a Offer,
    /// The first tasks leave one after another.
    queued_before: u64,
    link_share: f64,
    tasks: u64,
}

impl Share<'_> {
    /// The end of its first round of tasks, and the time of each later one.
    fn rounds(&self, compute: f64, tasks: u64) -> (f64, f64) {
        let worker = Worker { compute, ..self.offer.worker };
        let slots = worker.slots.min(tasks.max(1));
        let first = worker.cycle() + (self.queued_before + slots - 1) as f64 * worker.transfer;
        (first, worker.cycle().max(slots as f64 * worker.transfer / self.link_share.max(FULL)))
    }

    fn end(&self, compute: f64) -> f64 {
        let (first, period) = self.rounds(compute, self.tasks);
        first + (self.tasks.div_ceil(self.offer.worker.slots) - 1) as f64 * period
    }

    fn cost(&self) -> f64 {
        cost(self.offer.per_hour, self.end(self.offer.worker.compute))
    }

    /// How many of `wanted` tasks it ends by `deadline`, even at the high end of its interval.
    fn capacity(&self, wanted: u64, deadline: f64) -> u64 {
        let (first, period) = self.rounds(self.offer.bounds[1], wanted);
        if sooner(deadline, first) {
            return 0;
        }
        let later_rounds = ((deadline - first) / period * (1.0 + 1e-12)) as u64;
        later_rounds.saturating_add(1).saturating_mul(self.offer.worker.slots).min(wanted)
    }
}

struct Plan<'a> {
    shares: Vec<Share<'a>>,
    cost: f64,
}

impl Plan<'_> {
    fn finish(&self, compute: impl Fn(&Offer) -> f64) -> f64 {
        self.shares.iter().map(|share| share.end(compute(share.offer))).fold(0.0, f64::max)
    }
}

/// `offers` are cheapest first.
fn plan(offers: &[Offer], tasks: u64, deadline: f64) -> Option<Plan<'_>> {
    let (mut shares, mut spent, mut left) = (Vec::new(), 0.0, tasks);
    // How many shares come before the last, the last, and the cost of them all.
    let mut best: Option<(usize, Share, f64)> = None;
    let mut links = HashMap::new();
    for offer in offers {
        let (spare, queued) = links.entry(offer.worker.link).or_insert((1.0, 0));
        let link_share = Worker { compute: offer.bounds[0], ..offer.worker }.load(0.0).min(*spare);
        let mut share = Share { offer, queued_before: *queued, link_share, tasks: left };
        let capacity = if *spare > FULL { share.capacity(left, deadline) } else { 0 };
        if capacity == left && best.is_none_or(|(.., cost)| spent + share.cost() < cost) {
            best = Some((shares.len(), share, spent + share.cost()));
        }
        share.tasks = capacity - capacity % offer.worker.slots;
        if share.tasks == left {
            break;
        } else if share.tasks > 0 {
            (*spare, *queued) = (*spare - link_share, *queued + offer.worker.slots);
            (spent, left) = (spent + share.cost(), left - share.tasks);
            shares.push(share);
        }
    }
    let (before, last, cost) = best?;
    shares.truncate(before);
    shares.push(last);
    Some(Plan { shares, cost })
}

/// Of the plans that cost least, the one that ends soonest.
fn best_plan(offers: &[Offer], tasks: u64, within: Option<f64>) -> Result<Plan<'_>, Error> {
    let by = |deadline| plan(offers, tasks, deadline);
    let latest = |plan: &Plan| plan.finish(|offer| offer.bounds[1]);
    let unhurried = by(f64::INFINITY).ok_or(Error::NoPrices)?;
    let cheapest = match within.filter(|&wanted| wanted < latest(&unhurried)) {
        None => unhurried,
        Some(wanted) => by(wanted).ok_or_else(|| {
            let (_, soonest) = bisect(latest(&unhurried), |deadline| by(deadline).is_some());
            // It is shown to three digits, which must not round it down.
            Error::TooSlow { wanted, soonest: soonest * 1.005 }
        })?,
    };
    let as_cheap = |deadline| by(deadline).filter(|plan| !sooner(cheapest.cost, plan.cost));
    let (_, soonest) = bisect(latest(&cheapest), |deadline| as_cheap(deadline).is_some());
    Ok(as_cheap(soonest).unwrap_or(cheapest))
}

/// `within` is in seconds, and holds at the high end of every node's interval.
pub(crate) fn select(
    fleet: &Fleet,
    job: &Job,
    prices: &Prices,
    within: Option<f64>,
) -> Result<Selection, Error> {
    if fleet.nodes.is_empty() {
        return Err(super::Error::NoNodes.into());
    }
    let workers = workers(fleet, job)?;
    let offer = |(index, node): (usize, &super::Node)| {
        let bounds = node.interval_seconds.map(|end| end / job.tasks_per_run);
        Some(Offer {
            index,
            per_hour: prices.per_hour(node.name.as_str())?,
            worker: workers[index],
            bounds,
        })
    };
    let mut offers: Vec<_> = fleet.nodes.iter().enumerate().filter_map(offer).collect();
    let task_seconds = |offer: &Offer| {
        let Worker { slots, transfer, .. } = offer.worker;
        transfer.max(offer.worker.cycle() / slots.min(job.tasks) as f64)
    };
    let rank = |offer: &Offer| [offer.per_hour * task_seconds(offer), task_seconds(offer)];
    offers.sort_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal));
    let plan = best_plan(&offers, job.tasks, within)?;

    let used = plan.shares.iter().map(|share| {
        let Offer { index, worker, .. } = *share.offer;
        Used {
            node: fleet.nodes[index].name.clone(),
            cluster: fleet.nodes[index].cluster.clone(),
            slots: worker.slots.min(share.tasks),
            task_seconds: worker.compute,
            tasks: share.tasks,
            share: share.tasks as f64 / job.tasks as f64,
            finish_seconds: share.end(worker.compute),
        }
    });
    let used: Vec<_> = used.collect();
    let rate: f64 = used.iter().map(|used| used.slots as f64 / used.task_seconds).sum();
    let (finish, best_possible) =
        (plan.finish(|offer| offer.worker.compute), job.tasks as f64 / rate);
    let mut is_used = vec![false; workers.len()];
    plan.shares.iter().for_each(|share| is_used[share.offer.index] = true);
    let left_out = (0..workers.len()).filter(|&index| !is_used[index]);
    let discarded =
        left_out.map(|index| explain(&fleet.nodes[index], &workers[index], job, prices, within));
    Ok(Selection {
        finish_seconds: finish,
        interval_seconds: [0, 1].map(|end| plan.finish(|offer| offer.bounds[end])),
        best_possible_seconds: best_possible,
        efficiency: 100.0 * (best_possible / finish).min(1.0),
        used,
        discarded: discarded.chain(unmeasured(fleet)).collect(),
    })
}

fn explain(
    node: &super::Node,
    worker: &Worker,
    job: &Job,
    prices: &Prices,
    within: Option<f64>,
) -> Discarded {
    let longest =
        Worker { compute: node.interval_seconds[1] / job.tasks_per_run, ..*worker }.cycle();
    let (cause, reason) = match prices.cost(node.name.as_str(), worker.cycle()) {
        None => (Cause::Unmeasured, "it has no price".into()),
        Some(_) if within.is_some_and(|within| sooner(within, longest)) => (
            Cause::Straggler,
            format!("one task may take {} there, which is too long", seconds(longest)),
        ),
        Some(round) => {
            let each = prices.money(round / worker.slots.min(job.tasks) as f64);
            (Cause::Surplus, format!("the job costs no less with it: a task there costs {each}"))
        }
    };
    Discarded { node: node.name.clone(), cause, reason }
}
