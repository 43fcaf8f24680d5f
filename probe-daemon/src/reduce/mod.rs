//! Makes a probe smaller: drops the windows that are worth least for their size, and thins floating-point data.

mod costs;
mod options;
mod select;
#[cfg(test)]
mod tests;
mod thin;
mod worth;
mod write;

pub use options::{Args, DEFAULT_QUALITY, Options};
pub use thin::thin;
pub use write::{Error, Recording, Summary, write};
