//! A user's own suite: a file of tasks, or a folder that also has their tools and their scorer.

pub(crate) mod answer;
mod background;
mod canned;
mod expectation;
mod fingerprint;
mod folder;
mod judging;
mod listing;
mod logs;
mod manifest;
mod mcp;
mod mcp_results;
mod numbers;
mod programs;
mod scorer;
mod scoring;
mod tasks;
mod toolbox;
pub(crate) mod turns;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

pub(crate) use self::folder::{Rescoring, State};
pub(crate) use self::listing::{is_client_config, tools_at, tools_of_config};
pub(crate) use self::logs::{CONVERSATION, has_tasks};
pub(crate) use self::mcp_results::NOT_TEXT;
pub(crate) use self::scorer::is_scorer_outage;
use self::scoring::UserSuite;
pub(crate) use self::scoring::{FAILED_TURN, needs_judge};
pub(crate) use self::tasks::{check_tools, find as find_tool};
use super::{Options, SuiteEntry};
use crate::types::{Exposure, Suite, SuiteInfo, USERS};

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: USERS,
    summary: "A .jsonl file, or a folder with suite.toml",
    version: 1,
    exposure: Exposure::Unknown,
    options: &[],
    open,
    restore: UserSuite::restore,
    columns: None,
    repeats: 1,
};

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let path = Path::new(&options.suite);
    if path.is_dir() {
        return folder::open(&path.join(folder::MANIFEST), options);
    }
    if path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    {
        return folder::open(path, options);
    }
    let name = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into();
    let tasks = tasks::read(path, &tasks::Shared::default())?;
    Ok(Arc::new(UserSuite {
        about: SuiteInfo {
            name,
            ..ENTRY.about(String::new())
        },
        tasks,
        programs: None,
        rescoring: None,
    }))
}
