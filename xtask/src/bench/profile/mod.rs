//! `probe profile` beside valgrind's exp-bbv: what each costs, and whether their vectors give the same phases.

mod agreement;
mod noise;

use anyhow::Result;

use super::table::Figures;
use super::{Bench, valgrind};
use crate::shell;

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    if shell::find("valgrind").is_some() {
        agreement::measure(bench, &mut figures)?;
    }
    valgrind::run(bench)?;
    noise::measure(bench, &mut figures)?;
    bench.report(figures)
}
