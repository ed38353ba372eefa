//! What the readers of every format share: making a stored episode out of a file's fields.

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::{Identity, Origin};
use serde_json::{Value, json};

use crate::store::{Cost, StoredEpisode};
use crate::types::{Diagnosis, Ending, HarnessSettings, Setup, SuiteInfo, Task, Transcript};

/// A task whose file does not give its position comes where it first appears.
pub(super) const UNPLACED: i64 = -1;

/// How files are to be imported.
#[derive(Default)]
pub struct Choices {
    /// Each a new name for every suite, or `OLD=NEW`.
    pub suites: Vec<String>,
    /// Which of an Inspect log's scores counts.
    pub scorer: Option<String>,
    /// The lowest score that is a pass.
    pub pass_at: Option<f64>,
}

/// How the variant of a renamed suite starts.
pub fn renamed(name: &str) -> String {
    format!("from {name}")
}

/// Columns and fields that say how a model was run, and that [`Settings`] has no place for.
pub(super) const DETAILS: [&str; 3] = ["quant", "where", "setup"];

pub(super) fn details(fields: impl IntoIterator<Item = (String, String)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given
        .map(|(name, value)| format!("{name} {value}"))
        .collect::<Vec<_>>()
        .join("; ")
}

impl Choices {
    pub(super) fn suite(&self, name: &str, version: u32, variant: &str) -> SuiteInfo {
        let by_name = self
            .suites
            .iter()
            .filter_map(|it| it.split_once('='))
            .find(|(old, _)| *old == name)
            .map(|(_, new)| new);
        let for_all = self
            .suites
            .iter()
            .map(String::as_str)
            .rfind(|it| !it.contains('='));
        match by_name.or(for_all).filter(|new| *new != name) {
            // The old name stays in the variant, since two suites may well share task ids.
            Some(new) => SuiteInfo::imported(
                new.into(),
                version,
                format!("{}, {variant}", renamed(name)).trim_end_matches(", "),
            ),
            None => SuiteInfo::imported(name.into(), version, variant),
        }
    }
}

pub(super) fn setup(
    format: &str,
    model: &str,
    was: Option<Origin>,
    details: String,
    settings: Settings,
) -> Result<Setup> {
    let settings = Settings {
        temperature: settings.temperature.map(|it| it + 0.0),
        ..settings
    };
    settings.check()?;
    let origin = match was {
        Some(imported @ Origin::Imported { .. }) => imported,
        was => Origin::Imported {
            format: format.into(),
            model: model.into(),
            was: was.map(Box::new),
            details,
        },
    };
    Ok(Setup {
        model: Identity {
            name: model.into(),
            origin,
        },
        settings,
        harness: HarnessSettings::with_max_turns(0),
    })
}

/// An episode with no seed, repeat or cost yet. `passed` is `None` for one that has no verdict.
pub(super) fn episode(
    suite: SuiteInfo,
    task: Task,
    setup: Setup,
    mut transcript: Transcript,
    passed: Option<bool>,
    reason: String,
) -> StoredEpisode {
    if passed.is_none() {
        transcript.ending = Ending::Outage {
            cause: reason.clone(),
        };
    }
    let diagnosis = passed
        .map(|passed| Diagnosis::schema_only(&transcript, passed))
        .unwrap_or_default();
    StoredEpisode {
        shown: None,
        key: String::new(),
        suite_id: 0,
        task_id: 0,
        suite,
        task,
        position: UNPLACED,
        superseded: false,
        setup,
        seed: None,
        repeat: 0,
        passed,
        reason,
        metadata: Value::Null,
        transcript,
        diagnosis,
        schema_losses: Vec::new(),
        cost: Cost::default(),
        run: json!({"asked": {}}),
        provenance: Default::default(),
    }
}

/// A time or a price, if it is one.
pub(super) fn amount(value: &Value) -> Option<f64> {
    value.as_f64().filter(|amount| (0.0..1e12).contains(amount))
}

/// A name that a file may give as text or as a number.
pub(super) fn name(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or(value.as_number().map(ToString::to_string))
        .filter(|name| !name.trim().is_empty())
}
