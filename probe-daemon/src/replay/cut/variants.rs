//! Makes a window's variants: the same work, by the functions that glibc chooses on lesser CPUs.
//!
//! A variant shares the window's pages and markers. It adds the few pages of its own functions, the patches that lead
//! to them, and its own end state. It is kept only if a replay shows that it does the same work within its level.

use std::collections::BTreeSet;

use probe_common::hash;
use serde_bytes::ByteBuf;

use super::ifunc::Redirection;
use super::libraries::Owners;
use super::{CutError, features, sites};
use crate::arch::cpu;
use crate::arch::level::Level;
use crate::model::{Address, Marker, Page, PageNumber, Pages, Pass, Patch, Variant, Window};
use crate::replay::memory::{Access, Memory};
use crate::replay::player::Player;
use crate::replay::{ReplayError, Result, timing};

/// How many pages, and what share of the window's, a variant may be ahead or behind at a marker that a call touches.
const SLACK_PAGES: usize = 12;
const SLACK_SHARE: f64 = 0.03;

/// Loading a page on demand takes ten times as long as loading it beforehand. So in a window of more pages than this,
const MANY_PAGES: usize = 1500;
/// progress is judged by the touches of one page of data in so many.
const SAMPLED_ONE_IN: usize = 8;

/// What the variants need of a snapshot, which is gone by the time that they are made.
#[derive(Default)]
pub struct Plans {
    pub redirections: Vec<Redirection>,
    /// Every page that the snapshot's replays loaded.
    pub spare: Pages,
}

/// Runs the snapshot through `markers` with other functions, so that `player` loads the pages that those need.
pub fn load_pages(
    player: &mut Player,
    redirection: &Redirection,
    markers: [&Marker; 2],
    limit: f64,
) -> Result<()> {
    player.rewind()?;
    let process = &player.script().process;
    let pages = player.memory.pages().iter();
    let changed: Vec<_> = pages
        .flat_map(|(&number, page)| {
            patch(number, page, &redirection.apply(process, number, page.clone()))
        })
        .collect();
    changed.iter().try_for_each(|patch| player.memory.write(patch.address, &patch.bytes))?;
    match markers.into_iter().try_for_each(|marker| player.run_to(marker, limit)) {
        Err(error @ (ReplayError::Sandbox(_) | ReplayError::Lost(_))) => Err(error),
        // It fails again when it is made, and says why then.
        _ => Ok(()),
    }
}

/// What turns `old` into `new`.
fn patch(number: PageNumber, old: &Page, new: &Page) -> Vec<Patch> {
    /// Changes this close share a patch.
    const GAP_BYTES: usize = 24;
    if old == new {
        return Vec::new();
    }
    let changed: Vec<_> = (0..old.len()).filter(|&offset| old[offset] != new[offset]).collect();
    let of_run = |run: &[usize]| Patch {
        address: number.address() + run[0] as u64,
        bytes: ByteBuf::from(&new[run[0]..=run[run.len() - 1]]),
    };
    changed.chunk_by(|a, b| b - a <= GAP_BYTES).map(of_run).collect()
}

/// How far a replay has come at a marker.
#[derive(Debug, Clone, Copy)]
struct Progress {
    /// `None` inside a function that glibc chose.
    ip: Option<Address>,
    traps: u32,
    /// About how many it has touched, without glibc's code and constants.
    pages: usize,
}

struct Trace {
    progress: [Progress; 2],
    code: BTreeSet<PageNumber>,
    pages: Pages,
}

pub struct Maker<'a> {
    pub plans: &'a Plans,
    pub owners: &'a Owners,
    /// What the window's own instructions need.
    pub needs: &'a [(Address, u64)],
}

