//! Watching a program: `probe profile`, `probe doctor`, and the observer under `probe record`.

mod accounting;
mod bad_input;
mod doctor;
mod lab;
mod profile;
mod tiers;
mod transparency;
