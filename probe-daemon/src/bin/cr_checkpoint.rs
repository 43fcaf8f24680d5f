//! BLCR's `cr_checkpoint`.

mod forward;

fn main() -> std::process::ExitCode {
    forward::to_probe()
}
