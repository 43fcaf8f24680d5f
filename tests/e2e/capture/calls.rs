//! The log of the calls that follow a snapshot.

use std::time::Duration;

use probe_common::hash::fold;
use probe_daemon::capture::{LogEnd, Options, Snapshot};
use probe_daemon::model::{Address, Call, Effect, Span};

use super::subject::{Subject, patient};

fn log(extra: &str, options: Options) -> Snapshot {
    Subject::ready("calls", &[extra]).snapshot_with(&options)
}

fn endless() -> Options {
    Options { log_for: Duration::from_secs(60), ..patient() }
}

fn written(call: &Call) -> Vec<&[u8]> {
    let writes = call.effects.iter().filter_map(|effect| match effect {
        Effect::Write { bytes, .. } => Some(&bytes[..]),
        Effect::Fresh(_) => None,
    });
    writes.collect()
}

#[test]
fn calls_are_logged_in_order_with_their_effects() {
    let snapshot = log("", Options { max_calls: 20, ..endless() });
    assert_eq!(snapshot.log_end, LogEnd::Full);
    let start = snapshot.calls.iter().position(|call| call.output.is_some()).unwrap();
    let [write, readv, mmap, munmap, failed, next] = snapshot.calls[start..].first_chunk().unwrap();
    let numbers = [write, readv, mmap, munmap, failed, next].map(|call| i64::from(call.number));
    use libc::{SYS_mmap, SYS_munmap, SYS_read, SYS_readv, SYS_write};
    assert_eq!(numbers, [SYS_write, SYS_readv, SYS_mmap, SYS_munmap, SYS_read, SYS_write]);

    let output = write.output.as_ref().unwrap();
    assert_eq!(
        (output.hash, &output.spans[..]),
        (fold(0, b"hello"), &[Span::at(Address(write.args[1]), 5)][..])
    );
    assert_eq!(written(readv), [&b"he"[..], b"llo"]);
    assert_eq!(mmap.effects, [Effect::Fresh(Span::at(Address(mmap.result as u64), 8192))]);
    assert_eq!((failed.result, failed.effects.len()), (-i64::from(libc::EBADF), 0));
}

#[test]
fn a_log_says_why_it_ended() {
    assert_eq!(log("", patient()).log_end, LogEnd::TimeReached);
    assert_eq!(log("", Options { max_bytes: 100, ..endless() }).log_end, LogEnd::Full);
    assert_eq!(log("unknown", endless()).log_end, LogEnd::NotUnderstood("get_mempolicy".into()));
    assert_eq!(log("spin", endless()).log_end, LogEnd::Spinning);
    // A snapshot may also fall inside the handler.
    let ends = [LogEnd::Signal(libc::SIGUSR1), LogEnd::NotUnderstood("rt_sigreturn".into())];
    assert!(ends.contains(&log("signal", endless()).log_end));

    let brief = Options { patience: Duration::from_millis(10), ..patient() };
    assert_eq!(Subject::ready("survivor", &["asleep"]).snapshot_with(&brief).log_end, LogEnd::Idle);
}
