//! BLCR's `cr_restart`.

mod forward;

fn main() -> std::process::ExitCode {
    forward::to_probe()
}
