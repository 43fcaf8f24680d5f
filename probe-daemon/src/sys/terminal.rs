//! The settings of pseudo-terminals.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd};

use nix::errno::Errno;
use serde::{Deserialize, Serialize};

/// Everything about a pseudo-terminal that its master can ask for.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Settings {
    /// A `termios2`: the flags for input, output, control and the line, then characters and speeds.
    pub termios: [u32; 11],
    window: [u16; 4],
    /// The slave cannot be opened.
    locked: i32,
    /// Each read of the master begins with a byte of status.
    pub packets: i32,
}

/// # Safety
/// `request` must read or store at most one `T`, and any bytes must be a valid `T`.
unsafe fn control<T>(terminal: &File, request: libc::Ioctl, value: &mut T) -> io::Result<()> {
    // SAFETY: the caller vouches for the argument.
    Errno::result(unsafe {
        libc::ioctl(terminal.as_raw_fd(), request, std::ptr::from_mut(value))
    })?;
    Ok(())
}

impl Settings {
    pub const INPUT: usize = 0;
    pub const OUTPUT: usize = 1;
    pub const LINE: usize = 3;

    pub fn of(master: &File) -> io::Result<Self> {
        let mut settings = Self::default();
        // SAFETY: each field has the size of what its request stores.
        unsafe {
            control(master, libc::TCGETS2, &mut settings.termios)?;
            control(master, libc::TIOCGWINSZ, &mut settings.window)?;
            control(master, libc::TIOCGPTLCK, &mut settings.locked)?;
            control(master, libc::TIOCGPKT, &mut settings.packets)?;
        }
        Ok(settings)
    }

    pub fn apply(mut self, master: &File) -> io::Result<()> {
        // SAFETY: each field has the size of what its request reads.
        unsafe {
            control(master, libc::TCSETS2, &mut self.termios)?;
            control(master, libc::TIOCSWINSZ, &mut self.window)?;
            control(master, libc::TIOCSPTLCK, &mut self.locked)?;
            control(master, libc::TIOCPKT, &mut self.packets)
        }
    }

    pub fn unlocked(self) -> Self {
        Self { locked: 0, ..self }
    }

    /// The control character with this index, such as `VEOF`.
    pub fn character(&self, index: usize) -> u8 {
        const FIRST: usize = 17;
        bytemuck::cast_slice::<u32, u8>(&self.termios)[FIRST + index]
    }
}

/// The number of the slave under `/dev/pts`.
pub fn number(master: &File) -> io::Result<u32> {
    let mut number = 0;
    // SAFETY: the request stores one unsigned int.
    unsafe { control(master, libc::TIOCGPTN, &mut number) }.map(|()| number)
}

/// Opens the slave, without its becoming anyone's controlling terminal.
pub fn open_slave(master: impl AsFd, flags: i32) -> io::Result<File> {
    let flags = flags | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the request takes an integer, and returns a new descriptor.
    unsafe {
        let fd = Errno::result(libc::ioctl(master.as_fd().as_raw_fd(), libc::TIOCGPTPEER, flags))?;
        Ok(File::from_raw_fd(fd))
    }
}
