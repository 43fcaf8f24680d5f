//! The thread that does one snapshot's tracing.
//!
//! It has no children of its own, so it can wait for any tracee. And when it ends, the kernel detaches
//! the threads that are still asleep without waking them, and kills the fork.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::log::Log;
use super::pause::{self, Paused};
use super::plan::Plan;
use super::{CaptureError, Method, Options};

pub struct Tracer {
    thread: JoinHandle<()>,
    paused: Receiver<Result<Paused, CaptureError>>,
    logged: Receiver<Log>,
}

impl Tracer {
    pub fn start(plan: Plan, options: Options) -> Result<Self, CaptureError> {
        let ((send_paused, paused), (send_log, logged)) = (mpsc::channel(), mpsc::channel());
        let work = move || trace(plan, &options, &send_paused, &send_log);
        let thread = thread::Builder::new().name("tracer".into()).spawn(work)?;
        Ok(Self { thread, paused, logged })
    }

    /// Waits until the program runs again.
    pub fn paused(&self) -> Result<Paused, CaptureError> {
        self.paused.recv().map_err(lost)?
    }

    /// Waits until the log has ended and, unless the thread must hold a fork, until it has let go.
    pub fn logged(self, method: Method) -> Result<Log, CaptureError> {
        let log = self.logged.recv().map_err(lost)?;
        if method != Method::HeldFork {
            let _ = self.thread.join();
        }
        Ok(log)
    }
}

fn lost(_: mpsc::RecvError) -> CaptureError {
    CaptureError::Io(io::Error::other("the tracing thread ended early"))
}

fn trace(
    plan: Plan,
    options: &Options,
    paused: &Sender<Result<Paused, CaptureError>>,
    logged: &Sender<Log>,
) {
    let (snapshot, mut logger, mut copy) = match pause::pause(plan, options) {
        Ok(parts) => parts,
        Err(error) => return drop(paused.send(Err(error))),
    };
    let held = snapshot.method == Method::HeldFork;
    let _ = paused.send(Ok(snapshot));
    let log = logger.run(&mut copy);
    // The next snapshot may come before a held fork is dropped, and must find the threads untraced.
    let lingering = logger.release(held);
    let _ = logged.send(log);
    lingering.outlive(copy);
}
