//! Images: incremental, compressed, streamed and damaged.

use std::fs;
use std::process::Stdio;

use super::sandbox::{Job, Sandbox, assert_counted, eventually};
use crate::support::{fail, json};

fn change(sandbox: &Sandbox, step: u32) {
    let name = format!("step{step}");
    sandbox.write(&name, "");
    eventually("the job changes its pages", || !sandbox.path(&name).exists());
}

fn has_soft_dirty() -> bool {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    maps.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" sd"))
}

fn chain_restores(without: &str, comparison: &str) {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("changes", "");
    let line = format!("./probe checkpoint {} -o image --incremental --json", job.pid());
    let checkpoint = || json(sandbox.command(&line).env("PROBE_FAULT_WITHOUT", without));
    let full = checkpoint()["bytes"].as_u64().unwrap();
    for step in 1..=2 {
        change(&sandbox, step);
        let summary = checkpoint();
        assert_eq!(summary["comparison"], comparison);
        assert!(summary["bytes"].as_u64().unwrap() <= full / 50, "{summary} after {full} bytes");
    }
    let expected = sandbox.finish(job);
    assert_eq!(sandbox.finish(sandbox.restart("image")), expected);
}

#[test]
fn hashes_find_the_changed_pages() {
    chain_restores("soft-dirty", "hashes");
}

#[test]
fn soft_dirty_bits_find_the_changed_pages() {
    if !has_soft_dirty() {
        skip!("this kernel has no soft-dirty bits; `cargo xtask vm` runs one that has");
    }
    chain_restores("", "soft_dirty");
}

#[test]
fn soft_dirty_bits_that_were_cleared_for_another_purpose_are_not_trusted() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("changes", "");
    sandbox.checkpoint(&job, "-o base --incremental");
    change(&sandbox, 1);
    sandbox.checkpoint(&job, "-o abandoned --incremental base");
    assert_eq!(sandbox.checkpoint(&job, "-o second --incremental base")["comparison"], "hashes");
    change(&sandbox, 2);
    fs::write(format!("/proc/{}/clear_refs", job.pid()), "4").unwrap();
    assert_eq!(sandbox.checkpoint(&job, "-o third --incremental second")["comparison"], "hashes");
    let expected = sandbox.finish(job);
    assert_eq!(sandbox.finish(sandbox.restart("third")), expected);
}

#[test]
fn an_incremental_image_never_loses_its_base_unnoticed() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    sandbox.checkpoint(&job, "-o a");
    sandbox.checkpoint(&job, "-o b --incremental a");
    let said = fail(
        &mut sandbox.command(&format!("./probe checkpoint {} -o a --incremental b", job.pid())),
        1,
    );
    assert!(said.contains("would replace it, yet need it"), "{said}");
    sandbox.checkpoint_and_kill(job, "a");
    assert!(fail(&mut sandbox.command("./probe restart b"), 1).contains("has been replaced"));
    fs::remove_file(sandbox.path("a")).unwrap();
    assert!(fail(&mut sandbox.command("./probe restart b"), 1).contains("needs its base"));
}

#[test]
fn an_image_is_compressed_and_passes_through_a_pipe() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    let bytes = |arguments| sandbox.checkpoint(&job, arguments)["bytes"].as_u64().unwrap();
    assert!(bytes("-o packed") < bytes("-o plain --no-compress") * 2 / 3);
    let mut sender = sandbox.command(&format!("./probe checkpoint {} -o - --kill", job.pid()));
    let mut sender = Job(sender.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    let restarted =
        Job(sandbox.restart_command("-").stdin(sender.0.stdout.take().unwrap()).spawn().unwrap());
    assert!(sender.wait().success() && !job.wait().success());
    assert_counted(&sandbox.finish(restarted));
}

#[test]
fn a_damaged_image_is_refused_before_any_file_changes() {
    let sandbox = Sandbox::new();
    let job = sandbox.start_job("counts", "");
    sandbox.checkpoint(&job, "-o image");
    let (output, sound) = (sandbox.finish(job), fs::read(sandbox.path("image")).unwrap());
    let mut flipped = sound.clone();
    flipped[sound.len() - 100] ^= 1;
    for (bytes, complaint) in [
        (&flipped[..], "it is damaged: a checksum fails"),
        (&sound[..sound.len() / 2], "it is damaged: it ends early"),
        (b"", "it is not a checkpoint"),
        (b"PROBECKP\x63\0\0\0", "format version 99"),
    ] {
        sandbox.write("bad", bytes);
        let said = fail(&mut sandbox.command("./probe restart bad"), 1);
        assert!(said.contains(complaint), "{said}");
        assert_eq!(sandbox.read("out"), output);
    }
}
