//! Git, with no configuration of the user's and with fixed dates, so that every hash repeats.
//! It never runs on a checkout that a model has touched.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

pub const SIGNATURE: &str = "maintainers <maintainers@example.org>";
pub const DAY: u64 = 86_400;
pub const EPOCH: u64 = 1_700_000_000;

pub fn git(folder: &Path, arguments: &[&str]) -> Result<String> {
    Ok(
        String::from_utf8_lossy(&git_with_stdin(folder, arguments, b"")?)
            .trim_end_matches('\n')
            .into(),
    )
}

pub fn git_with_stdin(folder: &Path, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    git_with_stdin_at(EPOCH + 30 * DAY, folder, arguments, input)
}

/// `time` is that of any commit made, in Unix seconds.
pub fn git_with_stdin_at(
    time: u64,
    folder: &Path,
    arguments: &[&str],
    input: &[u8],
) -> Result<Vec<u8>> {
    let mut given = tempfile::tempfile()?;
    given.write_all(input).and_then(|()| given.rewind())?;
    let mut command = Command::new("git");
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap_or_default())
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_LITERAL_PATHSPECS", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        let fields = [
            ("NAME", "maintainers".into()),
            ("EMAIL", "maintainers@example.org".into()),
            ("DATE", format!("@{time} +0000")),
        ];
        command
            .envs(fields.map(|(field, value): (_, String)| (format!("GIT_{role}_{field}"), value)));
    }
    command.args([
        "-c",
        "core.logAllRefUpdates=false",
        "-c",
        "gc.auto=0",
        "-c",
        "maintenance.auto=false",
        "-c",
        "core.fsync=none",
    ]);
    let output = command
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .stdin(given)
        .output()
        .context("cannot run git")?;
    if !output.status.success() {
        bail!(
            "git {}: {}",
            arguments[0],
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(output.stdout)
}

pub fn init(folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    git(
        folder,
        &["init", "--quiet", "--template=", "--initial-branch=main"],
    )
    .map(drop)
}
