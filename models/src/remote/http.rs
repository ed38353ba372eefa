//! Posting JSON, with bounded retries, and with the key kept out of all that comes back.

use std::time::{Duration, Instant, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, Response, redirect};
use serde_json::Value;
use tracing::debug;

use super::api_error;
use crate::download::with_causes;
use crate::json::{self, MAX_DEPTH, depth, items};
use crate::{Error, Receipt, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 32 << 20;
const QUOTED_CHARACTERS: usize = 400;
/// The end of the message about a request that was retried in vain.
const ATTEMPTS: &str = "attempts)";

/// Whether an outage with this cause was a passing failure, and no refusal.
pub fn ran_out_of_retries(cause: &str) -> bool {
    cause.contains(ATTEMPTS)
}
/// A shorter key, such as `none` or `ollama`, is a placeholder that a model may well write.
const MIN_SECRET_LENGTH: usize = 10;

/// How long and how often a server is tried.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// Further attempts after the first.
    pub retries: u32,
    /// For one attempt.
    pub timeout: Duration,
}

impl Default for RetryPolicy {
    /// A board's server can take many minutes over one long reply.
    fn default() -> Self {
        Self {
            retries: 3,
            timeout: Duration::from_secs(1800),
        }
    }
}

pub struct Endpoint {
    client: Client,
    url: String,
    headers: Vec<(&'static str, String)>,
    key: Option<String>,
    retries: u32,
}

/// An answer that asking again would not change.
pub enum Answer {
    Json {
        response: Value,
        /// The same, as it was written.
        text: String,
    },
    Refused {
        status: u16,
        /// The server's whole answer.
        said: String,
        /// The same, shortened for people.
        cause: String,
    },
}

/// A failed attempt that is worth making again.
#[derive(Debug, thiserror::Error)]
enum Transient {
    #[error("{}", with_causes(.0))]
    Connection(#[from] reqwest::Error),
    #[error("the answer is over the limit of {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("{url} sent no JSON: {quoted}")]
    NotJson {
        url: String,
        quoted: String,
        retry_after: Option<Duration>,
    },
    #[error("{cause}")]
    Status {
        status: u16,
        cause: String,
        retry_after: Option<Duration>,
    },
}

impl Transient {
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::NotJson { retry_after, .. } | Self::Status { retry_after, .. } => *retry_after,
            Self::Connection(_) | Self::TooLarge => None,
        }
    }
}

