//! Runs probes on many machines, remembers the results and chooses nodes.
