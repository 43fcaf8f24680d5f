//! Writes a run's basic-block vectors for SimPoint, in intervals of equal work, as the run goes.

mod announcer;
mod cutter;
mod length;
mod output;
mod streams;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use announcer::Announcer;
use cutter::Vector;
pub use length::Length;
use output::TextFile;
pub use output::map_beside;
use streams::{MAX_THREAD_FILES, Streams};

use super::sampling::{Hit, Trigger};
use super::session::Session;
use super::{Error, Target, Tier};
use crate::events::Subscriber;
use crate::sys::perf::Source;

/// Words in the file's opening comments by which `probe phases` knows what kind of vectors follow.
pub const SAMPLED_MARK: &str = "counts are samples";
pub const TIME_MARK: &str = "cut by time";

/// The sampling rate rises for short intervals, to give each this many samples if it can.
const WANTED_SAMPLES: u64 = 40;
const SHORTEST_PERIOD: u64 = 100_003;
/// The eBPF tier blurs the order of the samples within one poll.
const EBPF_POLL_PERIOD: Duration = Duration::from_millis(10);
/// Where samples are not a clock, they share the user time of a stretch at least this long.
const SHARED_SECONDS: f64 = 0.02;
/// The user is told when samples account for less of the user time than this, and for this many seconds less.
const LEAST_COVERAGE: f64 = 0.8;
const NOTICEABLE_SECONDS: f64 = 0.2;

