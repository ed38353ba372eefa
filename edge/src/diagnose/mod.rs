//! Names each mistake in an episode's calls: its field, its class and its cause.
//!
//! `calls` pairs each call with the [`Expected`] one that it was meant as. `arguments` then walks
//! it beside its schema and its [`Want`], and `misfiled` asks what one slip cost. Like a score, a
//! [`Diagnosis`] is a pure function of the task and the transcript. It never changes the score.

mod align;
mod alignment;
mod arguments;
mod blame;
mod calls;
mod distance;
mod finding;
mod grounding;
mod item_index;
mod layers;
mod location;
mod misfiled;
mod outline;
mod place;
mod rates;
mod regroup;
mod siblings;
mod spread;
#[cfg(test)]
mod tests;
mod unguided;
mod unpassable;
mod violations;
mod want;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use edgeval_models::chat::{SchemaLoss, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::finding::{Blame, Case, Class, Family, Finding};
pub(crate) use self::location::Location;
pub use self::outline::Outline;
pub use self::place::{Place, held, plain_schema, properties, required, within};
pub use self::rates::{Kind, Rates, Share, Split, Spread};
pub use self::unpassable::conflict;
pub use self::want::{Want, same_scalar};
use crate::suite::{Suite, Task};
use crate::transcript::Transcript;

/// The calls that solve a task.
#[derive(Clone, Debug, Default)]
pub struct Expected {
    /// A tool and its arguments, in any order.
    pub calls: Vec<(String, Want)>,
    /// Tools that may be called at will, such as those that look things up.
    pub free: Vec<String>,
    /// Whether some call must be made, though none in particular.
    pub needs_a_call: bool,
}

impl Expected {
    pub fn is_free(&self, tool: &str) -> bool {
        self.free.iter().any(|free| free == tool)
    }

    /// Whether each expected call is among these, and only free ones are beside them.
    pub fn is_met_by(&self, calls: &[&ToolCall]) -> bool {
        // Those that must be paired go first, since a pairing once made is never lost.
        let mut calls = calls.to_vec();
        calls.sort_by_key(|call| self.is_free(&call.name));
        let misfit = |(name, want): &(String, Want), call: &ToolCall| {
            *name != call.name || !want.accepts(&json!(call.arguments))
        };
        let costs: Vec<Vec<usize>> =
            self.calls.iter().map(|wanted| calls.iter().map(|call| misfit(wanted, call).into()).collect()).collect();
        let met: Vec<usize> =
            align::freely(&costs).into_iter().filter(|&(row, at)| costs[row][at] == 0).map(|(_, at)| at).collect();
        met.len() == self.calls.len()
            && (0..calls.len()).all(|at| met.contains(&at) || self.is_free(&calls[at].name))
            && !(self.needs_a_call && calls.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// Every call, in order.
    pub calls: Vec<Attempt>,
    /// The tools that were called.
    pub tools: BTreeMap<String, Outline>,
    /// The tools that should have been.
    pub expected: BTreeSet<String>,
    pub findings: Vec<Finding>,
    /// The one of `findings` but for which a failed episode would have passed.
    pub misfiled: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub tool: String,
    /// Whether this tool's last call, in an earlier turn, had an argument error.
    pub retry: bool,
}

impl Diagnosis {
    pub fn new(
        suite: &dyn Suite,
        task: &Task,
        transcript: &Transcript,
        schema_losses: &[SchemaLoss],
        passed: bool,
    ) -> Result<Self> {
        let (mut diagnosis, mended) = calls::review(task, suite.expected(task)?.as_ref(), transcript);
        for finding in &mut diagnosis.findings {
            let Some(tool) = task.tools.iter().find(|tool| tool.name == finding.tool) else { continue };
            if schema_losses.iter().any(|loss| blame::follows_from(finding, loss, tool)) {
                finding.blame = Blame::Template;
            }
        }
        if !passed && diagnosis.findings.is_empty() {
            diagnosis.findings.extend(suite.objection(task, transcript));
        }
        if !passed {
            diagnosis.misfiled = misfiled::find(suite, task, transcript, &diagnosis, &mended)?;
        }
        Ok(diagnosis)
    }

    pub fn of_call(&self, call: usize) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.call == Some(call))
    }

    /// All that rates need, which is the same for many episodes.
    pub fn pattern(&self) -> Self {
        let findings = self.findings.iter().map(|finding| Finding { case: Case::default(), ..finding.clone() });
        Self { findings: findings.collect(), ..self.clone() }
    }
}

/// The findings in a transcript, with no suite to score it.
pub fn findings(task: &Task, expected: Option<&Expected>, transcript: &Transcript) -> Vec<Finding> {
    calls::review(task, expected, transcript).0.findings
}
