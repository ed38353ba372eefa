//! What a row of the table is.

use edgeval_models::Origin;
use edgeval_models::chat::Effort;
use edgeval_models::json::joined;
use edgeval_models::schema::Rewrite;
use serde::Serialize;
use serde_json::{Value, json};

use crate::store::{EpisodeSummary, StoredEpisode};
use crate::text::short;
use crate::types::{Setup, SuiteInfo};

/// Enough to tell rows apart, in a report that has several records for each.
pub const BRIEF_FIELDS: [&str; 13] = [
    "suite",
    "model",
    "temperature",
    "variant",
    "quant",
    "thinking",
    "decoding",
    "setup",
    "effort",
    "where",
    "schema",
    "system",
    "label",
];

/// A setup, as the table and exports describe it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SetupIdentity {
    pub model: String,
    pub temperature: Option<f64>,
    /// The device or the provider, or else `scripted` or `imported`.
    #[serde(rename = "where")]
    pub place: String,
    pub imported: bool,
    pub details: Option<String>,
    pub quant: Option<String>,
    /// `native`, `prompted` or `server`.
    pub calls: Option<&'static str>,
    pub call_format: Option<String>,
    pub thinking: Option<bool>,
    pub effort: Option<Effort>,
    /// `free` or `constrained`, where that is known.
    pub decoding: Option<&'static str>,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
    pub min_p: Option<f64>,
    pub max_tokens: Option<usize>,
    pub context: Option<usize>,
    pub max_turns: Option<u32>,
    pub schema: Rewrite,
    /// The name of the file that `--system` gave.
    pub system: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_sha256: Option<String>,
    pub label: Option<String>,
    /// Set where another model answered to the same name before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_as: Option<String>,
    /// The start of the setup's hash.
    #[serde(rename = "setup")]
    pub id: String,
    pub origin: Origin,
}

/// A suite's variant with a setup.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RowIdentity {
    pub suite: String,
    #[serde(flatten)]
    pub setup: SetupIdentity,
    pub variant: String,
    pub suite_version: u32,
    /// The server's name for the model that answered, where that is known.
    pub served: Option<String>,
    /// The suite with its variant, for people.
    #[serde(skip)]
    pub suite_label: String,
    /// Whether any row beside it has a rewrite. If none has, `as-is` goes without saying.
    #[serde(skip)]
    pub shows_schema: bool,
}

impl SetupIdentity {
    pub fn of(setup: &Setup) -> Self {
        let settings = &setup.settings;
        let origin = &setup.model.origin;
        let system = setup.harness.system.as_ref();
        let mut identity = Self {
            model: setup.model.name.clone(),
            temperature: settings.temperature,
            place: "imported".into(),
            imported: false,
            details: None,
            quant: None,
            calls: None,
            call_format: None,
            thinking: settings.thinking,
            effort: settings.effort,
            decoding: Some(if settings.constrained {
                "constrained"
            } else {
                "free"
            }),
            top_k: settings.top_k,
            top_p: settings.top_p,
            min_p: settings.min_p,
            max_tokens: settings.max_tokens,
            context: settings.context,
            max_turns: setup.harness.max_turns.filter(|turns| *turns > 0),
            schema: setup.harness.schema,
            system: system.map(|it| it.name.clone()),
            system_sha256: system.map(|it| it.sha256.clone()),
            label: setup.harness.label.clone(),
            served_as: setup.harness.served_as.clone(),
            id: short(&setup.hash()).into(),
            origin: origin.clone(),
        };
        match origin.first() {
            Origin::Local {
                device,
                quant,
                call_format,
                prompted,
                ..
            } => {
                identity.place = device.clone();
                identity.quant = Some(quant.clone());
                identity.calls = Some(if *prompted { "prompted" } else { "native" });
                identity.call_format = Some(call_format.clone());
            }
            Origin::Remote { provider, .. } => {
                identity.place = provider.clone();
                identity.calls = Some("server");
            }
            Origin::Scripted { .. } => identity.place = "scripted".into(),
            // Another harness may have constrained the model without saying so.
            Origin::Imported { .. } if !settings.constrained => identity.decoding = None,
            Origin::Imported { .. } => {}
        }
        if let Origin::Imported { details, .. } = origin {
            identity.imported = true;
            identity.details = Some(details.clone());
            // A script must never pass for a model.
            if !origin.is_scripted() {
                identity.place = "imported".into();
            }
        }
        identity
    }
}

impl RowIdentity {
    pub fn of(suite: &SuiteInfo, setup: &Setup) -> Self {
        Self {
            suite: suite.name.clone(),
            setup: SetupIdentity::of(setup),
            variant: suite.variant.clone(),
            suite_version: suite.version,
            served: setup.harness.served_as.clone(),
            suite_label: suite.label(),
            shows_schema: !setup.harness.schema.is_as_is(),
        }
    }

    /// Its [`BRIEF_FIELDS`], as JSON.
    pub fn brief(&self) -> Value {
        let mut all = json!(self);
        BRIEF_FIELDS
            .into_iter()
            .map(|field| (field, all[field].take()))
            .collect()
    }
}

/// The CSV columns of records that have the `BRIEF_FIELDS` and their `own`.
pub fn brief_fields_and(own: &str) -> Vec<String> {
    let (first, last) = BRIEF_FIELDS.split_at(3);
    let all = first
        .iter()
        .copied()
        .chain(own.split_whitespace())
        .chain(last.iter().copied());
    all.map(String::from).collect()
}

/// The fields that identify an episode and give its verdict.
pub fn episode_summary(episode: &StoredEpisode) -> Value {
    summary_fields(&episode.summary(), &SetupIdentity::of(&episode.setup))
}

/// The same, for an episode that has not been read whole.
pub fn summary_fields(episode: &EpisodeSummary, setup: &SetupIdentity) -> Value {
    let identity = json!({
        "episode": episode.key,
        "suite": episode.suite,
        "variant": episode.variant,
        "task": episode.task,
    });
    let verdict = json!({
        "seed": episode.seed,
        "repeat": episode.repeat,
        "passed": episode.passed,
        "errored": episode.passed.is_none() && episode.ending != "unfit",
        "ending": episode.ending,
        "reason": episode.reason,
        "marks": episode.metadata,
    });
    joined(joined(identity, json!(setup)), verdict)
}