async fn body_of(mut response: Response) -> Result<String, Transient> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_BODY_BYTES {
            return Err(Transient::TooLarge);
        }
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// The pause that the server asks for. Gemini puts it in the body.
fn retry_after(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let span =
        |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until = |text| {
        Some(
            httpdate::parse_http_date(text)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    let in_body = || {
        items(&body["error"]["details"])
            .find_map(|it| span(it["retryDelay"].as_str()?.strip_suffix('s')?, 1.0))
    };
    (header("retry-after-ms").and_then(|text| span(text, 1e-3)))
        .or_else(|| header("retry-after").and_then(|text| span(text, 1.0).or_else(|| until(text))))
        .or_else(in_body)
}

/// OpenRouter and OpenAI can put an error in an answer whose status is 200.
fn status_within(body: &Value) -> Option<u16> {
    let error = [&body["error"], &body["choices"][0]["error"]]
        .into_iter()
        .find(|error| !error.is_null())?;
    Some(match &error["code"] {
        Value::Number(code) => code
            .as_u64()
            .filter(|code| (400..600).contains(code))
            .map_or(500, |code| code as u16),
        Value::String(code)
            if !["server_error", "rate_limit_exceeded"].contains(&code.as_str()) =>
        {
            400
        }
        _ => 500,
    })
}

impl Endpoint {
    pub fn new(
        url: String,
        headers: Vec<(&'static str, String)>,
        key: Option<String>,
        retry_policy: RetryPolicy,
    ) -> Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("edgeval/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(retry_policy.timeout);
        let client = client
            .build()
            .map_err(|error| Error::Fatal(with_causes(&error)))?;
        Ok(Self {
            client,
            url,
            headers,
            key,
            retries: retry_policy.retries,
        })
    }

    /// The start of a server's text.
    pub fn quote(text: &str) -> String {
        text.split_whitespace()
            .flat_map(|word| word.chars().chain([' ']))
            .take(QUOTED_CHARACTERS)
            .collect::<String>()
            .trim_end()
            .into()
    }

    /// Some servers echo the key.
    fn without_key(&self, text: &str) -> String {
        let Some(key) = &self.key else {
            return text.into();
        };
        text.replace(key, "[key]")
            .replace(&key.replace('/', "\\/"), "[key]")
    }

    fn with_headers(&self, request: RequestBuilder) -> RequestBuilder {
        let add =
            |request: RequestBuilder, (name, value): &(&str, String)| request.header(*name, value);
        self.headers.iter().fold(request, add)
    }

    /// Asks the server about itself, once and briefly. Many servers have no such route, so any
    /// failure is `None`.
    pub async fn look_up(&self, url: &str, body: Option<&Value>) -> Option<Value> {
        let request = match body {
            Some(body) => self.client.post(url).json(body),
            None => self.client.get(url),
        };
        let request = self.with_headers(request).timeout(LOOK_UP_TIMEOUT);
        let response = request.send().await.and_then(Response::error_for_status);
        let response = response
            .inspect_err(|error| debug!(url, cause = with_causes(error), "a look-up failed"))
            .ok()?;
        json::parse(&self.without_secret(body_of(response).await.ok()?)).ok()
    }

    /// The text without the key, unless that is only a placeholder.
    fn without_secret(&self, text: String) -> String {
        match &self.key {
            Some(key) if key.len() >= MIN_SECRET_LENGTH => self.without_key(&text),
            _ => text,
        }
    }

    /// The inner error is one that no further attempt would mend.
    async fn attempt(&self, body: &Value) -> Result<Result<Answer>, Transient> {
        let request = self.with_headers(self.client.post(&self.url).json(body));
        let response = request.send().await?;
        let status = response.status();
        let headers = response.headers().clone();
        let said = self.without_secret(body_of(response).await?);
        let json: Option<Value> = json::parse(&said)
            .ok()
            .filter(|json| depth(json) <= MAX_DEPTH);
        let retry_after = retry_after(&headers, json.as_ref().unwrap_or(&Value::Null));
        let quoted = || Self::quote(&self.without_key(&said));
        let status = match json {
            _ if !status.is_success() => status.as_u16(),
            Some(json) => match status_within(&json) {
                Some(status) => status,
                None => {
                    return Ok(Ok(Answer::Json {
                        response: json,
                        text: said,
                    }));
                }
            },
            None => {
                return Err(Transient::NotJson {
                    url: self.url.clone(),
                    quoted: quoted(),
                    retry_after,
                });
            }
        };
        let cause = format!("{} answered {status}: {}", self.url, quoted());
        // Asking again would give the model a second chance, and hide its mistake.
        let is_a_result = api_error::is_unreadable_call(status, &said)
            || api_error::lost_the_prompt(&said)
            || api_error::stop_reason(&said).is_some();
        if is_a_result {
            return Ok(Ok(Answer::Refused {
                status,
                said,
                cause,
            }));
        }
        if let Some(why) = api_error::fatal_reason(status, &said) {
            return Ok(Err(Error::Fatal(format!("{why}: {cause}"))));
        }
        let advice = headers.get("x-should-retry").map(|advice| advice == "true");
        if advice.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)) {
            return Err(Transient::Status {
                status,
                cause,
                retry_after,
            });
        }
        Ok(Ok(Answer::Refused {
            status,
            said,
            cause,
        }))
    }

    /// Notes in `receipt` how long the answered attempt took, and how many failed before it.
    pub async fn post(&self, body: &Value, receipt: &mut Receipt) -> Result<Answer> {
        // Jitter adds up to as much again, so that requests that failed together do not return
        // together.
        let backoff = ExponentialBuilder::new()
            .with_min_delay(FIRST_PAUSE / 2)
            .with_max_delay(MAX_BACKOFF / 2)
            .with_max_times(self.retries as usize)
            .with_jitter();
        let timed_attempt = || async {
            let started = Instant::now();
            let answer = self.attempt(body).await?;
            Ok::<_, Transient>((answer, started.elapsed()))
        };
        let outcome = timed_attempt
            .retry(backoff)
            .adjust(|failure, planned| {
                Some(failure.retry_after().unwrap_or(planned?).min(MAX_PAUSE))
            })
            .notify(|failure, pause| {
                receipt.retries += 1;
                debug!(?pause, cause = failure.to_string(), "retrying a request")
            })
            .await;
        let (answer, elapsed) = outcome.map_err(|failure| {
            Error::Outage(format!(
                "{failure} (after {} {ATTEMPTS}",
                u64::from(self.retries) + 1
            ))
        })?;
        receipt.elapsed = Some(elapsed);
        answer
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pause_is_read_in_each_form_that_servers_give_it() {
        let pause = |headers: &[(&'static str, &str)], body: Value| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            retry_after(&headers, &body).map(|pause| pause.as_secs_f64())
        };
        assert_eq!(
            pause(
                &[("retry-after", "9"), ("retry-after-ms", "250")],
                json!(null)
            ),
            Some(0.25)
        );
        assert_eq!(pause(&[("retry-after", "1.5")], json!(null)), Some(1.5));
        assert_eq!(
            pause(
                &[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")],
                json!(null)
            ),
            Some(0.0)
        );
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert!(pause(&[("retry-after", &tomorrow)], json!(null)) > Some(80_000.0));
        assert_eq!(
            pause(
                &[],
                json!({"error": {"details": [{}, {"retryDelay": "12s"}]}})
            ),
            Some(12.0)
        );
        for nonsense in ["-1", "NaN", "1e99", "soon"] {
            assert_eq!(pause(&[("retry-after", nonsense)], json!(null)), None);
        }
    }
}
