//! The tools of an MCP server that is no part of a suite.

use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::Tool;
use edgeval_models::{Error, bad_input};
use serde_json::{Value, json};

use super::manifest::Entry;
use super::programs::{Program, Programs};

/// Whether this is the file in which an MCP client keeps its servers.
pub fn is_client_config(document: &Value) -> bool {
    document["mcpServers"].is_object() || document["servers"].is_object()
}

fn list(server: Program) -> Result<Vec<Tool>> {
    let listing = Programs::new(Some(server), None).list_tools();
    let listing = listing.map_err(Error::Outage)?;
    Ok(listing.map(|it| it.tools).unwrap_or_default())
}

/// Asks a server that is running.
pub fn tools_at(url: &str) -> Result<Vec<Tool>> {
    let entry: Entry = serde_json::from_value(json!({"url": url}))?;
    let server = entry.program(&std::env::current_dir()?, false);
    list(server.map_err(|error| bad_input!("{error:#}"))?)
}

/// Asks the one server of a client's file, and starts it if it is a command.
pub fn tools_of_config(path: &Path) -> Result<Vec<Tool>> {
    let whole = std::path::absolute(path)?;
    let folder = whole.parent().unwrap_or(&whole);
    let server = Entry::from_config(path, None).and_then(|it| it.program(folder, false));
    list(server.map_err(|error| bad_input!("{}: {error:#}", path.display()))?)
}
