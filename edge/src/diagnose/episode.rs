//! The diagnosis of a whole episode.

use anyhow::Result;
use edgeval_models::chat::SchemaLoss;

use super::{blame, calls, misfiled};
use crate::types::{Blame, Diagnosis, ExpectedCalls, Finding, Suite, Task, Transcript};

impl Diagnosis {
    /// Names the mistakes in an episode that has been scored.
    pub fn new(
        suite: &dyn Suite,
        task: &Task,
        transcript: &Transcript,
        schema_losses: &[SchemaLoss],
        passed: bool,
    ) -> Result<Self> {
        let (mut diagnosis, mended) =
            calls::review(task, suite.expected(task)?.as_ref(), transcript);
        for finding in &mut diagnosis.findings {
            let Some(tool) = task.tools.iter().find(|tool| tool.name == finding.tool) else {
                continue;
            };
            if schema_losses
                .iter()
                .any(|loss| blame::follows_from(finding, loss, tool))
            {
                finding.blame = Blame::Template;
            }
        }
        if !passed && diagnosis.findings.is_empty() {
            diagnosis
                .findings
                .extend(suite.explain_failure(task, transcript));
        }
        if !passed {
            diagnosis.misfiled = misfiled::find(suite, task, transcript, &diagnosis, &mended)?;
        }
        Ok(diagnosis)
    }
}

/// The findings in a transcript, with no suite to score it.
pub fn findings(
    task: &Task,
    expected: Option<&ExpectedCalls>,
    transcript: &Transcript,
) -> Vec<Finding> {
    calls::review(task, expected, transcript).0.findings
}
