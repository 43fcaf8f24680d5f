//! The network path from the master to a cluster.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// Shared by all of the cluster's nodes.
    pub bytes_per_second: f64,
    pub round_trip_seconds: f64,
}
