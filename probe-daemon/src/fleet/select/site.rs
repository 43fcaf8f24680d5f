//! The TOML file that says which nodes make a cluster, and what link leads to it.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::Path;

use serde::Deserialize;

use super::{Error, Fleet};
use crate::fleet::link::Link;
use crate::fleet::{hosts, text};

const PREFIXES: [(&str, f64); 9] = [
    ("", 1.0),
    ("k", 1e3),
    ("m", 1e6),
    ("g", 1e9),
    ("t", 1e12),
    ("ki", 1024.0),
    ("mi", 1_048_576.0),
    ("gi", 1_073_741_824.0),
    ("ti", 1_099_511_627_776.0),
];
/// Units, and the bytes in each. Case tells `B` from `b`.
const UNITS: [(&str, f64); 4] = [("bits", 0.125), ("bit", 0.125), ("b", 0.125), ("B", 1.0)];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Site {
    cluster: Vec<Cluster>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    name: String,
    /// Without it, the nodes that the predictions already put in a cluster of this name.
    nodes: Option<Nodes>,
    bandwidth: String,
    latency: Option<String>,
    slots: Option<NonZeroU32>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a host list such as \"node[01-16]\", or an array of them")]
enum Nodes {
    One(String),
    Many(Vec<String>),
}

/// Puts the fleet's nodes in the file's clusters. Returns the names of clusters that hold none of them.
pub fn apply(path: &Path, fleet: &mut Fleet) -> Result<Vec<String>, Error> {
    text::read(path)
        .map_err(|error| error.to_string())
        .and_then(|text| apply_text(&text, fleet))
        .map_err(|cause| Error::File { path: path.into(), cause })
}

fn apply_text(text: &str, fleet: &mut Fleet) -> Result<Vec<String>, String> {
    let site: Site = toml::from_str(text).map_err(|error| error.to_string())?;
    let mut by_name = HashMap::new();
    let mut by_host = HashMap::new();
    for cluster in &site.cluster {
        let about = |cause| format!("cluster {:?}: {cause}", cluster.name);
        if by_name.insert(&cluster.name, cluster).is_some() {
            return Err(about("it is described twice".into()));
        }
        fleet.links.insert(cluster.name.clone(), cluster.link().map_err(about)?);
        for host in cluster.hosts().map_err(|error| about(error.to_string()))? {
            let other = by_host.insert(host.host().to_owned(), cluster);
            if let Some(other) = other.filter(|other| other.name != cluster.name) {
                return Err(about(format!("{host} is also in {:?}", other.name)));
            }
        }
    }
    let mut idle = by_name.clone();
    for node in &mut fleet.nodes {
        if let Some(cluster) = by_host.get(node.name.host()).or(by_name.get(&node.cluster)) {
            node.cluster.clone_from(&cluster.name);
            node.slots = cluster.slots.map(NonZeroU32::get).or(node.slots);
            idle.remove(&cluster.name);
        }
    }
    let names = site.cluster.iter().map(|cluster| &cluster.name);
    Ok(names.filter(|name| idle.contains_key(name)).cloned().collect())
}

impl Cluster {
    fn hosts(&self) -> Result<Vec<hosts::NodeName>, hosts::Error> {
        match &self.nodes {
            None => Ok(Vec::new()),
            Some(Nodes::One(list)) => hosts::expand(list),
            Some(Nodes::Many(lists)) => hosts::expand(&lists.join(",")),
        }
    }

    fn link(&self) -> Result<Link, String> {
        let bytes_per_second = bandwidth(&self.bandwidth).ok_or_else(|| {
            format!("{:?} is not a bandwidth such as \"100 Mbit/s\" or \"12 MB/s\"", self.bandwidth)
        })?;
        let latency = self.latency.as_deref().unwrap_or("0s");
        let round_trip = humantime::parse_duration(&latency.replace(' ', ""))
            .map_err(|_| format!("{latency:?} is not a latency such as \"20 ms\""))?;
        Ok(Link { bytes_per_second, round_trip_seconds: round_trip.as_secs_f64() })
    }
}

/// In bytes per second.
fn bandwidth(text: &str) -> Option<f64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let unit = unit.strip_suffix("/s").or(unit.strip_suffix("ps")).unwrap_or(unit);
    let (prefix, bytes) =
        UNITS.iter().find_map(|&(name, bytes)| Some((unit.strip_suffix(name)?, bytes)))?;
    let (_, scale) = PREFIXES.iter().find(|(name, _)| name.eq_ignore_ascii_case(prefix))?;
    Some(number.trim().parse::<f64>().ok()? * scale * bytes)
        .filter(|rate| rate.is_normal() && *rate > 0.0)
}

#[cfg(test)]
mod tests {
    use super::super::tests::fleet;
    use super::*;

    #[test]
    fn bandwidths_tell_bits_from_bytes() {
        for (text, rate) in
            [("1 Mbit/s", 125e3), ("10Gbps", 1.25e9), ("1.5 MB/s", 1.5e6), ("2 KiB/s", 2048.0)]
        {
            assert_eq!(bandwidth(text), Some(rate), "{text}");
        }
        for text in ["100", "100M", "0 MB/s", "-1 MB/s", "1,5 MB/s", "fast"] {
            assert_eq!(bandwidth(text), None, "{text}");
        }
    }

    #[test]
    fn clusters_take_their_nodes() {
        let mut fleet = fleet(&[1.0, 1.0, 1.0]);
        let text = "[[cluster]]\nname='far'\nnodes='n[1-2]'\nbandwidth='8 kbit/s'\nlatency='0.5 ms'\nslots=4\n\
                    [[cluster]]\nname='typo'\nnodes=['m1']\nbandwidth='1 MB/s'";
        assert_eq!(apply_text(text, &mut fleet).unwrap(), ["typo"]);
        let placed: Vec<_> = fleet.nodes.iter().map(|n| (n.cluster.as_str(), n.slots)).collect();
        assert_eq!(placed, [("near", None), ("far", Some(4)), ("far", Some(4))]);
        assert_eq!(fleet.links["far"], Link { bytes_per_second: 1e3, round_trip_seconds: 5e-4 });
    }

    #[test]
    fn a_misspelt_key_or_a_node_in_two_clusters_is_refused() {
        let cluster =
            |name| format!("[[cluster]]\nname='{name}'\nnodes='n0'\nbandwidth='1 MB/s'\n");
        let error = |text: String| apply_text(&text, &mut fleet(&[1.0])).unwrap_err();
        assert!(error(cluster("a") + "latancy='1ms'").contains("latancy"));
        assert!(error(cluster("a") + &cluster("b")).contains("n0 is also in \"a\""));
    }
}
