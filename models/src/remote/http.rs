//! Posting JSON, with bounded retries, and with the key kept out of all that comes back.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use reqwest::{Client, Response, redirect};
use serde_json::Value;

use super::api_error;
use crate::download::with_causes;
use crate::json::{DEEPEST, depth, items};
use crate::{Error, Result, random};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_BODY: usize = 32 << 20;
const QUOTED_CHARACTERS: usize = 400;
/// A shorter key, such as `none` or `ollama`, is a placeholder that a model may well write.
const SHORTEST_SECRET: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// Further attempts after the first.
    pub retries: u32,
    /// For one attempt.
    pub timeout: Duration,
}

impl Default for Patience {
    /// A board's server can take many minutes over one long reply.
    fn default() -> Self {
        Self { retries: 3, timeout: Duration::from_secs(1800) }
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
    Json(Value),
    Refused {
        /// The server's whole answer.
        said: String,
        /// The same, shortened for people.
        cause: String,
    },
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

/// A reply that is cut inside an emoji can hold half of a UTF-16 pair, which JSON parsers refuse.
fn without_surrogates(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut whole, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        whole.extend([before, if is_lone { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    whole + rest
}

/// The pause that the server asks for. Gemini puts it in the body.
fn retry_after(headers: &HeaderMap, body: &Value) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let span = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let until =
        |text| Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    let in_body =
        || items(&body["error"]["details"]).find_map(|it| span(it["retryDelay"].as_str()?.strip_suffix('s')?, 1.0));
    (header("retry-after-ms").and_then(|text| span(text, 1e-3)))
        .or_else(|| header("retry-after").and_then(|text| span(text, 1.0).or_else(|| until(text))))
        .or_else(in_body)
}

/// Up to a quarter is taken off at random, so that requests that failed together do not return together.
fn backoff(retries: u32) -> Duration {
    let full = FIRST_PAUSE.saturating_mul(1 << retries.min(16)).min(LONGEST_BACKOFF);
    full.mul_f64(1.0 - random::unit(RandomState::new().hash_one(retries)) / 4.0)
}

/// OpenRouter and OpenAI can put an error in an answer whose status is 200.
fn status_within(body: &Value) -> Option<u16> {
    let error = [&body["error"], &body["choices"][0]["error"]].into_iter().find(|error| !error.is_null())?;
    Some(match &error["code"] {
        Value::Number(code) => code.as_u64().filter(|code| (400..600).contains(code)).map_or(500, |code| code as u16),
        Value::String(code) if !["server_error", "rate_limit_exceeded"].contains(&code.as_str()) => 400,
        _ => 500,
    })
}

impl Endpoint {
    pub fn new(
        url: String,
        headers: Vec<(&'static str, String)>,
        key: Option<String>,
        patience: Patience,
    ) -> Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("edgeval/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(patience.timeout);
        let client = client.build().map_err(|error| Error::Fatal(with_causes(&error)))?;
        Ok(Self { client, url, headers, key, retries: patience.retries })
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

    async fn attempt(&self, body: &Value) -> Result<Result<Answer>, Retry> {
        let request = self
            .headers
            .iter()
            .fold(self.client.post(&self.url), |request, (name, value)| request.header(*name, value));
        let response =
            request.json(body).send().await.map_err(|error| Retry { cause: with_causes(&error), after: None })?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut said = body_of(response).await.map_err(|cause| Retry { cause, after: None })?;
        // Some servers echo the key.
        let without_key = |text: &str| {
            self.key.iter().fold(text.to_owned(), |text, key| {
                text.replace(key, "[key]").replace(&key.replace('/', "\\/"), "[key]")
            })
        };
        if self.key.as_ref().is_some_and(|key| key.len() >= SHORTEST_SECRET) {
            said = without_key(&said);
        }
        let json: Option<Value> = serde_json::from_str(&said)
            .or_else(|_| serde_json::from_str(&without_surrogates(&said)))
            .ok()
            .filter(|json| depth(json) <= DEEPEST);
        let after = retry_after(&headers, json.as_ref().unwrap_or(&Value::Null));
        let status = match json {
            _ if !status.is_success() => status.as_u16(),
            Some(json) => match status_within(&json) {
                Some(status) => status,
                None => return Ok(Ok(Answer::Json(json))),
            },
            None => {
                return Err(Retry {
                    cause: format!("{} sent no JSON: {}", self.url, Self::quote(&without_key(&said))),
                    after,
                });
            }
        };
        let cause = format!("{} answered {status}: {}", self.url, Self::quote(&without_key(&said)));
        // Asking again would give the model a second chance, and hide its mistake.
        if !(matches!(status, 400 | 500) && api_error::is_unreadable_call(&said)) {
            if let Some(why) = api_error::fatal_reason(status, &said) {
                return Ok(Err(Error::Fatal(format!("{why}: {cause}"))));
            }
            let advice = headers.get("x-should-retry").map(|advice| advice == "true");
            if advice.unwrap_or(matches!(status, 408 | 409 | 429 | 500..)) {
                return Err(Retry { cause, after });
            }
        }
        Ok(Ok(Answer::Refused { said, cause }))
    }

    pub async fn post(&self, body: &Value) -> Result<Answer> {
        let mut retries = 0;
        loop {
            match self.attempt(body).await {
                Ok(answer) => return answer,
                Err(Retry { cause, .. }) if retries == self.retries => {
                    return Err(Error::Outage(format!("{cause} (after {} attempts)", retries + 1)));
                }
                Err(Retry { after, .. }) => {
                    tokio::time::sleep(after.unwrap_or(backoff(retries)).min(LONGEST_PAUSE)).await
                }
            }
            retries += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        assert_eq!(
            without_surrogates(r"\ud83d\ude00 \ud83d \\ud83d \é \ude00\"),
            "\\ud83d\\ude00 \u{fffd} \\\\ud83d \\é \u{fffd}\\"
        );
    }

    #[test]
    fn a_pause_is_read_in_each_form_that_servers_give_it() {
        let pause = |headers: &[(&'static str, &str)], body: Value| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            retry_after(&headers, &body).map(|pause| pause.as_secs_f64())
        };
        assert_eq!(pause(&[("retry-after", "9"), ("retry-after-ms", "250")], json!(null)), Some(0.25));
        assert_eq!(pause(&[("retry-after", "1.5")], json!(null)), Some(1.5));
        assert_eq!(pause(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")], json!(null)), Some(0.0));
        let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
        assert!(pause(&[("retry-after", &tomorrow)], json!(null)) > Some(80_000.0));
        assert_eq!(pause(&[], json!({"error": {"details": [{}, {"retryDelay": "12s"}]}})), Some(12.0));
        for nonsense in ["-1", "NaN", "1e99", "soon"] {
            assert_eq!(pause(&[("retry-after", nonsense)], json!(null)), None);
        }
        assert!((1.5..=2.0).contains(&backoff(2).as_secs_f64()) && backoff(99) <= LONGEST_BACKOFF);
    }
}
