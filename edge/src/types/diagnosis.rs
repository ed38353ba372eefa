//! The mistakes in one episode, as they are stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Case, Finding, Outline};

/// The mistakes in one episode's calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// Every call, in order.
    pub calls: Vec<Attempt>,
    /// The tools that were called.
    pub tools: BTreeMap<String, Outline>,
    /// The tools that should have been.
    pub expected: BTreeSet<String>,
    /// The mistakes, in the order of their calls.
    pub findings: Vec<Finding>,
    /// The one of `findings` but for which a failed episode would have passed.
    pub misfiled: Option<usize>,
}

/// One call of an episode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The tool that it was for.
    pub tool: String,
    /// Whether this tool's last call, in an earlier turn, had an argument error.
    pub retry: bool,
}

impl Diagnosis {
    /// The findings in one call.
    pub fn of_call(&self, call: usize) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .filter(move |finding| finding.call == Some(call))
    }

    /// Adds the diagnosis of a later part of the same episode. Whether one slip cost the whole
    /// episode is left for the caller to say.
    pub(crate) fn append(&mut self, later: Self) {
        let earlier_calls = self.calls.len();
        self.findings
            .extend(later.findings.into_iter().map(|finding| Finding {
                call: finding.call.map(|call| earlier_calls + call),
                ..finding
            }));
        self.calls.extend(later.calls);
        self.tools.extend(later.tools);
        self.expected.extend(later.expected);
    }

    /// All that rates need, which is the same for many episodes.
    pub fn pattern(&self) -> Self {
        let findings = self.findings.iter().map(|finding| Finding {
            case: Case::default(),
            ..finding.clone()
        });
        Self {
            findings: findings.collect(),
            ..self.clone()
        }
    }
}
