//! `suite.toml`, and a server's entry in the form that MCP clients keep under `mcpServers`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use edgeval_models::{files, suggest};
use regex::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tracing::warn;

use super::programs::{Address, Program};
use crate::text::pattern;

const DEFAULT_TIMEOUT: f64 = 60.0;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub name: Option<String>,
    pub version: Option<u32>,
    pub system: Option<String>,
    pub tasks: Option<PathBuf>,
    pub max_turns: Option<u32>,
    #[serde(default)]
    pub free: Vec<String>,
    /// Whether the programs get only the few variables that any program needs.
    #[serde(default)]
    pub clean_env: bool,
    server: Option<Entry>,
    #[serde(default, rename = "mcpServers")]
    mcp_servers: BTreeMap<String, Entry>,
    pub scorer: Option<Entry>,
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "a program, or a list of a program and its arguments"
)]
enum Command {
    Program(String),
    WithArguments(Vec<String>),
}

/// A server or a scorer.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    command: Option<Command>,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, Value>,
    cwd: Option<PathBuf>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    url: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(alias = "type", alias = "transportType")]
    transport: Option<String>,
    /// In seconds.
    timeout: Option<f64>,
    /// Whether a scorer reads anything that the server leaves behind.
    pub needs_state: Option<bool>,
    /// A client's JSON file that has the entry, and the entry's name there.
    config: Option<PathBuf>,
    name: Option<String>,
    // These mean something only to a client with a person in front of it.
    #[serde(rename = "description")]
    _description: Option<IgnoredAny>,
    #[serde(rename = "disabled")]
    _disabled: Option<IgnoredAny>,
    #[serde(rename = "autoApprove")]
    _auto_approve: Option<IgnoredAny>,
    #[serde(rename = "alwaysAllow")]
    _always_allow: Option<IgnoredAny>,
}

/// The one server, or the one of this name.
fn choose<T>(mut servers: BTreeMap<String, T>, name: Option<&str>) -> Result<T> {
    let names: Vec<String> = servers.keys().cloned().collect();
    let choices = |name| suggest(name, names.iter().map(String::as_str));
    match (name, &names[..]) {
        (None, []) => bail!("there is no `server`, and nothing under `mcpServers`"),
        (None, [_, _, ..]) => bail!(
            "a suite has one server, so keep or `name` one; {}",
            choices("")
        ),
        (Some(name), _) => servers.remove(name),
        (None, [only]) => servers.remove(only),
    }
    .with_context(|| {
        let name = name.unwrap_or_default();
        format!("there is no server `{name}`; {}", choices(name))
    })
}

impl Manifest {
    /// The server's entry, wherever it is written. A suite with a scorer may have none.
    pub fn server(&self, folder: &Path) -> Result<Option<Entry>> {
        if self.server.is_some() || !self.mcp_servers.is_empty() {
            return self.server_entry(folder).map(Some);
        }
        if self.scorer.is_none() {
            bail!("there is no `server`, nothing under `mcpServers`, and no `scorer`");
        }
        Ok(None)
    }

    fn server_entry(&self, folder: &Path) -> Result<Entry> {
        let entry = match &self.server {
            Some(_) if !self.mcp_servers.is_empty() => {
                bail!("give `server` or `mcpServers`, not both")
            }
            Some(entry) => entry,
            None => return choose(self.mcp_servers.clone(), None),
        };
        let Some(config) = &entry.config else {
            return Ok(entry.clone());
        };
        if entry.command.is_some() || entry.url.is_some() {
            bail!("`config` takes the place of `command` and `url`");
        }
        let mut copied = Entry::from_config(&folder.join(config), entry.name.as_deref())
            .with_context(|| config.display().to_string())?;
        // Clients differ in its unit.
        copied.timeout = entry.timeout;
        copied.args.extend(entry.args.clone());
        copied.env.extend(entry.env.clone());
        copied.headers.extend(entry.headers.clone());
        Ok(copied)
    }
}

