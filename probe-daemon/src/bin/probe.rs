//! The `probe` command.

fn main() -> std::process::ExitCode {
    probe_daemon::cli::main()
}
