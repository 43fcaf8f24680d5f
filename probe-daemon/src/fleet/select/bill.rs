//! What a choice of nodes costs, if each is paid for from the job's start to the end of its own last task.

use std::collections::HashMap;

use super::{Fleet, Selection};
use crate::fleet::prices::Prices;

pub(crate) struct Bill {
    pub cost: f64,
    /// With every node at the low end of its interval, and at the high end.
    pub interval: [f64; 2],
}

impl Bill {
    /// `None` if a node that is used has no price.
    pub fn of(selection: &Selection, fleet: &Fleet, prices: &Prices) -> Option<Self> {
        let nodes: HashMap<_, _> = fleet.nodes.iter().map(|node| (&node.name, node)).collect();
        let mut bill = Self { cost: 0.0, interval: [0.0; 2] };
        for used in selection.used.iter().filter(|used| used.tasks > 0) {
            let node = nodes.get(&used.node)?;
            let computing = used.tasks.div_ceil(used.slots) as f64 * used.task_seconds;
            bill.cost += prices.cost(used.node.as_str(), used.finish_seconds)?;
            for (sum, end) in bill.interval.iter_mut().zip(node.interval_seconds) {
                let seconds = used.finish_seconds + computing * (end / node.seconds - 1.0);
                *sum += prices.cost(used.node.as_str(), seconds)?;
            }
        }
        Some(bill)
    }
}
