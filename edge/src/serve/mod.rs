//! A local model behind OpenAI's Chat Completions API.
//!
//! Requests are read on one thread and computed on another, where they share steps and cached
//! prefixes as a sweep's episodes do.

mod asked;
mod failure;
mod guard;
mod job;
mod stream;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use edgeval_models::Model;
use edgeval_models::chat::openai;
use edgeval_models::engine::Local;
use edgeval_models::schema::Rewrite;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use self::asked::CompletionRequest;
pub use self::asked::Policy;
use self::failure::Failure;
use self::job::{Engine, Update};
use crate::error::refuse;
use crate::run::rewriting::RewrittenTools;

const MAX_REQUEST_BYTES: usize = 8 << 20;
/// On average over a whole prompt; real text has about four.
const MAX_BYTES_IN_A_TOKEN: usize = 64;
const READING_TIME: Duration = Duration::from_secs(60);

/// An OpenAI-compatible endpoint for one local model.
pub struct Server {
    engine: Engine,
    policy: Policy,
    /// The form in which the model is shown each request's tools.
    rewrite: Rewrite,
    key: Option<String>,
    /// One for each request that may be read, waiting or running at once.
    permits: Arc<Semaphore>,
    queue: usize,
}

type Shared = State<Arc<Server>>;

/// Refuses to serve without a key at an address that other machines can reach.
pub fn check_address(host: IpAddr, key: Option<&str>) -> Result<()> {
    if key.is_none() && !host.is_loopback() {
        refuse!("other machines can reach {host}, so it needs a key; set EDGEVAL_API_KEY");
    }
    Ok(())
}

impl Server {
    /// Starts the model's thread. Without a key, it must listen on a loopback address: see
    /// [`check_address`].
    pub fn new(model: Local, policy: Policy, key: Option<String>, queue: usize) -> Result<Self> {
        Ok(Self {
            engine: Engine::start(model)?,
            policy,
            rewrite: Rewrite::default(),
            key,
            permits: Arc::new(Semaphore::new(queue)),
            queue,
        })
    }

    /// Shows the model rewritten tools, and gives clients calls of their own.
    pub(crate) fn with_rewrite(self, rewrite: Rewrite) -> Self {
        Self { rewrite, ..self }
    }

    /// Answers requests until the program ends.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let server = Arc::new(self);
        let routes = Router::new()
            .route("/v1/chat/completions", post(complete))
            .route("/v1/models", get(models))
            .route("/v1/models/{*name}", get(model))
            .route("/health", get(health))
            .fallback(async || {
                Failure::new(
                    StatusCode::NOT_FOUND,
                    "not_found",
                    "the routes are /v1/chat/completions, /v1/models and /health",
                )
            })
            .layer(axum::middleware::from_fn_with_state(
                server.clone(),
                guard::guard,
            ));
        Ok(axum::serve(listener, routes.with_state(server)).await?)
    }

    fn name(&self) -> &str {
        &self.engine.model.identity().name
    }

    fn card(&self) -> Value {
        json!({
            "id": self.name(),
            "object": "model",
            "created": 0,
            "owned_by": "edgeval",
            "origin": self.engine.model.identity().origin,
        })
    }
}

async fn models(State(server): Shared) -> Json<Value> {
    Json(json!({"object": "list", "data": [server.card()]}))
}

/// There is one model, and it answers to any name.
async fn model(State(server): Shared, Path(_): Path<String>) -> Json<Value> {
    Json(server.card())
}

async fn health(State(server): Shared) -> Json<Value> {
    Json(json!({
        "status": "ok",
        "requests": server.queue - server.permits.available_permits(),
        "queue": server.queue,
    }))
}

async fn read_body(headers: &HeaderMap, body: Body) -> Result<Value, Failure> {
    let too_large = || {
        let message = format!(
            "the request is over the limit of {} MiB",
            MAX_REQUEST_BYTES >> 20
        );
        Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    };
    let declared = headers
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok());
    // A client cannot read an error response while it is still uploading, so a body of
    // up to four times the limit is drained before it is rejected.
    if declared > Some(4 * MAX_REQUEST_BYTES) {
        return Err(too_large());
    }
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut length = 0;
    while length <= 4 * MAX_REQUEST_BYTES
        && let Some(chunk) = chunks.next().await
    {
        let chunk =
            chunk.map_err(|error| Failure::invalid(format!("the request broke off: {error}")))?;
        length += chunk.len();
        if length <= MAX_REQUEST_BYTES {
            bytes.extend_from_slice(&chunk);
        }
    }
    if length > MAX_REQUEST_BYTES {
        return Err(too_large());
    }
    let text = edgeval_models::files::decode(&bytes)
        .ok_or_else(|| Failure::invalid("the request is not UTF-8 text"))?;
    edgeval_models::json::parse(&text)
        .map_err(|error| Failure::invalid(format!("the request is not JSON: {error}")))
}

async fn complete(
    State(server): Shared,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let place = server.permits.clone().try_acquire_owned().map_err(|_| {
        Failure::new(
            StatusCode::TOO_MANY_REQUESTS,
            "queue_full",
            format!("the queue of {} requests is full", server.queue),
        )
    })?;
    let slow = |_| {
        Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            "timeout",
            "the request took too long to arrive",
        )
    };
    let body = tokio::time::timeout(READING_TIME, read_body(&headers, body))
        .await
        .map_err(slow)??;
    let CompletionRequest {
        id,
        mut request,
        limits,
        streams,
        streams_usage,
    } = CompletionRequest::read(&body, &server.policy, &*server.engine.model)?;
    let rewritten = (!server.rewrite.is_as_is()).then(|| {
        let tools = RewrittenTools::new(&request.tools, server.rewrite);
        tools.show_request(&mut request);
        tools
    });
    // Tokenising a hopeless prompt would hold up every other request.
    let context = request.settings.context.unwrap_or(usize::MAX);
    if json!([request.messages, request.tools]).to_string().len() / MAX_BYTES_IN_A_TOKEN > context {
        return Err(Failure::too_long(context, "far more"));
    }
    let mut job = server
        .engine
        .submit(request, rewritten, limits, streams, place);
    // Wait for the first update before responding, so an early error gets its HTTP status.
    Ok(match job.next().await? {
        Update::Done(reply) if !streams => {
            let mut response = openai::write_response(server.name(), &reply);
            response["id"] = id.into();
            Json(response).into_response()
        }
        first => stream::events(
            stream::Chunks::new(id, server.name(), streams_usage),
            first,
            job,
        )
        .into_response(),
    })
}
