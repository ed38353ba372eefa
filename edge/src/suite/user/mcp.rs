//! A client of one MCP server on standard input and output.

use std::process::Stdio;
use std::time::Duration;

use edgeval_models::chat::Tool;
use rmcp::model::{CallToolRequestParams, CallToolResult, ErrorCode};
use rmcp::service::{RoleClient, RunningService, ServiceError, ServiceExt};
use rmcp::transport::TokioChildProcess;
use serde_json::{Map, Value};
use tokio::process::Command;
use tokio::time::timeout;

use crate::cleanup::Group;
use crate::types::ToolError;

/// The limit on one message from the server.
const MAX_MESSAGE_LENGTH: usize = 32 << 20;
/// Starting an interpreter may take far longer than any call is allowed to.
const LEAST_TO_START: Duration = Duration::from_secs(60);

pub struct Server {
    service: RunningService<RoleClient, ()>,
    time_limit: Duration,
    _group: Option<Group>,
}

fn text(result: &CallToolResult) -> String {
    let part = |block: &rmcp::model::ContentBlock| {
        block
            .as_text()
            .map_or("[content that is not text]".into(), |it| it.text.clone())
    };
    match &result.structured_content {
        Some(value) if result.content.is_empty() => value.to_string(),
        _ => result
            .content
            .iter()
            .map(part)
            .collect::<Vec<_>>()
            .join("\n"),
    }
}

impl Server {
    pub async fn start(command: Command, log: Stdio, time_limit: Duration) -> Result<Self, String> {
        let builder = TokioChildProcess::builder(command)
            .stderr(log)
            .max_line_length(MAX_MESSAGE_LENGTH);
        let (child, _) = builder
            .spawn()
            .map_err(|error| format!("cannot be started: {error}"))?;
        let allowed = time_limit.max(LEAST_TO_START);
        let _group = child.id().map(Group::led_by);
        let service = timeout(allowed, ().serve(child))
            .await
            .map_err(|_| format!("did not start within {allowed:?}"))?;
        Ok(Self {
            service: service.map_err(|error| format!("did not start: {error}"))?,
            time_limit,
            _group,
        })
    }

    /// The tools, and the names of those that say that they change nothing.
    pub async fn tools(&self) -> Result<(Vec<Tool>, Vec<String>), String> {
        let listed = timeout(self.time_limit, self.service.list_all_tools())
            .await
            .map_err(|_| "did not list its tools in time")?;
        let listed = listed.map_err(|error| format!("did not list its tools: {error}"))?;
        let read_only = listed.iter().filter(|tool| {
            tool.annotations.as_ref().and_then(|it| it.read_only_hint) == Some(true)
        });
        let tool = |tool: &rmcp::model::Tool| Tool {
            name: tool.name.to_string(),
            description: tool.description.as_deref().unwrap_or_default().to_owned(),
            parameters: Value::Object((*tool.input_schema).clone()),
        };
        Ok((
            listed.iter().map(tool).collect(),
            read_only.map(|tool| tool.name.to_string()).collect(),
        ))
    }

    pub async fn call(
        &self,
        name: String,
        arguments: Map<String, Value>,
    ) -> Result<String, ToolError> {
        let call = self
            .service
            .call_tool(CallToolRequestParams::new(name.clone()).with_arguments(arguments));
        match timeout(self.time_limit, call).await {
            Ok(Ok(result)) if result.is_error == Some(true) => {
                Err(ToolError::Refused(text(&result)))
            }
            Ok(Ok(result)) => Ok(text(&result)),
            Ok(Err(ServiceError::McpError(error))) if error.code == ErrorCode::INVALID_PARAMS => {
                Err(ToolError::Refused(error.message.into()))
            }
            Ok(Err(error)) => Err(ToolError::Outage(format!("failed in `{name}`: {error}"))),
            Err(_) => Err(ToolError::Outage(format!(
                "did not answer `{name}` within {:?}",
                self.time_limit
            ))),
        }
    }

    /// Closes its input and waits for it to end, killing it and its children if they do not.
    pub async fn stop(self) {
        // However it ends, it has already answered every call.
        let _ = self.service.cancel().await;
    }
}
