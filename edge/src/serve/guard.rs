//! Who may use the server.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use edgeval_models::digest::sha256;

use super::Shared;
use super::failure::Failure;

fn is_loopback(address: &str) -> bool {
    address
        .parse::<Uri>()
        .ok()
        .as_ref()
        .and_then(Uri::host)
        .is_some_and(|host| {
            host.eq_ignore_ascii_case("localhost")
                || host
                    .trim_matches(['[', ']'])
                    .parse::<IpAddr>()
                    .is_ok_and(|ip| ip.is_loopback())
        })
}

/// A web page in the user's browser can reach the loopback address, but not under these names.
fn is_local(headers: &HeaderMap) -> bool {
    [header::HOST, header::ORIGIN]
        .iter()
        .filter_map(|name| headers.get(name))
        .all(|it| it.to_str().is_ok_and(is_loopback))
}

/// Hashes are compared, so that the time taken says nothing about the key.
fn has_key(headers: &HeaderMap, key: &str) -> bool {
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|it| it.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && sha256(given.trim()) == sha256(key)
    })
}

pub async fn guard(
    State(server): Shared,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    match &server.key {
        Some(key) if !has_key(request.headers(), key) => Err(Failure::new(
            StatusCode::UNAUTHORIZED,
            "invalid_api_key",
            "the key is missing or wrong",
        )),
        None if !is_local(request.headers()) => Err(Failure::new(
            StatusCode::FORBIDDEN,
            "not_local",
            "without a key, the server answers only to localhost",
        )),
        _ => Ok(next.run(request).await),
    }
}
