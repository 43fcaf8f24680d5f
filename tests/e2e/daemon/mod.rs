//! The daemon, its API and its clients.

mod api;
mod commands;
mod events;
mod faults;
mod openapi;
mod recovery;
pub mod rig;
mod rights;
mod rules;
