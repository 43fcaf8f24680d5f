//! The daemon, its API and its clients.
