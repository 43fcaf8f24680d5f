//! Limits how many connections each user holds, and how fast they ask.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::config::Limits;
use super::lock;
use super::refusal::Refusal;

/// A burst may use up this many seconds' tokens at once.
const BURST_SECONDS: f64 = 5.0;

pub struct TokenBucket {
    per_second: f64,
    left: f64,
    counted: Instant,
}

impl TokenBucket {
    pub fn new(per_second: f64) -> Self {
        Self { per_second, left: per_second * BURST_SECONDS, counted: Instant::now() }
    }

    /// Spends one token, or says how long it is until there is one.
    pub fn spend(&mut self, now: Instant) -> Result<(), Duration> {
        let earned = now.saturating_duration_since(self.counted).as_secs_f64() * self.per_second;
        self.left = (self.left + earned).min(self.per_second * BURST_SECONDS);
        self.counted = now;
        if self.left < 1.0 {
            return Err(Duration::from_secs_f64((1.0 - self.left) / self.per_second));
        }
        self.left -= 1.0;
        Ok(())
    }
}

struct Usage {
    requests: TokenBucket,
    /// Every open connection holds a clone.
    connections: Arc<()>,
}

pub struct Throttle {
    requests_per_second: u32,
    connections_per_user: usize,
    users: Mutex<HashMap<u32, Usage>>,
}

/// Counts as one connection until it is dropped.
pub struct ConnectionGuard {
    _count: Arc<()>,
}

impl Throttle {
    pub fn new(limits: &Limits) -> Self {
        Self {
            requests_per_second: limits.requests_per_second.get(),
            connections_per_user: limits.connections_per_user,
            users: Mutex::default(),
        }
    }

    fn with_usage<T>(&self, uid: u32, act: impl FnOnce(&mut Usage) -> T) -> T {
        let requests = TokenBucket::new(self.requests_per_second.into());
        act(lock(&self.users)
            .entry(uid)
            .or_insert_with(|| Usage { requests, connections: Arc::default() }))
    }

    pub fn connect(&self, uid: u32) -> Result<ConnectionGuard, Refusal> {
        let most = self.connections_per_user;
        let count = self.with_usage(uid, |usage| usage.connections.clone());
        if Arc::strong_count(&count) - 1 > most {
            return Err(Refusal::TooMany(format!("you hold {most} connections; close one first")));
        }
        Ok(ConnectionGuard { _count: count })
    }

    pub fn request(&self, uid: u32) -> Result<(), Refusal> {
        let most = self.requests_per_second;
        self.with_usage(uid, |usage| usage.requests.spend(Instant::now()))
            .map_err(|_| Refusal::TooMany(format!("more than {most} requests a second; slow down")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_gives_a_burst_and_then_its_rate() {
        let mut bucket = TokenBucket::new(2.0);
        let later = Instant::now() + Duration::from_secs(3600);
        assert_eq!((0..100).filter(|_| bucket.spend(later).is_ok()).count(), 10);
        assert_eq!(bucket.spend(later), Err(Duration::from_millis(500)));
        assert_eq!(bucket.spend(later + Duration::from_millis(500)), Ok(()));
    }
}
