//! The questions that every model of a line-up is known to get right.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use edgeval_models::suggest;

use super::bank::Question;
use crate::error::refuse;
use crate::suite::Options;
use crate::types::SuiteInfo;

/// Keeps those that each model passed in every stored episode of `mcq`, at any setting. Episodes of
/// `sycophancy` play no part, so that running it cannot change its own questions.
pub fn keep(
    questions: &mut Vec<Question>,
    line_up: &str,
    mcq: &SuiteInfo,
    options: &Options,
) -> Result<()> {
    let results = options.past_results(mcq)?;
    for model in line_up.split(',').map(str::trim) {
        let mut is_known: HashMap<&str, bool> = HashMap::new();
        for result in results
            .iter()
            .filter(|result| result.model == model && result.passes.out_of > 0)
        {
            *is_known.entry(&result.task).or_insert(true) &=
                result.passes.count == result.passes.out_of;
        }
        if is_known.is_empty() {
            let models: BTreeSet<&str> =
                results.iter().map(|result| result.model.as_str()).collect();
            refuse!(
                "--set known: run {} on `{model}` first; {}",
                mcq.label(),
                suggest(model, models)
            );
        }
        questions.retain(|question| is_known.get(question.id.as_str()) == Some(&true));
    }
    if questions.is_empty() {
        refuse!("--set known: no question was always answered rightly by all of {line_up}");
    }
    Ok(())
}
