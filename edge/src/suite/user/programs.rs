//! Runs a folder suite's server and scorer, afresh for each episode.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use edgeval_models::chat::openai;
use edgeval_models::json::joined;
use edgeval_models::secrets::Secrets;
use http::{HeaderName, HeaderValue};
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::answer::without_thinking;
use super::mcp::{Handshake, Listing, Server, TOO_SLOW};
use super::{background, scorer};
use crate::cleanup::Folder;
use crate::types::{Recorder, Score, Task, ToolError, Toolbox, Transcript};

/// How much of a failed program's standard error is quoted.
const QUOTED_BYTES: usize = 600;
/// More is read, so that a key is not cut in two before it is blanked.
const READ_BYTES: u64 = 16 << 10;
/// What a clean environment keeps.
const BASIC_VARIABLES: [&str; 9] = [
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER",
];

/// Where a server that is already running listens.
#[derive(Clone)]
pub struct Address {
    pub url: String,
    /// For messages: with no query, and with its variables as they were written.
    pub written: String,
    pub headers: HashMap<HeaderName, HeaderValue>,
}

pub struct Program {
    /// Empty where there is an address.
    pub argv: Vec<String>,
    /// The same with its variables filled in, which may be keys, and so are in no message.
    pub expanded: Vec<String>,
    pub address: Option<Address>,
    pub folder: PathBuf,
    pub env: Vec<(String, String)>,
    pub clean_env: bool,
    pub timeout: Duration,
}

pub struct Programs {
    server: Option<Program>,
    scorer: Option<Program>,
    /// The one that the server took when it was first started.
    handshake: OnceLock<Handshake>,
    /// The programs may see these, but neither a model nor the store may.
    secrets: Secrets,
}

/// A folder that an episode's server and scorer share, and a file for what they log.
struct Scratch {
    state: Folder,
    log: File,
    task_id: String,
    secrets: Secrets,
}

impl Scratch {
    fn new(task: &Task, secrets: &Secrets) -> Result<Self, String> {
        let make = || {
            let state = Folder::new()?;
            std::fs::write(
                state.path().join("task.json"),
                joined(json!({"id": task.id}), task.data.clone()).to_string(),
            )?;
            std::io::Result::Ok(Self {
                state,
                log: tempfile::tempfile()?,
                task_id: task.id.clone(),
                secrets: secrets.clone(),
            })
        };
        make().map_err(|error| format!("cannot make a temporary folder: {error}"))
    }

    fn command(&self, program: &Program) -> Command {
        // A path is from the suite's folder, and a bare name is from PATH.
        let name = &program.expanded[0];
        let mut command = Command::new(if name.contains('/') {
            program.folder.join(name)
        } else {
            name.into()
        });
        command
            .args(&program.expanded[1..])
            .current_dir(&program.folder)
            .stderr(self.log())
            .kill_on_drop(true);
        if program.clean_env {
            let is_basic = |name: &std::ffi::OsString| BASIC_VARIABLES.iter().any(|it| name == it);
            let basic = std::env::vars_os().filter(|(name, _)| is_basic(name));
            command.env_clear().envs(basic);
        }
        command
            .envs(program.env.clone())
            .env("EDGEVAL_TASK", &self.task_id)
            .env("EDGEVAL_STATE", self.state.path());
        command
    }

    fn log(&self) -> Stdio {
        self.log
            .try_clone()
            .map_or_else(|_| Stdio::null(), Stdio::from)
    }

    /// The cause of an outage, with the end of what the program logged.
    fn describe_failure(&self, role: &str, program: &Program, what: &str) -> String {
        let mut log = &self.log;
        let mut bytes = Vec::new();
        let length = log.metadata().map_or(0, |file| file.len());
        // Without the log, the cause still stands.
        let _ = log
            .seek(SeekFrom::Start(length.saturating_sub(READ_BYTES)))
            .and_then(|_| log.read_to_end(&mut bytes));
        let said = self.secrets.redact(&String::from_utf8_lossy(&bytes));
        let said = &said[said.ceil_char_boundary(said.len().saturating_sub(QUOTED_BYTES))..];
        let said = if said.trim().is_empty() {
            String::new()
        } else {
            format!("; it said: {}", said.trim())
        };
        let cause = match &program.address {
            Some(Address { url, written, .. }) => {
                format!("the {role} at {written} {}", what.replace(url, written))
            }
            None => format!("the {role} `{}` {what}{said}", program.argv.join(" ")),
        };
        self.secrets.redact(&cause)
    }

    async fn start(&self, program: &Program, handshake: Handshake) -> Result<Server, String> {
        let time_limit = program.timeout;
        let started = match program.address.clone() {
            Some(address) => background::run(Server::connect(address, handshake, time_limit)).await,
            None => {
                background::run(Server::start(self.command(program), handshake, time_limit)).await
            }
        };
        started.map_err(|what| self.describe_failure("tool server", program, &what))
    }
}

