//! What a row of the table was run with.

use edgeval_models::chat::Settings;
use edgeval_models::digest::sha256;
use edgeval_models::schema::Rewrite;
use edgeval_models::{Identity, Origin};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::SystemPrompt;

/// The settings that the harness applies itself, so that no model can drop them.
///
/// A new one must not be serialised at its default. It then enters an episode's key only where it
/// is used, and every older key stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HarnessSettings {
    /// Replies that a model may give. In what a user asks for, `None` is the suite's own number.
    /// In a row it is always set, and is 0 where an imported file did not say.
    pub max_turns: Option<u32>,
    /// What a server calls its model, where another model answered to the same name before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_as: Option<String>,
    /// The form in which the model is shown its tools.
    #[serde(default, skip_serializing_if = "Rewrite::is_as_is")]
    pub schema: Rewrite,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system: Option<SystemPrompt>,
    /// The user's own name for a run, which keeps it apart from one that is otherwise the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// A model with the settings that it really used. With a suite's variant, it is a row of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: Identity,
    pub settings: Settings,
    #[serde(flatten)]
    pub harness: HarnessSettings,
}

impl HarnessSettings {
    pub fn with_max_turns(max_turns: u32) -> Self {
        Self {
            max_turns: Some(max_turns),
            ..Self::default()
        }
    }
}

impl Setup {
    /// The setup's part of an episode's key. The model's name is no part of it.
    pub fn hash(&self) -> String {
        let mut parts = vec![
            json!(self.model.origin),
            json!(self.settings),
            json!(self.max_turns()),
        ];
        let mut later_settings = json!(self.harness).as_object().cloned().unwrap_or_default();
        later_settings.shift_remove("max_turns");
        if let Some(system) = &self.harness.system {
            later_settings.insert("system".into(), json!(system.sha256));
        }
        if !later_settings.is_empty() {
            parts.push(later_settings.into());
        }
        sha256(json!(parts).to_string())
    }

    pub fn max_turns(&self) -> u32 {
        self.harness.max_turns.unwrap_or(0)
    }

    pub fn is_local(&self) -> bool {
        matches!(self.model.origin, Origin::Local { .. })
    }
}
