//! The settings by which distributions deny what Probe needs, and the remedy for each.

use std::fs;
use std::path::Path;

use nix::unistd::Pid;

use super::task_status::TaskStatus;

const APPARMOR: &str = "kernel.apparmor_restrict_unprivileged_userns";
/// Sysctls that deny user namespaces when they are 0, each with a value that allows them.
const NAMESPACE_SWITCHES: [(&str, u32); 2] =
    [("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)];

/// The files of a machine, which tests make up.
#[derive(Clone, Copy)]
pub(crate) struct Policy<'a> {
    root: &'a Path,
}

impl Policy<'_> {
    pub fn here() -> Self {
        Self { root: Path::new("/") }
    }

    fn read(self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.root.join(path)).ok()?).into_owned())
    }

    fn sysctl(self, name: &str) -> Option<i64> {
        self.read(&format!("proc/sys/{}", name.replace('.', "/")))?.trim().parse().ok()
    }

    /// The distribution's name for itself, such as `Rocky Linux 8.10 (Green Obsidian)`.
    pub fn distribution(self) -> Option<String> {
        let text = self.read("etc/os-release").or_else(|| self.read("usr/lib/os-release"))?;
        let value = |key: &str| {
            let mut lines = text.trim_start_matches('\u{feff}').lines();
            let quoted = lines.find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))?;
            Some(shlex::split(quoted)?.join(" ")).filter(|name| !name.is_empty())
        };
        value("PRETTY_NAME").or_else(|| value("NAME"))
    }

    /// For when a user namespace has been denied, or has given no rights.
    pub fn namespace_remedy(self) -> String {
        let is_off = |(name, _): &(&str, u32)| self.sysctl(name) == Some(0);
        let mut remedies: Vec<_> = (NAMESPACE_SWITCHES.into_iter().filter(is_off))
            .map(|(name, value)| format!("run `sysctl {name}={value}`"))
            .collect();
        if self.sysctl(APPARMOR) == Some(1) {
            remedies.push(
                "AppArmor restricts them; run `probe doctor --apparmor-profile | sudo tee /etc/apparmor.d/probe` \
                 and `sudo apparmor_parser --replace /etc/apparmor.d/probe`"
                    .into(),
            );
        }
        match remedies.is_empty() {
            false => remedies.join("; also, "),
            true if has_seccomp_filter() => {
                "a seccomp filter forbids them; give a Docker container `--security-opt seccomp=unconfined`".into()
            }
            true => "a chroot, or a security module such as AppArmor or SELinux, forbids them".into(),
        }
    }

    /// Whether SELinux forbids all tracing, as RHEL and Fedora can be set to.
    pub fn selinux_denies_ptrace(self) -> bool {
        // The file holds the value in force, and then the one that is pending.
        self.read("sys/fs/selinux/booleans/deny_ptrace").is_some_and(|it| it.starts_with('1'))
    }
}

fn has_seccomp_filter() -> bool {
    TaskStatus::of(Pid::this()).is_some_and(|status| status.number("Seccomp") != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask<T>(files: &[(&str, &str)], question: impl Fn(Policy) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        question(Policy { root: root.path() })
    }

    #[test]
    fn each_distribution_gets_the_remedy_for_its_own_setting() {
        const CLONE: &str = "proc/sys/kernel/unprivileged_userns_clone";
        const MOST: &str = "proc/sys/user/max_user_namespaces";
        const RESTRICT: &str = "proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        let remedy = |files: &[_]| ask(files, |policy| policy.namespace_remedy());
        assert_eq!(remedy(&[(MOST, "0\n")]), "run `sysctl user.max_user_namespaces=15000`");
        assert_eq!(
            remedy(&[(MOST, "63000\n"), (CLONE, "0\n")]),
            "run `sysctl kernel.unprivileged_userns_clone=1`"
        );
        let ubuntu = remedy(&[(MOST, "63000\n"), (CLONE, "1\n"), (RESTRICT, "1\n")]);
        assert!(ubuntu.contains("--apparmor-profile") && !ubuntu.contains("sysctl"), "{ubuntu}");
        assert!(remedy(&[(MOST, "63000\n"), (RESTRICT, "0\n")]).contains("forbids them"));
    }

    #[test]
    fn the_distribution_is_named_however_its_file_is_written() {
        let name = |path, text| ask(&[(path, text)], |policy| policy.distribution());
        for text in [
            "NAME=\"Rocky Linux\"\nPRETTY_NAME=\"Rocky 8\"\n",
            "\u{feff}PRETTY_NAME='Rocky 8'\r\n\r\n",
            "# PRETTY_NAME=other\n\n NAME=Rocky\\ 8 \nPRETTY_NAME=\n",
        ] {
            assert_eq!(name("etc/os-release", text).as_deref(), Some("Rocky 8"), "{text:?}");
        }
        assert_eq!(name("usr/lib/os-release", "NAME=SLES").as_deref(), Some("SLES"));
        assert_eq!(name("etc/os-release", "PRETTY_NAME=\"cut sh"), None);
    }

    #[test]
    fn only_the_selinux_value_in_force_counts() {
        let path = "sys/fs/selinux/booleans/deny_ptrace";
        let denies = |text| ask(&[(path, text)], |policy| policy.selinux_denies_ptrace());
        assert_eq!([denies("1 1"), denies("0 1")], [true, false]);
    }
}
