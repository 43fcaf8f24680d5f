//! The plain data that the stages hand to each other.

mod call;
mod code;
mod interval;
mod kernel;
mod machine;
mod manifest;
mod origin;
mod pages;
mod process;
mod repeat;
mod run;
mod target;
mod timing;
mod window;

pub use crate::address::*;
pub use call::*;
pub(crate) use code::*;
pub use interval::*;
pub use machine::*;
pub use manifest::*;
pub use pages::*;
pub use process::*;
pub(crate) use run::*;
pub use timing::*;
pub use window::*;
pub(crate) use {kernel::*, origin::*, repeat::*, target::*};
