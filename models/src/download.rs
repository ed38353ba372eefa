//! Fetching files over HTTP, with a progress bar and resume.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use backon::{BackoffBuilder, BlockingRetryable, ExponentialBuilder};
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{RANGE, RETRY_AFTER};
use tracing::debug;

use crate::digest::sha256_of_file;
use crate::{Error, Result, bad_input, files, progress};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::download::*;

const RETRIES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(120);

fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_max_times(RETRIES)
}

/// Whether `HF_HUB_OFFLINE` forbids downloads.
pub fn offline_by_environment() -> bool {
    files::variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
}

/// An error with all its causes; reqwest's own text leaves them out.
pub(crate) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// An HTTP client for files.
pub struct Downloader {
    client: Client,
    token: Option<String>,
}

/// What is known about a file beforehand.
#[derive(Default)]
pub struct ExpectedFile<'a> {
    /// Its length in bytes.
    pub size: Option<u64>,
    /// Its hash, in hexadecimal.
    pub sha256: Option<&'a str>,
    /// The most to accept where the size is not known.
    pub limit: Option<u64>,
}

impl Downloader {
    /// The token goes only to the hosts asked; reqwest drops it on a redirect elsewhere.
    pub fn new(token: Option<String>) -> Result<Self> {
        let seconds = files::variable("HF_HUB_DOWNLOAD_TIMEOUT")
            .and_then(|seconds| seconds.parse().ok())
            .unwrap_or(60);
        let client = Client::builder()
            .user_agent(concat!("edgeval/", env!("CARGO_PKG_VERSION")))
            .timeout(Duration::from_secs(seconds));
        Ok(Self {
            client: client
                .build()
                .map_err(|error| Error::Fatal(with_causes(&error)))?,
            token,
        })
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let request = match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        };
        request
            .send()
            .map_err(|error| Error::Outage(with_causes(&error)))
    }

    /// Sends one request, with no retry.
    pub fn get(&self, url: &str) -> Result<Response> {
        self.send(self.client.get(url))
    }

    /// Asks again while the server says that it is busy.
    pub(crate) fn get_patiently(&self, url: &str) -> Result<Response> {
        for pause in backoff().build() {
            let response = self.get(url)?;
            let status = response.status();
            if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
                return Ok(response);
            }
            let asked = response.headers().get(RETRY_AFTER);
            let seconds = asked.and_then(|it| it.to_str().ok()?.parse().ok());
            let pause = seconds.map_or(pause, Duration::from_secs).min(MAX_PAUSE);
            debug!(?pause, %status, "retrying a request to the hub");
            std::thread::sleep(pause);
        }
        self.get(url)
    }

    fn append(
        &self,
        url: &str,
        file: &mut File,
        path: &Path,
        expected: &ExpectedFile,
    ) -> Result<()> {
        let unwritable = |error| Error::writing(path, error);
        let mut have = file.metadata().map_err(unwritable)?.len();
        if Some(have) == expected.size {
            return Ok(());
        }
        // Without a known size, the file may have changed since the last attempt.
        let resume = have > 0 && expected.size.is_some_and(|size| have < size);
        let request = self.client.get(url);
        let mut response = self.send(if resume {
            request.header(RANGE, format!("bytes={have}-"))
        } else {
            request
        })?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT if resume => {}
            StatusCode::OK => have = file.set_len(0).map(|()| 0).map_err(unwritable)?,
            status if status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS => {
                return Err(bad_input!("the server answered {status}"));
            }
            status => return Err(Error::Outage(format!("the server answered {status}"))),
        }
        let name = url.rsplit('/').next().unwrap_or(url);
        let bar = progress::bytes(
            &format!("downloading {name}"),
            expected.size.or(response.content_length()),
        );
        let mut buffer = vec![0; 1 << 20];
        loop {
            bar.set_position(have);
            let count = response
                .read(&mut buffer)
                .map_err(|error| Error::Outage(with_causes(&error)))?;
            have += count as u64;
            match expected.size.or(expected.limit) {
                Some(most) if have > most => {
                    return Err(bad_input!("the server sent more than {most} bytes"));
                }
                _ if count > 0 => file.write_all(&buffer[..count]).map_err(unwritable)?,
                _ if expected.size.is_some_and(|size| have < size) => {
                    return Err(Error::Outage(format!("it was cut off at byte {have}")));
                }
                _ => return Ok(()),
            }
        }
    }

    /// Downloads `url` to `path`, unless that exists. An interrupted download carries on.
    pub fn save(&self, url: &str, path: &Path, expected: &ExpectedFile) -> Result<()> {
        let saved = files::complete(path, |file, partial| {
            (|| self.append(url, file, partial, expected))
                .retry(backoff())
                .when(|error| matches!(error, Error::Outage(_)))
                .notify(|error, pause| {
                    debug!(?pause, cause = error.to_string(), "retrying a download")
                })
                .call()?;
            match expected.sha256 {
                Some(hash) if sha256_of_file(partial)? != hash => {
                    file.set_len(0)
                        .map_err(|error| Error::writing(partial, error))?;
                    Err(Error::Outage(
                        "its SHA-256 is not the published one, so it was discarded; try again"
                            .into(),
                    ))
                }
                _ => Ok(()),
            }
        });
        saved.map_err(|error| error.within(format!("cannot download {url}")))
    }
}
