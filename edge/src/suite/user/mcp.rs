//! A client of one MCP server, on standard input and output or on streamable HTTP.

use std::process::Stdio;
use std::time::Duration;

use edgeval_models::chat::Tool;
use edgeval_models::json::{without_lone_surrogates, without_nan};
use rmcp::model::{CallToolRequestParams, ErrorCode, ProtocolVersion};
use rmcp::service::{RoleClient, RunningService, ServiceError};
use rmcp::transport::IntoTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClientTransport, StreamableHttpClientTransportConfig,
};
use rmcp::{ClientLifecycleMode, ClientServiceExt};
use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use super::mcp_results::text;
use super::programs::Address;
use crate::cleanup::Group;
use crate::types::ToolError;

/// The limit on one message from the server.
const MAX_MESSAGE_LENGTH: usize = 32 << 20;
/// Starting an interpreter may take far longer than any call is allowed to.
const LEAST_TO_START: Duration = Duration::from_secs(60);

/// How long a server has to save its state, once its input is closed.
const TIME_TO_END: Duration = Duration::from_secs(3);
/// The start of the error for a server that says nothing.
pub const TOO_SLOW: &str = "did not start within";
const PIPE_BYTES: usize = 64 << 10;

/// How a connection is opened. Revision 2026-07-28 did away with `initialize`.
#[derive(Clone, Copy, PartialEq)]
pub enum Handshake {
    Initialize,
    Discover,
}

pub struct Server {
    service: RunningService<RoleClient, ()>,
    time_limit: Duration,
    process: Option<(Child, Group)>,
}

/// What a server offers.
pub struct Listing {
    pub tools: Vec<Tool>,
    /// The names of the tools that say that they change nothing.
    pub read_only: Vec<String>,
    pub instructions: Option<String>,
}

/// Passes a server's lines on as JSON that rmcp can read. It skips any other line, and the call
/// would then seem to hang.
async fn relay(output: ChildStdout, mut pipe: DuplexStream) -> std::io::Result<()> {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut output).take(MAX_MESSAGE_LENGTH as u64 + 1);
        let length = limited.read_until(b'\n', &mut line).await?;
        if length == 0 || length > MAX_MESSAGE_LENGTH {
            return Ok(());
        }
        let line = String::from_utf8_lossy(&line);
        let line = without_lone_surrogates(&line);
        pipe.write_all(without_nan(&line).as_bytes()).await?;
    }
}

impl Server {
    async fn open<E: std::error::Error + Send + Sync + 'static, A>(
        transport: impl IntoTransport<RoleClient, E, A>,
        handshake: Handshake,
        time_limit: Duration,
    ) -> Result<Self, String> {
        let lifecycle = match handshake {
            Handshake::Initialize => ClientLifecycleMode::Initialize,
            Handshake::Discover => ClientLifecycleMode::Discover {
                preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            },
        };
        let allowed = time_limit.max(LEAST_TO_START);
        let service = timeout(allowed, ().serve_with_lifecycle(transport, lifecycle))
            .await
            .map_err(|_| format!("{TOO_SLOW} {allowed:?}"))?;
        Ok(Self {
            service: service.map_err(|error| format!("did not start: {error}"))?,
            time_limit,
            process: None,
        })
    }

    pub async fn start(
        mut command: Command,
        handshake: Handshake,
        time_limit: Duration,
    ) -> Result<Self, String> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command
            .process_group(0)
            .spawn()
            .map_err(|error| format!("cannot be started: {error}"))?;
        let (Some(id), Some(input), Some(output)) =
            (child.id(), child.stdin.take(), child.stdout.take())
        else {
            return Err("ended at once".into());
        };
        let group = Group::led_by(id);
        let (lines, pipe) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(relay(output, pipe));
        let transport =
            AsyncRwTransport::new_client(lines, input).with_max_line_length(2 * MAX_MESSAGE_LENGTH);
        let mut server = Self::open(transport, handshake, time_limit).await?;
        server.process = Some((child, group));
        Ok(server)
    }

    pub async fn connect(
        address: Address,
        handshake: Handshake,
        time_limit: Duration,
    ) -> Result<Self, String> {
        // It fails only where the program has chosen a provider already.
        #[expect(
            deprecated,
            reason = "every other connection uses ring, which cross-compiles"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = StreamableHttpClientTransportConfig::with_uri(address.url)
            .custom_headers(address.headers)
            .max_sse_event_size(MAX_MESSAGE_LENGTH)
            .max_json_response_size(MAX_MESSAGE_LENGTH);
        let transport = StreamableHttpClientTransport::from_config(config);
        Self::open(transport, handshake, time_limit).await
    }

    pub async fn list(&self) -> Result<Listing, String> {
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
        let instructions = self
            .service
            .peer_info()
            .and_then(|it| it.instructions.clone());
        Ok(Listing {
            tools: listed.iter().map(tool).collect(),
            read_only: read_only.map(|tool| tool.name.to_string()).collect(),
            instructions: instructions.filter(|text| !text.trim().is_empty()),
        })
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
        if let Some((mut child, _group)) = self.process {
            let _ = timeout(TIME_TO_END, child.wait()).await;
        }
    }
}