impl Programs {
    pub fn new(server: Option<Program>, scorer: Option<Program>) -> Self {
        let programs = server.iter().chain(&scorer);
        let secrets = Secrets::find(programs.flat_map(|program| &program.env));
        Self {
            server,
            scorer,
            handshake: OnceLock::new(),
            secrets,
        }
    }

    /// The older handshake is tried first, since an older server may never answer the newer one.
    async fn start(&self, program: &Program, scratch: &Scratch) -> Result<Server, String> {
        let known = self.handshake.get().copied();
        let mut handshake = known.unwrap_or(Handshake::Initialize);
        let server = match scratch.start(program, handshake).await {
            Err(cause) if known.is_none() && !cause.contains(TOO_SLOW) => {
                handshake = Handshake::Discover;
                scratch.start(program, handshake).await.or(Err(cause))?
            }
            started => started?,
        };
        self.handshake.get_or_init(|| handshake);
        Ok(server)
    }

    /// `None` where there is no server.
    pub fn list_tools(&self) -> Result<Option<Listing>, String> {
        let Some(program) = &self.server else {
            return Ok(None);
        };
        let listing = futures::executor::block_on(async {
            let scratch = Scratch::new(&Task::default(), &self.secrets)?;
            let server = self.start(program, &scratch).await?;
            let listing = async move {
                let listing = server.list().await;
                server.stop().await;
                listing
            };
            background::run(listing)
                .await
                .map_err(|what| scratch.describe_failure("tool server", program, &what))
        })?;
        let tools = self.secrets.redact(&json!(listing.tools).to_string());
        Ok(Some(Listing {
            tools: serde_json::from_str(&tools).map_err(|error| error.to_string())?,
            instructions: listing.instructions.map(|text| self.secrets.redact(&text)),
            ..listing
        }))
    }

    pub fn has_scorer(&self) -> bool {
        self.scorer.is_some()
    }

    pub fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a> {
        Box::new(Session {
            programs: self,
            task,
            server: None,
            scratch: Scratch::new(task, &self.secrets),
        })
    }
}

struct Session<'a> {
    programs: &'a Programs,
    task: &'a Task,
    /// Started at the first call.
    server: Option<Server>,
    scratch: Result<Scratch, String>,
}

#[async_trait]
impl Toolbox for Session<'_> {
    async fn call(
        &mut self,
        name: &str,
        arguments: &Map<String, Value>,
    ) -> Result<String, ToolError> {
        let scratch = self
            .scratch
            .as_ref()
            .map_err(|why| ToolError::Outage(why.clone()))?;
        let Some(program) = &self.programs.server else {
            return Ok(Recorder::ANSWER.into());
        };
        let server = match self.server.take() {
            Some(server) => server,
            None => self
                .programs
                .start(program, scratch)
                .await
                .map_err(ToolError::Outage)?,
        };
        let name = name.to_owned();
        let arguments = arguments.clone();
        let call = async move {
            match server.call(name, arguments).await {
                Err(ToolError::Outage(what)) => {
                    server.stop().await;
                    Err(what)
                }
                answer => Ok((server, answer)),
            }
        };
        let (server, answer) = background::run(call).await.map_err(|what| {
            ToolError::Outage(scratch.describe_failure("tool server", program, &what))
        })?;
        self.server = Some(server);
        let redact = |text: String| self.programs.secrets.redact(&text);
        match answer {
            Err(ToolError::Refused(why)) => Err(ToolError::Refused(redact(why))),
            other => other.map(redact),
        }
    }

    async fn close(&mut self, transcript: &Transcript) -> Result<Option<Score>, String> {
        // Stopped first, so that the scorer finds whatever it saves as it ends.
        if let Some(server) = self.server.take() {
            background::run(async move {
                server.stop().await;
                Ok(())
            })
            .await?;
        }
        let (Some(scorer), scratch) = (&self.programs.scorer, self.scratch.as_ref()?) else {
            return Ok(None);
        };
        let mut episode = openai::write_conversation(&transcript.messages, &self.task.tools);
        episode["id"] = json!(self.task.id);
        episode["task"] = self.task.data.clone();
        episode["answer"] = json!(transcript.final_text().map(without_thinking));
        episode["ending"] = json!(transcript.ending.name());
        // From a file, so that a scorer need not read it all.
        let input = || {
            let mut file = tempfile::tempfile()?;
            serde_json::to_writer(std::io::BufWriter::new(&file), &episode)?;
            file.rewind().map(|()| file)
        };
        let mut command = scratch.command(scorer);
        command
            .stdin(input().map_err(|error| format!("cannot write the scorer's input: {error}"))?);
        let secrets = self.programs.secrets.clone();
        let verdict = background::run(scorer::run(command, scorer.timeout, secrets))
            .await
            .map_err(|what| scratch.describe_failure(scorer::ROLE, scorer, &what))?;
        Ok(Some(verdict))
    }
}
