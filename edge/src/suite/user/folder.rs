//! A folder with `suite.toml`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use edgeval_models::{Error, bad_input};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fingerprint::{fingerprint, of_server};
use super::manifest::{Entry, Manifest};
use super::programs::{Program, Programs};
use super::scoring::UserSuite;
use super::turns::DEFAULT_TURNS;
use super::{ENTRY, tasks};
use crate::input::read_toml;
use crate::suite::Options;
use crate::types::{Suite, SuiteInfo, Task};

pub const MANIFEST: &str = "suite.toml";

/// How the stored episodes of a folder can be scored again once its scorer has been edited.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rescoring {
    /// The same for two versions of a folder that differ only in their scorers.
    pub played_as: String,
    pub state: State,
}

/// What the scorer needs of an episode's server.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Unneeded,
    /// A fresh server gets there again if it is given the same calls.
    Replayable,
    /// The server is one that keeps running, and its state is not ours to make again.
    Lost,
}

impl Rescoring {
    /// Its key in what a suite saves.
    pub(super) const KEY: &str = "rescoring";

    /// From what [`Suite::save`] gave, if that was a folder's.
    pub fn from_saved(saved: &str) -> Option<Self> {
        let saved: Value = serde_json::from_str(saved).ok()?;
        Self::deserialize(&saved[Self::KEY]).ok()
    }
}

fn state(server: Option<&Program>, scorer: Option<&Entry>) -> State {
    let is_needed = scorer.is_some_and(|it| it.needs_state != Some(false));
    match server {
        Some(server) if is_needed && server.address.is_some() => State::Lost,
        Some(_) if is_needed => State::Replayable,
        _ => State::Unneeded,
    }
}

/// The programs, and the suite that they make, still without its tasks.
fn read(manifest: &Manifest, folder: &Path) -> Result<(Programs, SuiteInfo, Rescoring)> {
    let is_blank = |name: &String| name.trim().is_empty();
    if manifest.max_turns == Some(0) || manifest.name.as_ref().is_some_and(is_blank) {
        bail!("`max_turns` must be at least 1, and `name` cannot be empty");
    }
    let server_entry = manifest.server(folder)?;
    let program = |entry: &Entry| entry.program(folder, manifest.clean_env);
    let scorer = manifest.scorer.as_ref().map(program).transpose()?;
    if scorer.as_ref().is_some_and(|it| it.address.is_some()) {
        bail!("a scorer needs a `command`, and takes no `url`");
    }
    let server = server_entry.as_ref().map(program).transpose()?;
    let max_turns = manifest
        .max_turns
        .or(server.as_ref().map(|_| DEFAULT_TURNS));
    let options = |scorer: Option<&Entry>| {
        let entries = server_entry.iter().chain(scorer);
        let mut options: Vec<String> = entries.flat_map(Entry::options).collect();
        if manifest.clean_env {
            options.push("clean_env".into());
        }
        if max_turns.is_none() {
            options.push("one reply".into());
        }
        options
    };
    let all: Vec<_> = server.iter().chain(&scorer).collect();
    let code = fingerprint(folder, &all, options(manifest.scorer.as_ref()));
    let version = manifest.version.unwrap_or(1);
    let tools = match &server {
        Some(server) => of_server(folder, server, scorer.as_ref(), options(None)),
        None if max_turns.is_none() => "one reply".into(),
        None => "no server".into(),
    };
    let rescoring = Rescoring {
        played_as: format!("v{version}, {tools}"),
        state: state(server.as_ref(), manifest.scorer.as_ref()),
    };
    let folder_name = || folder.file_name().unwrap_or_default().to_string_lossy();
    let about = SuiteInfo {
        name: manifest
            .name
            .clone()
            .unwrap_or_else(|| folder_name().into()),
        max_turns,
        ..ENTRY.about(format!("v{version}, code {code}"))
    };
    Ok((Programs::new(server, scorer), about, rescoring))
}

/// The order in which a server lists its tools is no edit, so a stored task keeps the order that it
/// was run with.
fn keep_tool_order(task: &mut Task, stored: &[String]) {
    let place = |name: &String| stored.iter().position(|known| known == name);
    if task.tools.len() == stored.len() && task.tools.iter().all(|it| place(&it.name).is_some()) {
        task.tools.sort_by_cached_key(|tool| place(&tool.name));
    }
}

pub fn open(path: &Path, options: &Options) -> Result<Arc<dyn Suite>> {
    let manifest: Manifest = read_toml(path)?;
    let whole = path
        .canonicalize()
        .map_err(|error| Error::reading(path, error))?;
    let in_manifest = |error| bad_input!("{}: {error:#}", path.display());
    let (programs, about, rescoring) =
        read(&manifest, whole.parent().unwrap_or(&whole)).map_err(in_manifest)?;

    let mut shared = tasks::Shared {
        system: manifest.system,
        free: manifest.free,
        has_scorer: programs.has_scorer(),
        ..tasks::Shared::default()
    };
    if let Some(listing) = programs.list_tools().map_err(Error::Outage)? {
        tasks::check_tools(&listing.tools).map_err(in_manifest)?;
        for name in &shared.free {
            tasks::find(&listing.tools, name).map_err(in_manifest)?;
        }
        shared.free.extend(listing.read_only);
        shared.instructions = listing.instructions;
        shared.tools = Some(listing.tools);
    }
    shared.free.sort();
    shared.free.dedup();
    let file = path.with_file_name(manifest.tasks.unwrap_or("tasks.jsonl".into()));
    let mut tasks = tasks::read(&file, &shared)?;
    let stored_orders = options.tool_orders(&about);
    for task in &mut tasks {
        // A task that names its tools has chosen their order.
        if Some(&task.tools) == shared.tools.as_ref()
            && let Some(stored) = stored_orders.get(&task.id)
        {
            keep_tool_order(task, stored);
        }
    }
    Ok(Arc::new(UserSuite {
        about,
        tasks,
        programs: Some(programs),
        rescoring: Some(rescoring),
    }))
}
