//! Arguments that several commands share.

mod fleet;
mod label;
mod scenario;
mod target;
mod values;

pub use fleet::{HistoryFile, PricesFile};
pub use label::LabelArg;
pub use scenario::ScenarioArgs;
pub use target::TargetArgs;
pub use values::{duration, parse_amount, parse_done, parse_time, percentage, positive_duration};
