//! Makes sure that a user's program, and all that it started, ends when we are done with it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// The process group that a child leads. It is killed when this is dropped.
pub struct Group(Pid);

fn running() -> MutexGuard<'static, Vec<Pid>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

fn kill(leader: Pid) {
    // Usually the group has already ended by itself.
    let _ = killpg(leader, Signal::SIGKILL);
}

impl Group {
    pub fn led_by(child: u32) -> Self {
        let leader = Pid::from_raw(child.cast_signed());
        running().push(leader);
        Self(leader)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        running().retain(|leader| *leader != self.0);
        kill(self.0);
    }
}

/// For leaving at once. In groups of their own, the programs get no Ctrl-C from the terminal.
pub fn kill_programs() {
    running().drain(..).for_each(kill);
}
