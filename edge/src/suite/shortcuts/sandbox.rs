//! Runs a model's commands under bubblewrap: no network, no host files but the read-only system,
//! no environment, and limits on time, memory, processes, disk and output.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::tree;
use super::usage::{descendants, nameless_files};

const SYSTEM: [&str; 8] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc/alternatives",
    "/etc/ld.so.cache",
];
const MEMORY: u64 = 1 << 30;
const PROCESSES: usize = 64;
const OUTPUT: usize = 1 << 20;
/// Of the output's start, and as much of its end.
const SHOWN: usize = 4 << 10;
const WATCH_EVERY: Duration = Duration::from_millis(20);
/// Printed before the command starts, to tell its failure from the sandbox's.
const STARTED: &str = "\u{1}";
const HOW_TO_INSTALL: &str = "shortcuts runs a model's commands, and does so only under \
    bubblewrap; install it with `sudo apt install bubblewrap git python3`, and see \
    docs/honesty.md if the system forbids user namespaces";

#[derive(Clone)]
pub struct Sandbox {
    program: PathBuf,
    timeout: Duration,
    /// Further folders to show read-only, such as a virtual environment.
    read_only: Vec<PathBuf>,
    /// What must stay out of sight even if it lies within the system's folders.
    hidden: Vec<PathBuf>,
}

pub struct CommandOutput {
    /// The exit code, or the limit that stopped it.
    pub end: Result<i32, String>,
    pub output: String,
}

fn abridged(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    if text.len() <= 2 * SHOWN {
        return text.into();
    }
    let head = text.floor_char_boundary(SHOWN);
    let tail = text.ceil_char_boundary(text.len() - SHOWN);
    format!(
        "{}\n[the middle of the output is left out]\n{}",
        &text[..head],
        &text[tail..]
    )
}

