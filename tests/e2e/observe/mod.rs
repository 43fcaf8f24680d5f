//! Watching a program: `probe profile`, `probe doctor`, and the observer under `probe record`.

mod accounting;
mod bad_input;
pub mod doctor;
pub mod lab;
mod profile;
mod tiers;
mod transparency;
