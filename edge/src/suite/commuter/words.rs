//! The suite's text in one language.

use anyhow::Result;
use edgeval_models::chat::Tool;
use edgeval_prompts::commuter::{ENGLISH, ITALIAN};
use serde::Deserialize;

use crate::error::refuse;

#[derive(Deserialize)]
pub struct Prompts {
    #[serde(skip)]
    pub language: String,
    /// Whether `tools.save` is the flat one.
    #[serde(skip)]
    pub is_flat: bool,
    pub system: String,
    pub arguments: Arguments,
    pub tools: Tools,
    pub results: Results,
    pub requests: Requests,
}

#[derive(Deserialize)]
pub struct Arguments {
    pub name: String,
    pub stop: String,
    pub time: String,
    pub line: String,
    pub trip: String,
    pub legs: String,
    pub from: String,
    pub to: String,
    pub reason: String,
}

#[derive(Deserialize)]
pub struct Tools {
    pub search: Tool,
    pub departures: Tool,
    pub trip: Tool,
    pub save: Tool,
    flat_save: Tool,
    pub impossible: Tool,
}

#[derive(Deserialize)]
pub struct Results {
    pub station: String,
    pub no_station: String,
    pub departure: String,
    pub no_departure: String,
    pub trip: String,
    pub arrives_earlier: String,
    pub no_boarding: String,
    pub no_alighting: String,
    pub recorded: String,
    pub unknown_station: String,
    pub unknown_trip: String,
    pub unknown_line: String,
    pub bad_time: String,
}

#[derive(Deserialize)]
pub struct Requests {
    pub first: Vec<String>,
    pub deadline: Vec<String>,
    pub last: Vec<String>,
    pub window_first: Vec<String>,
    pub window_last: Vec<String>,
    pub direct: Vec<String>,
    pub one_change: Vec<String>,
    pub line: Vec<String>,
}

impl Prompts {
    pub fn new(language: &str, shape: &str) -> Result<Self> {
        let mut words: Self = match language {
            "it" => toml::from_str(ITALIAN)?,
            "en" => toml::from_str(ENGLISH)?,
            _ => refuse!("--set lang={language}: use it or en"),
        };
        match shape {
            "nested" => {}
            "flat" => (words.is_flat, words.tools.save) = (true, words.tools.flat_save.clone()),
            _ => refuse!("--set shape={shape}: use nested or flat"),
        }
        Ok(Self {
            language: language.to_owned(),
            ..words
        })
    }
}

impl Tools {
    pub fn all(&self) -> Vec<Tool> {
        [
            &self.search,
            &self.departures,
            &self.trip,
            &self.save,
            &self.impossible,
        ]
        .map(Tool::clone)
        .into()
    }
}

/// Replaces each `{name}` in one pass, so that braces in a value stay as they are.
pub fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut parts = template.split('{');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
        text += values
            .iter()
            .find(|(known, _)| *known == name)
            .map_or("", |(_, value)| value);
        text += rest;
    }
    text
}
