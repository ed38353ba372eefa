//! Posting JSON, with bounded retries, and with the key kept out of every message.

use std::time::Duration;

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Response, StatusCode};
use serde_json::Value;

use crate::download::with_causes;
use crate::{Error, Result};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A board's server can take many minutes over one long reply.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1800);
const LARGEST_BODY: usize = 32 << 20;
const QUOTED_CHARACTERS: usize = 400;

pub struct Endpoint {
    client: Client,
    url: String,
    key: Option<String>,
}

/// An answer that asking again would not change.
pub enum Answer {
    Json(Value),
    /// The server refused this request, and said this.
    Refused(String),
}

struct Retry {
    cause: String,
    after: Option<Duration>,
}

async fn body_of(mut response: Response) -> Result<String, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| with_causes(&error))? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_BODY {
            return Err(format!("the answer is over the limit of {} MiB", LARGEST_BODY >> 20));
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

impl Endpoint {
    pub fn new(url: String, key: Option<String>) -> Result<Self> {
        let client = Client::builder().connect_timeout(CONNECT_TIMEOUT).timeout(REPLY_TIMEOUT).build();
        Ok(Self { client: client.map_err(|error| Error::Fatal(with_causes(&error)))?, url, key })
    }

    /// The start of a server's text, without the key, which some servers echo.
    pub fn quote(&self, text: &str) -> String {
        let text = self.key.as_ref().map_or_else(|| text.to_owned(), |key| text.replace(key, "[key]"));
        text.trim().chars().take(QUOTED_CHARACTERS).collect()
    }

    async fn attempt(&self, body: &Value) -> Result<Result<Answer>, Retry> {
        let mut request = self.client.post(&self.url).json(body);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let response = request.send().await.map_err(|error| Retry { cause: with_causes(&error), after: None })?;
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        let (status, after) =
            (response.status(), seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()));
        let text = body_of(response).await.map_err(|cause| Retry { cause, after })?;
        let cause = format!("{} answered {status}: {}", self.url, self.quote(&text));
        match status {
            _ if status.is_success() => {
                serde_json::from_str(&text).map(|json| Ok(Answer::Json(json))).map_err(|_| Retry { cause, after })
            }
            StatusCode::UNAUTHORIZED | StatusCode::PAYMENT_REQUIRED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                Ok(Err(Error::Fatal(cause)))
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => {
                Err(Retry { cause, after })
            }
            _ if status.is_server_error() => Err(Retry { cause, after }),
            _ => Ok(Ok(Answer::Refused(cause))),
        }
    }

    pub async fn post(&self, body: &Value) -> Result<Answer> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.attempt(body).await {
                Ok(answer) => return answer,
                Err(Retry { cause, .. }) if attempts == ATTEMPTS => {
                    return Err(Error::Outage(format!("{cause} (after {ATTEMPTS} attempts)")));
                }
                Err(Retry { after, .. }) => {
                    tokio::time::sleep(after.unwrap_or(FIRST_PAUSE * (1 << (attempts - 1))).min(LONGEST_PAUSE)).await
                }
            }
        }
    }
}
