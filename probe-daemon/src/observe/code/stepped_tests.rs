//! Branch decoding, against the truth: a real program, single-stepped.

use std::collections::HashMap;
use std::process::{Child, Command, Stdio};

use iced_x86::{Decoder, DecoderOptions};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use probe_common::sample::MAX_BRANCHES;

use super::CodeMap;
use crate::model::BlockId;
use crate::sys::perf::sample_records;

const STEPS: usize = 15_000;

struct Stepped {
    child: Child,
    pid: Pid,
    addresses: Vec<u64>,
    /// The steps that were taken branches.
    branches: Vec<usize>,
}

impl Stepped {
    fn shell_loop() -> Self {
        let script = "echo; i=0; while :; do i=$((i * 3 % 1000 + 1)); done";
        let mut child =
            Command::new("sh").args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        let mut stepped = Self { child, pid, addresses: Vec::new(), branches: Vec::new() };
        ptrace::attach(pid).unwrap();
        for _ in 0..STEPS {
            waitpid(pid, None).unwrap();
            stepped.addresses.push(ptrace::getregs(pid).unwrap().rip);
            ptrace::step(pid, None).unwrap();
        }
        waitpid(pid, None).unwrap();
        // A repeated string instruction takes many steps, but retires once.
        stepped.addresses.dedup();
        let is_taken =
            |&step: &usize| stepped.after(stepped.addresses[step]) != stepped.addresses[step + 1];
        stepped.branches = (0..stepped.addresses.len() - 1).filter(is_taken).collect();
        // While we trace it, it would be taken for a snapshot.
        ptrace::detach(pid, Signal::SIGSTOP).unwrap();
        stepped
    }

    fn after(&self, address: u64) -> u64 {
        let words = [0, 8]
            .map(|offset| ptrace::read(self.pid, (address + offset) as _).unwrap().to_le_bytes());
        Decoder::with_ip(64, words.as_flattened(), address, DecoderOptions::NONE).decode().next_ip()
    }

    /// What the CPU's stack would hold just before `step`: newest first.
    fn stack(&self, step: usize) -> Vec<(u64, u64)> {
        let earlier = &self.branches[..self.branches.partition_point(|&branch| branch < step)];
        let branch = |&step: &usize| (self.addresses[step], self.addresses[step + 1]);
        earlier.iter().rev().take(MAX_BRANCHES).map(branch).collect()
    }

    /// The blocks' shares of the given samples, each a step and a stack.
    fn shares(
        &self,
        code: &mut CodeMap,
        samples: impl Iterator<Item = (usize, Vec<(u64, u64)>)>,
    ) -> HashMap<BlockId, f64> {
        let records = samples
            .flat_map(|(step, stack)| sample_records(self.pid, self.addresses[step], &stack));
        let (hits, mut shares) = (code.resolve(records), HashMap::new());
        let total: f64 = hits.iter().map(|hit| hit.samples).sum();
        for hit in hits {
            *shares.entry(hit.block).or_default() += hit.samples / total;
        }
        shares
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

fn overlap(a: &HashMap<BlockId, f64>, b: &HashMap<BlockId, f64>) -> f64 {
    a.iter().map(|(block, share)| share.min(b.get(block).copied().unwrap_or(0.0))).sum()
}

#[test]
fn branch_stacks_give_the_blocks_that_really_ran() {
    let (run, code) = (Stepped::shell_loop(), &mut CodeMap::new(true));
    let alone = |step| (step, Vec::new());

    // One stack names exactly the blocks between its oldest and its newest branch.
    for branches in run.branches.chunks_exact(MAX_BRANCHES).step_by(5) {
        let (oldest, newest) = (branches[0], branches[MAX_BRANCHES - 1]);
        let truth = run.shares(code, (oldest + 1..=newest).map(alone));
        let decoded = run.shares(code, [(newest + 1, run.stack(newest + 1))].into_iter());
        assert!(
            truth.len() > 1
                && truth.len() == decoded.len()
                && truth.keys().all(|block| decoded.contains_key(block))
        );
    }

    // A few stacks rebuild the whole vector, and far better than their addresses alone.
    let truth = run.shares(code, (0..run.addresses.len()).map(alone));
    let mut random = fastrand::Rng::with_seed(3);
    let steps: Vec<_> = (0..250).map(|_| random.usize(..run.addresses.len())).collect();
    let by_stacks =
        overlap(&truth, &run.shares(code, steps.iter().map(|&step| (step, run.stack(step)))));
    let by_addresses = overlap(&truth, &run.shares(code, steps.into_iter().map(alone)));
    assert!(
        by_stacks > 0.8 && by_stacks > by_addresses + 0.15,
        "{by_stacks} against {by_addresses}"
    );
}

#[test]
fn a_stack_without_a_plausible_run_counts_as_its_address() {
    use crate::sys::perf::What;
    let kernel = 0xffff_ffff_8100_0000;
    for stack in [
        &[][..],
        &[(0x5000, 0x6000)],
        &[(0x5000, 0), (0x1000, 0x9000)],
        &[(kernel + 8, 0), (0, kernel)],
    ] {
        let records = sample_records(Pid::from_raw(1), 0x7000, stack);
        assert!(
            matches!(&records[..], [record] if matches!(record.what, What::Ran { first, .. } if first.0 == 0x7000))
        );
    }
}