/// The text with the value of each `${NAME}`, `${env:NAME}` or `${NAME:-default}`.
fn expand(text: &str) -> Result<String> {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}"));
    let mut expanded = text.to_owned();
    for found in VARIABLE.captures_iter(text) {
        let default = found.get(2).map(|it| it.as_str().to_owned());
        let value = std::env::var(&found[1]).ok().or(default);
        let value = value.with_context(|| format!("the variable {} is not set", &found[1]))?;
        expanded = expanded.replace(&found[0], &value);
    }
    Ok(expanded)
}

impl Entry {
    /// The entry in a client's own file, where each client has further fields of its own.
    pub fn from_config(path: &Path, name: Option<&str>) -> Result<Self> {
        const READ: [&str; 11] = [
            "command",
            "args",
            "env",
            "cwd",
            "url",
            "httpUrl",
            "serverUrl",
            "headers",
            "type",
            "transport",
            "transportType",
        ];
        let config = files::read_json(path)?;
        // VS Code calls them `servers`.
        let servers = config.get("mcpServers").or(config.get("servers"));
        let servers = BTreeMap::<String, Value>::deserialize(servers.unwrap_or(&config))?;
        let mut fields = Map::deserialize(choose(servers, name)?)?;
        let filters = ["tools", "disabledTools", "includeTools", "excludeTools"];
        if let Some(filter) = filters.iter().find(|it| fields.contains_key(**it)) {
            warn!("the server's `{filter}` is ignored; a task's `tools` chooses among its tools");
        }
        fields.retain(|key, value| READ.contains(&key.as_str()) && !value.is_null());
        Ok(Self::deserialize(Value::Object(fields))?)
    }

    /// What is written beside the command that can change what the program does. A variable's own
    /// value is left out, since it is usually a key.
    pub fn options(&self) -> Vec<String> {
        let variables = self
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let folder = self.cwd.iter().map(|it| it.display().to_string());
        variables.chain(folder).chain(self.url.clone()).collect()
    }

    fn address(&self) -> Result<Option<Address>> {
        let Some(url) = &self.url else {
            return Ok(None);
        };
        if self.transport.as_deref() == Some("sse") {
            bail!(
                "the older `sse` transport is not supported; give the server's streamable HTTP `url`"
            );
        }
        let mut address = Address {
            url: expand(url)?,
            written: url.split('?').next().unwrap_or_default().into(),
            headers: Default::default(),
        };
        if !["http://", "https://"]
            .iter()
            .any(|it| address.url.starts_with(it))
        {
            bail!("`url` must be like http://localhost:8000/mcp");
        }
        for (name, value) in &self.headers {
            let invalid = || format!("the header `{name}` is not valid");
            let value = expand(value)?.parse().with_context(invalid)?;
            address
                .headers
                .insert(name.parse().with_context(invalid)?, value);
        }
        Ok(Some(address))
    }

    pub fn program(&self, folder: &Path, clean_env: bool) -> Result<Program> {
        let mut argv = match self.command.clone() {
            Some(Command::Program(program)) => vec![program],
            Some(Command::WithArguments(argv)) => argv,
            None => Vec::new(),
        };
        let address = self.address()?;
        let seconds = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if argv.is_empty() == address.is_none() || !(0.001..=86_400.0).contains(&seconds) {
            bail!(
                "a `command` needs a program, or else a server a `url`, and a `timeout` must be \
                 from 0.001 to 86400 seconds"
            );
        }
        let mut expanded = argv.clone();
        for argument in &self.args {
            argv.push(argument.clone());
            // A variable that is not set yet may be meant for a shell that the command starts.
            expanded.push(expand(argument).unwrap_or_else(|_| argument.clone()));
        }
        let mut env = Vec::new();
        for (name, value) in &self.env {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            env.push((name.clone(), expand(&text)?));
        }
        Ok(Program {
            argv,
            expanded,
            address,
            folder: self
                .cwd
                .as_ref()
                .map_or(folder.into(), |it| folder.join(it)),
            env,
            clean_env,
            timeout: Duration::from_secs_f64(seconds),
        })
    }
}
