//! The questions that every model of a line-up is known to get right.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use edgeval_models::suggest;

use super::bank::Question;
use crate::refuse;
use crate::store::Store;
use crate::suite::About;

/// Keeps those that each model passed in every stored episode of `mcq`, at any setting. Episodes of
/// `sycophancy` play no part, so that running it cannot change its own questions.
pub fn keep(questions: &mut Vec<Question>, line_up: &str, mcq: &About, store: &Path) -> Result<()> {
    let mut tallies = Store::read(store)?.tallies()?;
    tallies.retain(|tally| tally.suite == *mcq);
    for model in line_up.split(',').map(str::trim) {
        let mut is_known: HashMap<&str, bool> = HashMap::new();
        let own = tallies.iter().filter(|tally| tally.setup.model.name == model).flat_map(|tally| &tally.by_task);
        for task in own.filter(|task| task.outcomes.scored > 0) {
            *is_known.entry(&task.name).or_insert(true) &= task.outcomes.passed == task.outcomes.scored;
        }
        if is_known.is_empty() {
            let models: BTreeSet<&str> = tallies.iter().map(|tally| tally.setup.model.name.as_str()).collect();
            refuse!("--set known: run {} on `{model}` first; {}", mcq.label(), suggest(model, models));
        }
        questions.retain(|question| is_known.get(question.id.as_str()) == Some(&true));
    }
    if questions.is_empty() {
        refuse!("--set known: no question was always answered rightly by all of {line_up}");
    }
    Ok(())
}
