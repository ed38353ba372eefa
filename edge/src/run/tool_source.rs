//! What `TOOLS` names: a file of tools, an MCP server, or a suite.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::Tool;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::warn;

use super::registry;
use crate::input::{ToolForm, ToolSet, parse_records, read_records, read_text};
use crate::suite::generate::FORM_KEY;
use crate::suite::user::{self, has_tasks};
use crate::text::{counted, terminal_safe};
use crate::types::Suite;

/// `settings` are the `--set` options, for a suite.
pub fn open(name: &str, settings: &[String], offline: bool, store: &Path) -> Result<ToolSet> {
    let path = Path::new(name);
    if name.starts_with("http://") || name.starts_with("https://") {
        return ToolSet::written("the server", &user::tools_at(name)?, ToolForm::Mcp);
    }
    if is_data_file(path) {
        let text = read_text(path)?;
        let records = parse_records(name, &text)?;
        if let [config] = &records[..]
            && user::is_client_config(&config.value)
        {
            return ToolSet::written(name, &user::tools_of_config(path)?, ToolForm::Mcp);
        }
        if !has_tasks(&records) {
            let list = || records.into_iter().map(|it| it.value).collect();
            let document = serde_json::from_str(&text).unwrap_or_else(|_| list());
            return ToolSet::read(name, document);
        }
    }
    of_suite(name, &*registry::open_one(name, settings, offline, store)?)
}

/// Whether it may hold tools or tasks. It may be a pipe, but no folder or manifest.
fn is_data_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    path.exists() && !path.is_dir() && !extension.eq_ignore_ascii_case("toml")
}

/// Each distinct tool of a suite, in the form in which its user keeps them.
pub fn of_suite(name: &str, suite: &dyn Suite) -> Result<ToolSet> {
    let mut seen = HashSet::new();
    let mut tools: Vec<Tool> = Vec::new();
    for alike in suite.tasks().chunk_by(|a, b| a.tools == b.tools) {
        let is_new = |tool: &&Tool| seen.insert(json!(tool).to_string());
        tools.extend(alike[0].tools.iter().filter(is_new).cloned());
    }
    ToolSet::written(name, &tools, form_of(Path::new(name), suite))
}

fn form_of(path: &Path, suite: &dyn Suite) -> ToolForm {
    if !suite.about().is_users() {
        return ToolForm::OpenAi;
    }
    if !is_data_file(path) {
        return ToolForm::Mcp;
    }
    let form_in = |line: Value| {
        let named = ToolForm::deserialize(&line[FORM_KEY]).ok();
        named.or_else(|| Some(ToolSet::read("", line["tools"].clone()).ok()?.form()))
    };
    let mut lines = read_records(path).unwrap_or_default().into_iter();
    lines.find_map(|it| form_in(it.value)).unwrap_or_default()
}

/// The first tool of each name, since a call is matched to its tool by name alone.
pub fn first_of_each_name(tools: &ToolSet) -> Vec<Tool> {
    let mut firsts: Vec<Tool> = Vec::new();
    let mut redefined: Vec<&str> = Vec::new();
    for tool in tools.tools() {
        match firsts.iter().find(|first| first.name == tool.name) {
            None => firsts.push(tool.clone()),
            Some(first) if first == tool || redefined.contains(&&*tool.name) => {}
            Some(_) => redefined.push(&tool.name),
        }
    }
    if let Some(name) = redefined.first() {
        warn!(
            "`{}` is defined in several ways, of which the first is used ({} in all)",
            terminal_safe(name),
            counted(redefined.len(), "such tool")
        );
    }
    firsts
}
