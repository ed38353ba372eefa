//! A folder with `suite.toml`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use edgeval_models::digest::sha256;
use edgeval_models::{Error, bad_input};
use serde::Deserialize;

use super::programs::{Program, Programs};
use super::{ENTRY, tasks};
use crate::error::refuse;
use crate::input::{read_text, read_toml};
use crate::suite::expect::{ExpectedCallsSuite, OwnPrograms};
use crate::types::{Suite, SuiteInfo};

pub const MANIFEST: &str = "suite.toml";
const SCRIPTS: [&str; 7] = ["py", "js", "mjs", "cjs", "ts", "sh", "rb"];
const DEFAULT_TURNS: u32 = 10;
const DEFAULT_TIMEOUT: f64 = 60.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    name: Option<String>,
    version: Option<u32>,
    system: Option<String>,
    tasks: Option<PathBuf>,
    max_turns: Option<u32>,
    #[serde(default)]
    free: Vec<String>,
    server: Command,
    scorer: Option<Command>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    command: Vec<String>,
    /// In seconds.
    timeout: Option<f64>,
}

impl Command {
    fn program(self, folder: &Path) -> Result<Program, String> {
        let seconds = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if self.command.is_empty() || !(0.001..=86_400.0).contains(&seconds) {
            return Err(
                "a `command` needs a program, and its `timeout` must be from 0.001 to \
                86400 seconds"
                    .into(),
            );
        }
        Ok(Program {
            argv: self.command,
            folder: folder.to_owned(),
            timeout: Duration::from_secs_f64(seconds),
        })
    }
}

/// Of the commands, the files that they name, and the scripts beside them. Editing one starts new
/// rows, since what was stored no longer says how a model would do.
fn fingerprint(programs: &Programs) -> String {
    let folder = &programs.server.folder;
    let all = [&programs.server].into_iter().chain(&programs.scorer);
    // Where an interpreter is installed differs from one machine to the next.
    let argv: Vec<&String> = all
        .flat_map(|program| &program.argv)
        .filter(|word| !word.contains("bin/"))
        .collect();
    let beside = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let scripts = beside.filter(|path| {
        path.extension()
            .is_some_and(|it| SCRIPTS.iter().any(|known| it == *known))
    });
    let files: BTreeSet<PathBuf> = argv
        .iter()
        .map(|word| folder.join(word))
        .filter(|path| path.is_file())
        .chain(scripts)
        .collect();
    let texts: Vec<String> = files
        .iter()
        .filter_map(|path| read_text(path).ok())
        .map(|text| text.replace("\r\n", "\n"))
        .collect();
    sha256(serde_json::json!([argv, texts]).to_string())[..8].to_owned()
}

pub fn open(path: &Path) -> Result<Arc<dyn Suite>> {
    let manifest: Manifest = read_toml(path)?;
    let whole = path
        .canonicalize()
        .map_err(|error| Error::reading(path, error))?;
    let folder = whole.parent().unwrap_or(&whole);
    let program = |command: Command| {
        command
            .program(folder)
            .map_err(|why| Error::reading(path, why))
    };
    let programs = Programs {
        server: program(manifest.server)?,
        scorer: manifest.scorer.map(program).transpose()?,
    };
    if manifest.max_turns == Some(0)
        || manifest
            .name
            .as_ref()
            .is_some_and(|name| name.trim().is_empty())
    {
        refuse!(
            "{}: `max_turns` must be at least 1, and `name` cannot be empty",
            path.display()
        );
    }

    let (tools, mut free) = programs.list_tools().map_err(Error::Outage)?;
    let in_manifest = |error| bad_input!("{}: {error:#}", path.display());
    tasks::check_tools(&tools).map_err(in_manifest)?;
    manifest
        .free
        .iter()
        .try_for_each(|name| tasks::find(&tools, name).map(drop))
        .map_err(in_manifest)?;
    free.extend(manifest.free);
    free.sort();
    free.dedup();
    let shared = tasks::Shared {
        system: manifest.system,
        tools: Some(tools),
        free,
        has_scorer: programs.has_scorer(),
    };
    let tasks = tasks::read(
        &path.with_file_name(manifest.tasks.unwrap_or("tasks.jsonl".into())),
        &shared,
    )?;

    let code = fingerprint(&programs);
    let about = SuiteInfo {
        name: manifest.name.unwrap_or_else(|| {
            folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into()
        }),
        max_turns: Some(manifest.max_turns.unwrap_or(DEFAULT_TURNS)),
        ..ENTRY.about(format!("v{}, code {code}", manifest.version.unwrap_or(1)))
    };
    Ok(Arc::new(ExpectedCallsSuite {
        about,
        tasks,
        programs: Some(Box::new(programs)),
    }))
}
