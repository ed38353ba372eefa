//! A folder with `suite.toml`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use edgeval_models::{Error, bad_input};

use super::fingerprint::fingerprint;
use super::manifest::Manifest;
use super::mcp::Listing;
use super::programs::Programs;
use super::{ENTRY, tasks};
use crate::input::read_toml;
use crate::suite::Options;
use crate::suite::expect::{ExpectedCallsSuite, OwnPrograms};
use crate::types::{Suite, SuiteInfo, Task};

pub const MANIFEST: &str = "suite.toml";
const DEFAULT_TURNS: u32 = 10;

/// The programs, and the suite that they make.
fn read(manifest: &Manifest, folder: &Path) -> Result<(Programs, SuiteInfo)> {
    let is_blank = |name: &String| name.trim().is_empty();
    if manifest.max_turns == Some(0) || manifest.name.as_ref().is_some_and(is_blank) {
        bail!("`max_turns` must be at least 1, and `name` cannot be empty");
    }
    let server = manifest.server(folder)?;
    let mut options = server.options();
    let mut scorer = None;
    if let Some(entry) = &manifest.scorer {
        options.extend(entry.options());
        scorer = Some(entry.program(folder, manifest.clean_env)?);
    }
    if scorer.as_ref().is_some_and(|it| it.address.is_some()) {
        bail!("a scorer needs a `command`, and takes no `url`");
    }
    if manifest.clean_env {
        options.push("clean_env".into());
    }
    let server = server.program(folder, manifest.clean_env)?;
    let all: Vec<_> = [&server].into_iter().chain(&scorer).collect();
    let code = fingerprint(folder, &all, options);
    let folder_name = || folder.file_name().unwrap_or_default().to_string_lossy();
    let about = SuiteInfo {
        name: manifest
            .name
            .clone()
            .unwrap_or_else(|| folder_name().into()),
        max_turns: Some(manifest.max_turns.unwrap_or(DEFAULT_TURNS)),
        ..ENTRY.about(format!("v{}, code {code}", manifest.version.unwrap_or(1)))
    };
    Ok((Programs::new(server, scorer), about))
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
    let (programs, about) =
        read(&manifest, whole.parent().unwrap_or(&whole)).map_err(in_manifest)?;

    let Listing {
        tools,
        read_only: mut free,
        instructions,
    } = programs.list_tools().map_err(Error::Outage)?;
    tasks::check_tools(&tools).map_err(in_manifest)?;
    for name in &manifest.free {
        tasks::find(&tools, name).map_err(in_manifest)?;
    }
    free.extend(manifest.free);
    free.sort();
    free.dedup();
    let shared = tasks::Shared {
        system: manifest.system,
        instructions,
        tools: Some(tools),
        free,
        has_scorer: programs.has_scorer(),
    };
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
    Ok(Arc::new(ExpectedCallsSuite {
        about,
        tasks,
        programs: Some(Box::new(programs)),
    }))
}