#[derive(Debug, Clone)]
pub struct Request {
    pub vectors: PathBuf,
    /// By default, beside the vectors.
    pub map: Option<PathBuf>,
    pub length: Length,
    pub per_thread: bool,
    /// Stop after this long, though the program goes on.
    pub duration: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct Written {
    pub intervals: usize,
    pub blocks: usize,
    pub map: Option<PathBuf>,
    pub thread_files: usize,
}

/// Watches until the program ends, the duration has passed, or we are asked to stop.
/// A failure or a cancellation leaves no file.
pub fn write(
    target: &Target,
    request: &Request,
    events: &dyn Subscriber,
) -> Result<Written, Error> {
    let (tiers, trigger) = plan(request.length)?;
    let mut session = Session::start(target, &tiers, trigger)?;
    let map_path = request.map.clone().or_else(|| output::map_beside(&request.vectors));
    let mut map = map_path.as_deref().map(TextFile::create).transpose()?;
    let header = header(target, request.length, &session);
    let mut streams = Streams::create(&request.vectors, header, request.per_thread)?;
    let samples = watch(target, request, &mut session, &mut streams, events)?;

    let mut finished = streams.finish()?;
    if finished.intervals == 0 {
        return Err(Error::NoSamples { user_seconds: session.tree.times().user });
    }
    let blocks = session.sampler.named_blocks(false);
    if let Some(file) = &mut map {
        file.write(output::MAP_HEADER)?;
        for (index, block) in blocks.iter().enumerate() {
            file.write(&output::map_line(index, block))?;
        }
    }
    finished.files.extend(map.map(TextFile::finish).transpose()?);
    finished.files.into_iter().try_for_each(|file| file.commit())?;
    for warning in warnings(request.length, &session, samples, finished.thread_files) {
        events.notice(warning);
    }
    Ok(Written {
        intervals: finished.intervals,
        blocks: blocks.len(),
        map: map_path,
        thread_files: finished.thread_files,
    })
}

fn plan(length: Length) -> Result<(Vec<Tier>, Trigger), Error> {
    let mut tiers = Tier::candidates()?;
    let (source, events_per_interval) = match length {
        Length::Time(time) => {
            let source = Source::best();
            (source, if source == Source::TaskClock { time.as_nanos() as u64 } else { u64::MAX })
        }
        Length::Instructions(count) => {
            tiers.retain(|&tier| tier != Tier::Ptrace);
            (Source::counting_instructions().ok_or(Error::NoCounter)?, count)
        }
    };
    let period =
        ((events_per_interval / WANTED_SAMPLES) | 1).clamp(SHORTEST_PERIOD, source.period());
    Ok((tiers, Trigger { source, period }))
}

/// SimPoint passes over lines that do not start with `T`. `probe phases` reads these.
fn header(target: &Target, length: Length, session: &Session) -> String {
    let sampled = match session.sampler.trigger() {
        Some(Trigger { source, period }) => format!("{source}, period {period}"),
        None => "interrupts".into(),
    };
    let cut = match length {
        Length::Time(_) => &format!("{TIME_MARK}, so they give no instruction offsets"),
        Length::Instructions(_) => "cut by instructions",
    };
    format!(
        "# probe profile: {SAMPLED_MARK} ({sampled}; tier {})\n# intervals of {length}, {cut}\n# command: {}\n",
        session.sampler.tier(),
        output::one_field(&target.command().join(" ")),
    )
}

/// Hits whose share of an interval is not known yet.
#[derive(Default)]
struct Backlog {
    hits: Vec<Hit>,
    /// The user time, and the samples, that have gone into intervals.
    user_seconds: f64,
    samples: f64,
}

impl Backlog {
    /// Returns the intervals that end.
    fn pass_on(
        &mut self,
        streams: &mut Streams,
        session: &Session,
        length: Length,
        last: bool,
    ) -> io::Result<Vec<Vector>> {
        let samples: f64 = self.hits.iter().map(|hit| hit.samples).sum();
        let new_seconds = session.tree.times().user - self.user_seconds;
        let work_per_sample = match (length, session.sampler.trigger()) {
            _ if samples == 0.0 => return Ok(Vec::new()),
            (Length::Instructions(_), Some(trigger)) => trigger.period as f64,
            (_, Some(Trigger { source: Source::TaskClock, period })) => period as f64 * 1e-9,
            _ if last || new_seconds >= SHARED_SECONDS => new_seconds / samples,
            _ => return Ok(Vec::new()),
        };
        let unordered = if session.sampler.tier() == Tier::Ebpf { self.hits.len() } else { 1 };
        let mut ended = Vec::new();
        for hits in self.hits.chunks_mut(unordered) {
            ended.extend(streams.add(hits, work_per_sample / length.amount())?);
        }
        self.hits.clear();
        self.user_seconds += new_seconds;
        self.samples += samples;
        Ok(ended)
    }
}

/// Returns the number of samples.
fn watch(
    target: &Target,
    request: &Request,
    session: &mut Session,
    streams: &mut Streams,
    events: &dyn Subscriber,
) -> Result<f64, Error> {
    let tier = session.sampler.tier();
    let pause = if tier == Tier::Ebpf { EBPF_POLL_PERIOD } else { tier.poll_period() };
    let (mut backlog, mut announcer) = (Backlog::default(), Announcer::default());
    loop {
        let ended = target.wait(pause).is_some();
        if events.cancelled() {
            let cause = io::Error::other("it was cancelled");
            return Err(Error::System { what: "finish the profile", cause });
        }
        let elapsed = session.started.elapsed();
        let time_is_up = request.duration.is_some_and(|most| elapsed >= most);
        let last = ended || time_is_up || target.interrupted();
        session.scan(last);
        backlog.hits.extend(session.sampler.poll(&session.tree, true));
        let mut vectors = backlog.pass_on(streams, session, request.length, last)?;
        if last {
            vectors.extend(streams.close()?);
        }
        announcer.announce(&vectors, elapsed.as_secs_f64(), session.tree.times(), events);
        if last {
            return Ok(backlog.samples);
        }
        // A launched program has the terminal to itself.
        if !target.is_launched() {
            let most = request.duration.map(|most| most.as_millis() as u64);
            events.progress("watching", elapsed.as_millis() as u64, most);
        }
    }
}

fn warnings(length: Length, session: &Session, samples: f64, thread_files: usize) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Length::Time(_) = length {
        warnings.push(
            "the intervals are cut by time, so they give a simulator no instruction offsets; with an instruction counter, use --interval 100M".into(),
        );
    }
    if session.sampler.has_gaps() {
        warnings.push("the kernel dropped some samples, so later intervals lie later in the run than their numbers say".into());
    }
    if let Some(Trigger { source: Source::TaskClock, period }) = session.sampler.trigger() {
        let (sampled, user) = (samples * period as f64 * 1e-9, session.tree.times().user);
        if sampled < user * LEAST_COVERAGE && user - sampled > NOTICEABLE_SECONDS {
            warnings.push(format!(
                "the samples cover {:.0} % of the user time; set-uid programs and very brief processes give none",
                100.0 * sampled / user
            ));
        }
    }
    if thread_files == MAX_THREAD_FILES {
        warnings.push(format!(
            "only the first {MAX_THREAD_FILES} busy threads have files of their own"
        ));
    }
    warnings
}