impl Maker<'_> {
    /// Adds the variants' pages to `window`, whose digest is then out of date.
    pub fn make(&self, window: &mut Window) -> Result<Vec<Variant>> {
        let needs = |of_glibc: bool| {
            let sites =
                self.needs.iter().filter(|(at, _)| self.owners.ifuncs.contains(*at) == of_glibc);
            sites.fold(0, |all, (_, needs)| all | needs)
        };
        // A CPU of any level may have features that belong to none.
        let of_levels = needs(false) & !Level::V4.lacks(u64::MAX);
        let useful = |plan: &&Redirection| {
            plan.level.lacks(needs(true)) != 0 && plan.level.lacks(of_levels) == 0
        };
        let (mut traces, mut own) = (Vec::new(), None);
        for redirection in self.plans.redirections.iter().filter(useful) {
            traces.extend(
                kept(redirection.level, self.check(window, redirection, &mut own))?
                    .map(|trace| (redirection, trace)),
            );
        }
        for number in traces.iter().flat_map(|(_, trace)| trace.pages.keys()) {
            let spare = self.plans.spare.get(number).filter(|_| !window.pages.contains_key(number));
            window.pages.extend(spare.map(|page| (*number, page.clone())));
        }
        let mut variants: Vec<Variant> = Vec::new();
        for (Redirection { level, .. }, trace) in traces {
            let fits = |variant: &Variant| variant.cpu_features.iter().all(|name| level.has(name));
            if !variants.iter().any(fits) {
                variants.extend(kept(*level, self.finish(window, *level, trace, needs(false)))?);
            }
        }
        Ok(variants)
    }

    /// Replays the window, or with a `redirection` its variant, with pages loaded as they are touched.
    fn trace(&self, window: &Window, redirection: Option<&Redirection>) -> Result<Trace> {
        let (process, course) = (&window.script.process, &window.script.course);
        let serve = |number: PageNumber, _| {
            // The environment is in a probe only if the window itself needs it.
            let is_public = number.span().intersection(process.environment).is_none();
            let spare = self.plans.spare.get(&number).filter(|_| is_public);
            let page = window.pages.get(&number).or(spare)?.clone();
            Some(redirection.iter().fold(page, |page, r| r.apply(process, number, page)))
        };
        let mut player = Player::new(Memory::on_demand(&serve)?, &window.script)?;
        let ifuncs = &self.owners.ifuncs;
        let weight = |page: &PageNumber| {
            let is_data = process.region_at(page.address()).is_some_and(|it| !it.executable);
            if ifuncs.is_of_library(process, *page) {
                None
            } else if is_data && window.pages.len() > MANY_PAGES && window.pages.contains_key(page)
            {
                let is_sampled = hash::mix(0, page.0) < u64::MAX / SAMPLED_ONE_IN as u64;
                Some(if is_sampled { SAMPLED_ONE_IN } else { 0 })
            } else {
                Some(1)
            }
        };
        for page in window.pages.keys().filter(|page| weight(page) == Some(0)) {
            player.memory.load_all(page.span())?;
        }
        let mut reach = |marker: &Marker| {
            if let Marker::Pass(pass) = marker {
                // A counter goes only into code that is loaded.
                player.memory.read_code_byte(pass.site)?;
            }
            player.run_to(marker, timing::time_limit(course))?;
            let pages = player.memory.order().iter().filter_map(|(page, _)| weight(page)).sum();
            Ok(Progress {
                ip: Some(player.instruction_pointer()).filter(|&ip| !ifuncs.contains(ip)),
                traps: player.traps(),
                pages,
            })
        };
        let progress = [reach(&course.start)?, reach(&course.end)?];
        let touched = || player.memory.order().iter().map(|&(page, _)| page);
        let is_code = |page: &PageNumber| {
            process.region_at(page.address()).is_some_and(|region| region.executable)
        };
        let pages =
            touched().filter_map(|page| Some((page, serve(page, Access::Probe)?))).collect();
        Ok(Trace { progress, code: touched().filter(is_code).collect(), pages })
    }

    /// A call or a pass is the same point whichever functions run, but they may touch a page sooner or later.
    /// The window's `own` progress is found when it is first needed.
    fn check(
        &self,
        window: &Window,
        redirection: &Redirection,
        own: &mut Option<[Progress; 2]>,
    ) -> Result<Trace, Rejection> {
        let (trace, course) = (self.trace(window, Some(redirection))?, &window.script.course);
        if [&course.start, &course.end].iter().any(|marker| matches!(marker, Marker::Touch(_))) {
            let own = match *own {
                Some(known) => known,
                None => *own.insert(self.trace(window, None)?.progress),
            };
            let slack =
                SLACK_PAGES + (SLACK_SHARE * own[1].pages.abs_diff(own[0].pages) as f64) as usize;
            let agree = |(own, other): (&Progress, &Progress)| {
                own.traps == other.traps
                    && own.ip.is_none_or(|_| own.ip == other.ip)
                    && own.pages.abs_diff(other.pages) <= slack
            };
            if !own.iter().zip(&trace.progress).all(agree) {
                return Err(Rejection::Unfit(format!(
                    "its markers move: {own:?}, {:?}",
                    trace.progress
                )));
            }
        }
        Ok(trace)
    }

    /// `others` are the needs of code that is not glibc's choice, which no variant changes.
    fn finish(
        &self,
        window: &Window,
        level: Level,
        trace: Trace,
        others: u64,
    ) -> Result<Variant, Rejection> {
        let mut variant = window.clone();
        variant.pages.extend(trace.pages);
        let found = features::find(&mut variant, &trace.code, self.owners)?;
        let needs = found.iter().fold(others, |all, (_, needs)| all | needs);
        if level.lacks(needs & !others) != 0 {
            return Err(Rejection::Unfit(format!("it still needs {:?}", cpu::names(needs))));
        }
        let course = &window.script.course;
        if let Marker::Pass(pass @ Pass { registers: Some(_), .. }) = &course.end {
            let mut player = Player::new(Memory::of_window(&variant)?, &variant.script)?;
            let own = sites::with_telling_registers(
                &mut player,
                &course.start,
                Pass { registers: None, ..pass.clone() },
            )?;
            if own.count != pass.count || own.registers.is_none() {
                return Err(Rejection::Unfit("its registers do not tell its end".into()));
            }
            drop(player);
            variant.script.course.end = Marker::Pass(own);
        }
        let outcome = timing::replay(&variant)?;
        let pairs = window.pages.iter().zip(variant.pages.values());
        Ok(Variant {
            level,
            cpu_features: cpu::names(needs),
            patches: pairs.flat_map(|((&number, old), new)| patch(number, old, new)).collect(),
            end: variant.script.course.end,
            digest: outcome.digest(),
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum Rejection {
    #[error(transparent)]
    Cut(#[from] CutError),
    #[error("{0}")]
    Unfit(String),
}

impl From<ReplayError> for Rejection {
    fn from(error: ReplayError) -> Self {
        Self::Cut(error.into())
    }
}

/// A window is worth having without a variant.
fn kept<T>(level: Level, outcome: Result<T, Rejection>) -> Result<Option<T>> {
    match outcome {
        Err(Rejection::Cut(CutError::Sandbox(error))) => Err(error),
        outcome => Ok(outcome.inspect_err(|why| tracing::debug!(%level, %why, "no variant")).ok()),
    }
}
