//! Runs a short command of ssh's or a scheduler's, and reads what it prints.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::protocol::Explanation;

/// Slurm takes filters from variables that start so. They would hide a survey's jobs, or keep them from being removed.
const JOB_FILTERS: [&str; 2] = ["SQUEUE_", "SCANCEL_"];

/// `words` as a command with pipes for its streams, in a process group of its own. Ctrl-C then cannot end a submission
/// before it has told its job's id, and `ssh` can be ended together with the one that it starts for a jump host.
pub fn piped(words: &[impl AsRef<OsStr>]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).process_group(0);
    for (name, _) in std::env::vars_os() {
        if JOB_FILTERS.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The standard output of `command`, given `input`; or why it failed.
pub async fn output(
    command: &[impl AsRef<OsStr>],
    input: &str,
    limit: Duration,
) -> Result<String, String> {
    let program = command[0].as_ref().display();
    let run = async {
        let mut child = piped(command).kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command that refuses its arguments does not read, and says why.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    match tokio::time::timeout(limit, run).await {
        Ok(Ok(output)) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(Ok(output)) => {
            let mut explanation = Explanation::default();
            String::from_utf8_lossy(&output.stderr).lines().for_each(|line| explanation.add(line));
            Err(explanation.or(&format!("{program} ended with {}", output.status)))
        }
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Err(format!("{program} is not installed here, or not on the PATH"))
        }
        Ok(Err(error)) => Err(format!("cannot run {program}: {error}")),
        Err(_) => {
            Err(format!("{program} gave no answer for {}", humantime::format_duration(limit)))
        }
    }
}
