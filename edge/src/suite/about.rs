//! What the store and the table know of a suite.

use serde::{Deserialize, Serialize};

use super::{BUILT_IN, Columns, Entry};

const IMPORTED: &str = "imported";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub name: String,
    /// The [`Entry`] that restores it.
    pub kind: String,
    /// Raised when tools or scoring change in a way that a task's content does not show.
    pub version: u32,
    /// The options that make results incomparable, in words. Each variant has its own rows.
    pub variant: String,
    pub exposure: Exposure,
    /// `None` where one reply is scored, whatever a run allows.
    pub max_turns: Option<u32>,
    /// The group of tasks from which the others' paired drop is measured.
    pub baseline: Option<String>,
}

impl About {
    /// A suite that is known only from imported episodes. Its rows never mix with those run here.
    pub fn imported(name: String, version: u32, variant: &str) -> Self {
        let variant = variant.strip_suffix(IMPORTED).unwrap_or(variant).trim_end_matches(", ");
        let variant = if variant.is_empty() { IMPORTED.into() } else { format!("{variant}, {IMPORTED}") };
        let (kind, exposure) = (IMPORTED.into(), Exposure::Unknown);
        Self { name, kind, version, variant, exposure, max_turns: None, baseline: None }
    }

    fn entry(&self) -> Option<&'static Entry> {
        BUILT_IN.iter().find(|entry| entry.name == if self.is_imported() { &self.name } else { &self.kind })
    }

    pub fn columns(&self) -> Option<Columns> {
        self.entry()?.columns
    }

    /// Unless a run asks for another number.
    pub fn repeats(&self) -> u32 {
        self.entry().map_or(1, |entry| entry.repeats)
    }

    pub fn is_imported(&self) -> bool {
        self.kind == IMPORTED
    }

    /// The name, and the variant if there is one.
    pub fn label(&self) -> String {
        if self.variant.is_empty() { self.name.clone() } else { format!("{} ({})", self.name, self.variant) }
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
    Unknown,
}
