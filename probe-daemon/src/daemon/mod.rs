//! The always-on service: an HTTP API on a Unix socket, jobs, events and watch rules.
