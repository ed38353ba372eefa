//! The suite's text in one language.

use anyhow::Result;
use edgeval_prompts::nesting::{ENGLISH, ITALIAN};
use serde::Deserialize;

use crate::error::refuse;

#[derive(Deserialize)]
pub struct Prompts {
    pub system: String,
    #[serde(rename = "domain")]
    pub domains: Vec<Domain>,
}

#[derive(Deserialize)]
pub struct Domain {
    pub id: String,
    pub tool: String,
    pub description: String,
    /// The names of the levels, from the outside in.
    pub wrapper: String,
    pub list: String,
    pub item: String,
    pub group: String,
    pub intros: Vec<String>,
    /// The one field that is not an item's.
    pub header: Field,
    /// `first` and `second` look alike, and both take these values.
    pub pair_values: Vec<String>,
    /// Whether `first` must come before `second`, as times do.
    pub ordered: bool,
    pub first: Field,
    pub second: Field,
    /// Stands in for `second` where the fields are not to look alike.
    pub other: Field,
    pub count: Field,
    pub choice: Field,
    pub optional: Field,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Field {
    pub name: String,
    pub description: String,
    /// How a request gives the value, which goes in place of `{}`.
    pub phrase: String,
    pub values: Vec<String>,
    pub least: usize,
    pub most: usize,
}

impl Prompts {
    pub fn in_language(code: &str) -> Result<Self> {
        match code {
            "en" => Ok(toml::from_str(ENGLISH)?),
            "it" => Ok(toml::from_str(ITALIAN)?),
            _ => refuse!("--set lang={code}: use en or it"),
        }
    }
}
