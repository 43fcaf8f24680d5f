//! Runs one shell script in QEMU. The guest sees the host's files but cannot change them, and has no network.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::kernel::Kernel;
use crate::shell;

/// Where the guest sees the one folder that it shares with the host for writing.
pub const EXCHANGE: &str = "/run/exchange";
const QEMU: &str = "qemu-system-x86_64";
const MEMORY: &str = "4G";

#[derive(Clone, clap::Args)]
pub struct Guest {
    /// QEMU's model of CPU: Nehalem, for one, has no XSAVE or AVX
    #[arg(long, global = true, default_value = "max", value_name = "MODEL")]
    pub cpu: String,
    /// Let time pass by instructions, so that the task clock can stand in for an instruction counter
    #[arg(long, global = true)]
    pub icount: bool,
    /// Stop the guest after this long
    #[arg(long, global = true, default_value_t = 60, value_name = "N")]
    pub minutes: u32,
    /// For QEMU's `-smp`, instead of two cores.
    #[arg(skip)]
    pub topology: Option<&'static str>,
}

impl Guest {
    /// Fails if the script does. What it writes to [`EXCHANGE`] appears in `exchange`.
    /// If `exchange` holds a script named `init`, that becomes the first process, and sees to running this one.
    pub fn run(&self, kernel: &Kernel, script: &str, exchange: &Path) -> Result<()> {
        shell::find(QEMU).context("install Debian's qemu-system-x86")?;
        let (initramfs, status) = (exchange.join("initramfs"), exchange.join("status"));
        kernel.write_initramfs(&initramfs)?;
        fs::write(exchange.join("script"), self.environment()? + script)?;
        fs::write(&status, "")?;

        eprintln!("Booting a guest with {self}");
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", &format!("{}m", self.minutes), QEMU]);
        qemu.args(["-accel", "tcg", "-cpu", &self.cpu, "-m", MEMORY]);
        qemu.args(if self.icount {
            ["-icount", "shift=0,sleep=off"]
        } else {
            ["-smp", self.topology.unwrap_or("2")]
        });
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]);
        qemu.args(["-serial", "stdio", "-append", "console=ttyS0 loglevel=0 panic=-1"]);
        qemu.arg("-kernel").arg(kernel.image()?).arg("-initrd").arg(&initramfs);
        qemu.args(["-virtfs", &(share(Path::new("/"), "host") + ",readonly=on")]);
        qemu.args(["-virtfs", &share(exchange, "exchange")]);
        shell::run(qemu.stdin(Stdio::null())).context("QEMU failed, or ran out of --minutes")?;

        let status = fs::read_to_string(status)?;
        ensure!(!status.is_empty(), "the guest stopped before its script ended");
        ensure!(status.trim() == "0", "the guest's script ended with status {}", status.trim());
        Ok(())
    }

    fn environment(&self) -> Result<String> {
        let here = std::env::current_dir()?.display().to_string();
        let mut lines = format!("cd {}\n", shlex::try_quote(&here)?);
        lines += "export HOME=/root PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin\n";
        if self.icount {
            lines += "export PROBE_COUNTED_EVENT=task-clock\n";
        }
        Ok(lines)
    }
}

fn share(folder: &Path, tag: &str) -> String {
    let path = folder.display().to_string().replace(',', ",,");
    format!("local,path={path},mount_tag={tag},security_model=none,multidevs=remap")
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "-cpu {}{}", self.cpu, if self.icount { " -icount" } else { "" })
    }
}
