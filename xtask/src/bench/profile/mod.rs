//! `probe profile` beside valgrind's exp-bbv: what each costs, and whether their vectors give the same phases.

mod agreement;

use anyhow::Result;

use super::table::Figures;
use super::{Bench, overhead, valgrind};
use crate::shell;

const MOST_SLOWDOWN: f64 = 1.02;

pub fn run(bench: &Bench) -> Result<()> {
    let mut figures = Figures::default();
    if shell::find("valgrind").is_some() {
        agreement::measure(bench, &mut figures)?;
    }
    valgrind::run(bench)?;
    overhead::measure(bench, "profile", MOST_SLOWDOWN, &mut figures)?;
    bench.report(figures)
}
