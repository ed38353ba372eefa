//! Listing, reading and searching a scenario, and handing work to a sub-agent.

use async_trait::async_trait;
use edgeval_models::chat::{Message, Tool};
use serde_json::{Map, Value};

use super::scenario::Scenario;
use crate::types::{SubAgentTask, Task, ToolError, Toolbox};

pub const READ_AT_ONCE: usize = 50;
const MAX_HITS: usize = 100;
/// Before and after the path, on the line above a file's text.
pub const HEADER: [&str; 2] = ["==> ", " <=="];

pub struct ReviewToolbox<'a> {
    pub scenario: &'a Scenario,
    pub task: &'a Task,
    /// A sub-agent's system prompt, tools and turns.
    pub sub_agent: (&'a str, &'a [Tool], u32),
}

fn relative(path: &str) -> &str {
    path.trim().trim_start_matches("./").trim_matches('/')
}

impl ReviewToolbox<'_> {
    fn folders(&self) -> Vec<&str> {
        let mut folders: Vec<&str> = self
            .scenario
            .files
            .keys()
            .filter_map(|path| Some(path.split_once('/')?.0))
            .collect();
        folders.dedup();
        folders
    }

    fn list(&self, folder: &str) -> Result<String, String> {
        let folder = Some(relative(folder)).filter(|folder| !["", "."].contains(folder));
        let is_inside =
            |path: &&String| folder.is_none_or(|folder| path.starts_with(&format!("{folder}/")));
        let paths: Vec<&str> = self
            .scenario
            .files
            .keys()
            .filter(is_inside)
            .map(String::as_str)
            .collect();
        if paths.is_empty() {
            Err(format!(
                "there is no such folder; the folders are: {}",
                self.folders().join(", ")
            ))
        } else {
            Ok(paths.join("\n"))
        }
    }

    fn read(&self, paths: &Value) -> Result<String, String> {
        let paths: Vec<&str> = paths
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(relative)
            .collect();
        if !(1..=READ_AT_ONCE).contains(&paths.len()) {
            return Err(format!("give 1 to {READ_AT_ONCE} paths"));
        }
        let file = |path: &&str| {
            let text = self.scenario.files.get(*path).ok_or_else(|| {
                format!("there is no file {path}, so none was read; list_files gives the paths")
            })?;
            Ok(format!("{}{path}{}\n{text}", HEADER[0], HEADER[1]))
        };
        Ok(paths
            .iter()
            .map(file)
            .collect::<Result<Vec<_>, String>>()?
            .join("\n\n"))
    }

    fn search(&self, wanted: &str) -> Result<String, String> {
        let wanted = wanted.to_lowercase();
        let mut hits = Vec::new();
        if wanted.trim().is_empty() {
            return Err("give some text to find".into());
        }
        for (path, text) in &self.scenario.files {
            let found = text
                .lines()
                .zip(1..)
                .filter(|(line, _)| line.to_lowercase().contains(&wanted));
            hits.extend(found.map(|(line, number): (_, usize)| format!("{path}:{number}: {line}")));
        }
        Ok(match hits.len() {
            0 => "No line has that.".into(),
            1..=MAX_HITS => hits.join("\n"),
            count => format!(
                "{}\n{} more lines are not shown.",
                hits[..MAX_HITS].join("\n"),
                count - MAX_HITS
            ),
        })
    }
}

#[async_trait]
impl Toolbox for ReviewToolbox<'_> {
    async fn call(
        &mut self,
        name: &str,
        arguments: &Map<String, Value>,
    ) -> Result<String, ToolError> {
        let text = |key: &str| {
            arguments
                .get(key)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let answer = match name {
            "list_files" => self.list(text("folder")),
            "read_files" => self.read(arguments.get("paths").unwrap_or(&Value::Null)),
            "search" => self.search(text("text")),
            _ => Ok("The report is delivered.".into()),
        };
        answer.map_err(|why| ToolError::Refused(format!("Error: {why}.")))
    }

    // Older programs call it by this name.
    fn errand(&self, name: &str, arguments: &Map<String, Value>) -> Option<SubAgentTask> {
        self.sub_agent_task(name, arguments)
    }

    fn sub_agent_task(&self, name: &str, arguments: &Map<String, Value>) -> Option<SubAgentTask> {
        let (system, tools, max_turns) = self.sub_agent;
        let content = arguments.get("instructions")?.as_str()?.to_owned();
        let messages = vec![
            Message::System {
                content: system.into(),
            },
            Message::User { content },
        ];
        (name == "delegate").then(|| SubAgentTask {
            messages,
            tools: tools.to_vec(),
            max_turns,
        })
    }

    /// With sub-agents, no one context need hold the files.
    fn material(&self) -> Option<String> {
        let listed = self.list("").unwrap_or_default();
        if self.task.tools.iter().any(|tool| tool.name == "delegate") {
            return Some(listed);
        }
        let files = self.scenario.files.iter().map(|(path, text)| {
            format!("\"{path}\", {}{path}{}\n{text}\n\n", HEADER[0], HEADER[1])
        });
        Some(listed + &files.collect::<String>())
    }
}
