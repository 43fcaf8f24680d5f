//! Sends a file in pieces, from where the node's copy ends, and measures the link on the way.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::payload::Blob;
use super::protocol::Fault;
use super::session::Session;
use crate::fleet::link::Link;

const SMALLEST_PIECE: usize = 16 << 10;
const LARGEST_PIECE: usize = 16 << 20;
/// A piece is at most this many times the last, since a link's first burst overstates its rate.
const GROWTH: f64 = 4.0;
/// Each piece waits for its receipt, so it lasts this long, or this many round trips if they take longer.
const PIECE_TIME: Duration = Duration::from_secs(1);
const PIECE_ROUND_TRIPS: u32 = 8;
const PINGS: usize = 2;
/// Fewer bytes than this, in less time than that, say too little about a link.
const ESTIMATE_BYTES: u64 = 4 << 20;
const ESTIMATE_TIME: Duration = Duration::from_secs(1);
/// A link is measured for this long, or with this many bytes.
const MEASURING_TIME: Duration = Duration::from_secs(2);
const MEASURING_BYTES: usize = 32 << 20;

/// What has crossed to one host.
#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    /// Bytes of files that arrived in this survey.
    pub delivered: u64,
    timed_bytes: u64,
    time: Duration,
    round_trip: Duration,
}

impl Traffic {
    /// The link that it shows, and how many bytes say so.
    pub fn link(&self) -> Option<(Link, u64)> {
        let link = Link {
            bytes_per_second: self.timed_bytes as f64 / self.time.as_secs_f64(),
            round_trip_seconds: self.round_trip.as_secs_f64(),
        };
        let is_enough = self.timed_bytes >= ESTIMATE_BYTES || self.time >= ESTIMATE_TIME;
        (is_enough && link.bytes_per_second.is_normal()).then_some((link, self.timed_bytes))
    }
}

/// How many bytes of `blob` the node has.
pub async fn stored(session: &mut Session, blob: &Blob) -> Result<usize, Fault> {
    let answer = session.ask(&format!("size {}", blob.name)).await?;
    let size: usize =
        answer.parse().map_err(|_| Fault::Failed(format!("{answer:?} is no file size")))?;
    Ok(size.min(blob.bytes.len()))
}

/// Completes the node's copy of `blob`, or as much as can arrive by `cutoff`. Returns how many bytes it then has.
pub async fn upload(
    session: &mut Session,
    blob: &Blob,
    cutoff: Option<Instant>,
    traffic: &Cell<Traffic>,
) -> Result<usize, Fault> {
    let mut offset = stored(session, blob).await?;
    if offset == blob.bytes.len() {
        return Ok(offset);
    }
    let mut pacer = Pacer::start(session, cutoff, traffic).await?;
    while let Some(length) = pacer.next(blob.bytes.len() - offset) {
        let request = format!("receive {} {offset} {length}", blob.name);
        pacer.send(session, &request, &blob.bytes[offset..offset + length]).await?;
        traffic.update(|sum| Traffic { delivered: sum.delivered + length as u64, ..sum });
        session.made_progress = true;
        offset += length;
    }
    Ok(offset)
}

/// Measures the link with bytes that ssh cannot compress.
pub async fn measure(session: &mut Session, traffic: &Cell<Traffic>) -> Result<(), Fault> {
    let mut pacer = Pacer::start(session, None, traffic).await?;
    let mut left = MEASURING_BYTES;
    while let Some(length) = pacer.next(left).filter(|_| traffic.get().time < MEASURING_TIME) {
        let mut filler = vec![0; length];
        fastrand::fill(&mut filler);
        pacer.send(session, &format!("discard {length}"), &filler).await?;
        left -= length;
    }
    Ok(())
}

/// Sizes each piece by the rate of the last.
struct Pacer<'a> {
    cutoff: Option<Instant>,
    traffic: &'a Cell<Traffic>,
    round_trip: Duration,
    last: Option<(usize, Duration)>,
}

impl<'a> Pacer<'a> {
    async fn start(
        session: &mut Session,
        cutoff: Option<Instant>,
        traffic: &'a Cell<Traffic>,
    ) -> Result<Self, Fault> {
        let mut round_trip = Duration::MAX;
        for _ in 0..PINGS {
            let start = Instant::now();
            session.ask("ping").await?;
            round_trip = round_trip.min(start.elapsed());
        }
        Ok(Self { cutoff, traffic, round_trip, last: None })
    }

    /// The length of the next piece, unless no bytes or no time is left.
    fn next(&self, left: usize) -> Option<usize> {
        let time_left = match self.cutoff {
            Some(cutoff) => cutoff.checked_duration_since(Instant::now())?,
            None => Duration::MAX,
        };
        let time = PIECE_TIME.max(self.round_trip * PIECE_ROUND_TRIPS).min(time_left);
        let length = self
            .last
            .map_or(0.0, |(length, took)| length as f64 * time.div_duration_f64(took).min(GROWTH));
        (left > 0).then(|| (length as usize).clamp(SMALLEST_PIECE, LARGEST_PIECE).min(left))
    }

    async fn send(
        &mut self,
        session: &mut Session,
        request: &str,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        let start = Instant::now();
        session.send(request, bytes).await?;
        let took = start.elapsed();
        self.last = Some((bytes.len(), took));
        self.traffic.update(|sum| Traffic {
            timed_bytes: sum.timed_bytes + bytes.len() as u64,
            time: sum.time + took.saturating_sub(self.round_trip),
            round_trip: self.round_trip,
            ..sum
        });
        Ok(())
    }
}