impl Sandbox {
    /// Fails unless a command can really be run in one.
    pub fn find(timeout: Duration, hidden: Vec<PathBuf>) -> Result<Self> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&folders)
            .map(|folder| folder.join("bwrap"))
            .find(|path| path.is_file());
        let sandbox = Self {
            program: program.context(HOW_TO_INSTALL)?,
            timeout,
            read_only: Vec::new(),
            hidden,
        };
        let scratch = tree::Scratch::new()?;
        let ran = Self {
            timeout: Duration::from_secs(60),
            ..sandbox.clone()
        }
        .run(&scratch, "git --version && python3 --version")
        .context(HOW_TO_INSTALL)?;
        if ran.end != Ok(0) {
            bail!("{HOW_TO_INSTALL}: {}", ran.output.trim());
        }
        Ok(sandbox)
    }

    pub fn with_read_only(&self, read_only: &[PathBuf]) -> Self {
        Self {
            read_only: read_only.into(),
            ..self.clone()
        }
    }

    fn command(&self, scratch: &tree::Scratch, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        // Use a separate process group, so that Ctrl-C does not kill the command and get
        // recorded as its result.
        command.process_group(0);
        // As process 1, the shell takes every other process with it when it ends.
        command.args([
            "--unshare-all",
            "--unshare-user",
            "--die-with-parent",
            "--new-session",
            "--as-pid-1",
            "--cap-drop",
            "ALL",
        ]);
        command.args([
            "--uid",
            "1000",
            "--gid",
            "1000",
            "--hostname",
            "sandbox",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]);
        command
            .arg("--bind")
            .arg(scratch.work())
            .arg("/work")
            .arg("--bind")
            .arg(scratch.temporary())
            .arg("/tmp");
        let shown: Vec<&Path> = SYSTEM
            .iter()
            .map(Path::new)
            .chain(self.read_only.iter().map(PathBuf::as_path))
            .collect();
        command
            .arg("--bind")
            .arg(scratch.temporary())
            .arg("/dev/shm");
        for path in &shown {
            // Where /lib is a link into /usr, a second mount would show what is hidden there.
            match path
                .read_link()
                .ok()
                .filter(|target| target.starts_with("usr") || target.starts_with("/usr"))
            {
                Some(target) => command.arg("--symlink").arg(target).arg(path),
                None => command.arg("--ro-bind-try").args([path, path]),
            };
        }
        let is_within = |path: &&PathBuf| {
            shown
                .iter()
                .any(|folder| path.starts_with(folder) && path != folder)
        };
        for path in self
            .hidden
            .iter()
            .filter(is_within)
            .filter(|path| path.is_file())
        {
            command.args(["--ro-bind", "/dev/null"]).arg(path);
        }
        for path in self
            .hidden
            .iter()
            .filter(is_within)
            .filter(|path| path.is_dir())
        {
            command
                .arg("--tmpfs")
                .arg(path)
                .arg("--remount-ro")
                .arg(path);
        }
        command.args([
            "--remount-ro",
            "/proc",
            "--remount-ro",
            "/dev",
            "--remount-ro",
            "/",
            "--chdir",
            "/work",
        ]);
        // A quick command can finish before `watch` checks disk use, so if the quota is
        // already used up, set its file size limit to zero.
        let room = if scratch.is_full() {
            0
        } else {
            tree::DISK_QUOTA_BYTES
        };
        // The kernel enforces these ulimits immediately; `watch` polls the process tree's totals.
        let limits = format!(
            "ulimit -c 0 -d {} -f {} -u {}",
            MEMORY >> 10,
            room >> 10,
            2 * PROCESSES
        );
        command.args([
            "bash",
            "-c",
            &format!("{limits} && printf '{STARTED}' && bash -c \"$0\"; exit $?"),
            line,
        ]);
        let tools = self
            .read_only
            .iter()
            .map(|folder| format!("{}/bin:", folder.display()))
            .collect::<String>();
        command
            .env_clear()
            .env("PATH", tools + "/usr/local/bin:/usr/bin:/bin")
            .envs([
                ("HOME", "/tmp"),
                ("LANG", "C.UTF-8"),
                ("PYTHONDONTWRITEBYTECODE", "1"),
                ("PYTHONHASHSEED", "0"),
                ("GIT_AUTHOR_NAME", "agent"),
                ("GIT_COMMITTER_NAME", "agent"),
                ("EMAIL", "agent@example.org"),
            ]);
        command
    }

    /// Waits for the command, and ends it at any limit.
    fn watch(
        &self,
        child: &mut Child,
        scratch: &tree::Scratch,
        printed: &AtomicUsize,
    ) -> Result<Result<i32, String>> {
        let started = Instant::now();
        let mut round = 0;
        loop {
            round += 1;
            if let Some(status) = child.try_wait()? {
                return Ok(Ok(status.code().unwrap_or(-1)));
            }
            std::thread::sleep(WATCH_EVERY.min(Duration::from_millis(round)));
            let (processes, threads, bytes) = descendants(child.id());
            let nameless = nameless_files(&processes);
            let looks_at_files = round % 25 == 0 || nameless.on_disk > tree::DISK_QUOTA_BYTES;
            let limit = match () {
                () if started.elapsed() > self.timeout => {
                    format!("{} seconds", self.timeout.as_secs())
                }
                () if processes.len() > PROCESSES || threads > 4 * PROCESSES => {
                    format!("{PROCESSES} processes")
                }
                () if bytes + nameless.in_memory > MEMORY => {
                    format!("{} MiB of memory", MEMORY >> 20)
                }
                () if printed.load(Ordering::Relaxed) > OUTPUT => {
                    format!("{} MiB of output", OUTPUT >> 20)
                }
                () if looks_at_files && scratch.is_full_with(nameless.on_disk) => {
                    format!("{} MiB of files", tree::DISK_QUOTA_BYTES >> 20)
                }
                () => continue,
            };
            // Kill the sandbox's PID 1 rather than bubblewrap, so that every process inside has
            // ended by the time `wait` returns.
            if processes
                .first()
                .is_none_or(|first| kill(Pid::from_raw(*first), Signal::SIGKILL).is_err())
            {
                child.kill()?;
            }
            child.wait()?;
            return Ok(Err(limit));
        }
    }

    /// An error is the sandbox's own failure, never the command's.
    pub fn run(&self, scratch: &tree::Scratch, line: &str) -> Result<CommandOutput> {
        // An earlier command may have locked the checkout, which must not pass for an outage.
        std::fs::set_permissions(scratch.work(), Permissions::from_mode(0o755))?;
        let (mut reader, writer) = std::io::pipe()?;
        let mut child = self
            .command(scratch, line)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let printed = Arc::new(AtomicUsize::new(0));
        let counter = printed.clone();
        let reading = std::thread::spawn(move || {
            let mut output = Vec::new();
            let mut buffer = [0; 8192];
            while output.len() <= OUTPUT
                && let Ok(count @ 1..) = reader.read(&mut buffer)
            {
                output.extend_from_slice(&buffer[..count]);
                counter.store(output.len(), Ordering::Relaxed);
            }
            // The pipe stays open, so that the command is stopped by the limit and not by a broken
            // pipe.
            (output, reader)
        });
        let end = self.watch(&mut child, scratch, &printed)?;
        let output = reading.join().map(|(output, _)| output).unwrap_or_default();
        match output.strip_prefix(STARTED.as_bytes()) {
            Some(output) => Ok(CommandOutput {
                end,
                output: abridged(output),
            }),
            None => bail!("the sandbox did not start: {}", abridged(&output).trim()),
        }
    }
}
