//! BLCR's `cr_run`.

mod forward;

fn main() -> std::process::ExitCode {
    forward::to_probe()
}
