//! Probe on hosts unlike this one: an old kernel, containers, and hundreds of cores.

mod containers;
mod many_cores;
mod old_kernel;

use std::io::Write;
use std::process::Command;

use crate::support::{PROBE, installed, program, succeed, text};

/// Runs other tests of this suite under the filter of `tests/programs/hosts/as_on.c`.
#[track_caller]
fn pass_as_on(host: &str, tests: &[&str]) {
    let mut suite = Command::new(program("hosts/as_on"));
    suite.arg(host).arg(std::env::current_exe().unwrap()).arg("--exact").args(tests);
    suite.env("PROBE_TEST_PREFIX", format!("{}-", std::thread::current().name().unwrap()));
    // A test that cannot run there must fail this one, and not be left to root without the filter.
    let output = suite.env_remove("PROBE_TEST_ROOT_LIST").output().unwrap();
    let (report, said) = (text(&output.stdout), text(&output.stderr));
    for (_, skipped) in said.lines().filter_map(|line| line.split_once("SKIPPED ")) {
        let line = format!("SKIPPED as on {host}, {skipped}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    assert!(report.contains(&format!("ok. {} passed", tests.len())), "{report}{said}");
}

/// The C library answers these through the host's NSS modules, which can crash a static binary.
#[test]
fn probe_asks_the_c_library_for_no_user_group_or_host() {
    require!(installed("nm"), "nm");
    let listing = text(&succeed(Command::new("nm").args(["--undefined-only", PROBE])).stdout);
    assert!(listing.contains(" U malloc"), "{listing}");
    let lookups = ["getpw", "getgrnam", "getgrgid", "getgrouplist", "initgroups", "getaddrinfo"];
    let used =
        Vec::from_iter(lookups.iter().filter(|name| listing.contains(&format!(" U {name}"))));
    assert!(used.is_empty(), "{used:?}");
}
