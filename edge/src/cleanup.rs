//! Cleanup for an immediate exit, which runs no destructors: waits for store commits,
//! kills child process groups and removes temporary folders.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

struct CleanupRegistry {
    leaders: Vec<Pid>,
    folders: Vec<PathBuf>,
}

static LIVE: Mutex<CleanupRegistry> = Mutex::new(CleanupRegistry {
    leaders: Vec::new(),
    folders: Vec::new(),
});
static COMMITTING: RwLock<()> = RwLock::new(());

fn live() -> MutexGuard<'static, CleanupRegistry> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The process group that a child leads. It is killed when this is dropped.
pub struct Group(Pid);

/// A temporary folder. It is removed when this is dropped.
pub struct Folder(PathBuf);

fn kill(leader: Pid) {
    // Usually the group has already ended by itself.
    let _ = killpg(leader, Signal::SIGKILL);
}

fn remove(folder: &Path) {
    if std::fs::remove_dir_all(folder).is_err() {
        // A model's command may have made a part of it unreadable.
        let _ = Command::new("chmod")
            .args(["-R", "u+rwX"])
            .arg(folder)
            .output();
        let _ = std::fs::remove_dir_all(folder);
    }
}

impl Group {
    pub fn led_by(child: u32) -> Self {
        let leader = Pid::from_raw(child.cast_signed());
        live().leaders.push(leader);
        Self(leader)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        live().leaders.retain(|leader| *leader != self.0);
        kill(self.0);
    }
}

impl Folder {
    pub fn new() -> std::io::Result<Self> {
        let mut live = live();
        let path = tempfile::Builder::new()
            .prefix("edgeval-")
            .tempdir()?
            .keep();
        live.folders.push(path.clone());
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(&self.0);
        live().folders.retain(|folder| *folder != self.0);
    }
}

/// Keeps [`exit`] waiting, so that the store is left as one file with no journal to roll back.
pub fn uninterrupted<T>(commit: impl FnOnce() -> T) -> T {
    let _committing = COMMITTING.read();
    commit()
}

/// Kills the registered process groups, removes the temporary folders, and exits.
/// The locks are held until then, so an episode broken by the cleanup is never stored.
pub fn exit(code: i32) -> ! {
    // Wait about a second at most, since a commit may be blocked by another process.
    let _no_more_commits = (0..200).find_map(|_| {
        COMMITTING
            .try_write()
            .inspect_err(|_| sleep(Duration::from_millis(5)))
            .ok()
    });
    let live = live();
    live.leaders.iter().copied().for_each(kill);
    for folder in &live.folders {
        remove(folder);
    }
    std::process::exit(code)
}
