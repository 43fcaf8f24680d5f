//! What BLCR's three commands do: hand over to the `probe` beside them, so that its code is shipped once.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

pub fn to_probe() -> ExitCode {
    let name = env!("CARGO_BIN_NAME");
    let beside = std::env::current_exe().map(|own| own.with_file_name("probe"));
    let probe = beside.ok().filter(|path| path.exists()).unwrap_or("probe".into());
    let error =
        Command::new(probe).args(["blcr", name, "--"]).args(std::env::args_os().skip(1)).exec();
    let advice = "which must be in the same folder or on the PATH";
    // There is nowhere left to report a failure to.
    let _ = writeln!(std::io::stderr(), "{name}: cannot run probe, {advice}: {error}");
    ExitCode::from(255)
}
