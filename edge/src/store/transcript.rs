//! The JSON in which an episode's conversations are stored.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::types::Transcript;

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    transcript: &'a Transcript,
    #[serde(skip_serializing_if = "Option::is_none")]
    shown: Option<&'a Transcript>,
}

/// The part of a body that a [`Transcript`] has no field for.
#[derive(Deserialize)]
struct Beside {
    shown: Option<Transcript>,
}

pub(super) fn write_body(transcript: &Transcript, shown: Option<&Transcript>) -> Result<String> {
    Ok(serde_json::to_string(&Body { transcript, shown })?)
}

/// The conversation as the model had it, where its tools were rewritten.
pub(super) fn read_shown(body: &str) -> Result<Option<Transcript>> {
    Ok(serde_json::from_str::<Beside>(body)?.shown)
}
