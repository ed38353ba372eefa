//! What the store and the table know of a suite.

use serde::{Deserialize, Serialize};

const IMPORTED: &str = "imported";
pub(crate) const USERS: &str = "user";
const CALLERS_OWN: &str = "library";

/// What identifies a suite in the store and in the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuiteInfo {
    /// The name that its rows are shown under.
    pub name: String,
    /// The built-in kind that can score it again from the store alone.
    pub kind: String,
    /// Raised when tools or scoring change in a way that a task's content does not show.
    pub version: u32,
    /// The options that make results incomparable, in words. Each variant has its own rows.
    pub variant: String,
    /// How likely its answers are to be in training data.
    pub exposure: Exposure,
    /// `None` where one reply is scored, whatever a run allows.
    pub max_turns: Option<u32>,
    /// The group of tasks from which the others' paired drop is measured.
    pub baseline: Option<String>,
}

impl SuiteInfo {
    /// In the variant of a built-in suite, before the name of the file that has its tasks.
    pub(crate) const OWN_REQUESTS: &str = "requests of ";

    /// A suite of the caller's own, at version 1, in which an episode is one reply.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            kind: CALLERS_OWN.into(),
            version: 1,
            variant: String::new(),
            exposure: Exposure::Unknown,
            max_turns: None,
            baseline: None,
        }
    }

    /// The same suite at another version. Raise it when the tools change, so that episodes are run
    /// again.
    pub fn with_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// The same suite, in which a model may give so many replies.
    pub fn with_max_turns(self, max_turns: u32) -> Self {
        Self {
            max_turns: Some(max_turns),
            ..self
        }
    }

    /// A suite that is known only from imported episodes. Its rows never mix with those run here.
    pub fn imported(name: String, version: u32, variant: &str) -> Self {
        let variant = variant
            .strip_suffix(IMPORTED)
            .unwrap_or(variant)
            .trim_end_matches(", ");
        let variant = if variant.is_empty() {
            IMPORTED.into()
        } else {
            format!("{variant}, {IMPORTED}")
        };
        let kind = IMPORTED.into();
        let exposure = Exposure::Unknown;
        Self {
            name,
            kind,
            version,
            variant,
            exposure,
            max_turns: None,
            baseline: None,
        }
    }

    /// Whether it is known only from imported episodes.
    pub fn is_imported(&self) -> bool {
        self.kind == IMPORTED
    }

    /// Whether its tasks come from a user's file that lists them all, so that one which is no
    /// longer there has been removed.
    pub(crate) fn lists_all_tasks(&self) -> bool {
        self.is_users() || (!self.is_imported() && self.variant.contains(Self::OWN_REQUESTS))
    }

    /// Whether it is a user's file or folder.
    pub(crate) fn is_users(&self) -> bool {
        self.kind == USERS
    }

    /// The name, and the variant if there is one.
    pub fn label(&self) -> String {
        if self.variant.is_empty() {
            self.name.clone()
        } else {
            format!("{} ({})", self.name, self.variant)
        }
    }
}

/// How likely a suite's answers are to be in training data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    /// Answers are computed from generated tasks, and published nowhere.
    Low,
    /// Questions and answers are public.
    High,
    /// Nobody has said.
    Unknown,
}
