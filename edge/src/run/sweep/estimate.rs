//! What the episodes that are left of a row are likely to cost.

use edgeval_models::Origin;
use edgeval_models::chat::{Reply, Usage};
use edgeval_models::prices::Prices;

use super::Count;
use crate::analysis::Tally;

const BYTES_PER_TOKEN: u64 = 4;
/// Guesses for a suite that no model has been run on.
const REPLIES_IN_A_CONVERSATION: u64 = 5;
const TOKENS_IN_A_REPLY: u64 = 200;
const TOKENS_IN_A_RESULT: u64 = 200;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub dollars: f64,
    /// What it rests on, in words.
    pub basis: &'static str,
}

/// The tokens of one average episode, going by its prompt. Each turn reads all the earlier ones.
fn guessed_usage(count: &Count) -> Usage {
    let episodes = count.missing as u64;
    let conversations = count.missing_conversations as u64;
    let later = REPLIES_IN_A_CONVERSATION - 1;
    let replies = episodes + conversations * later;
    let prompt = count.missing_prompt_bytes as u64 / BYTES_PER_TOKEN / episodes;
    let history = later * (later + 1) / 2 * (TOKENS_IN_A_REPLY + TOKENS_IN_A_RESULT);
    Usage {
        input_tokens: (replies * prompt + conversations * history) / episodes,
        output_tokens: replies * TOKENS_IN_A_REPLY / episodes,
        ..Usage::default()
    }
}

/// The tokens of one average episode of these rows.
fn measured_usage(rows: &[&Tally]) -> Option<Usage> {
    let counted = || rows.iter().filter(|row| row.usage.input_tokens > 0);
    let episodes: u64 = counted().map(|row| row.scored()).sum();
    let all: Usage = counted().map(|row| row.usage).sum();
    Some(Usage {
        input_tokens: all.input_tokens.checked_div(episodes)?,
        output_tokens: all.output_tokens.checked_div(episodes)?,
        ..Usage::default()
    })
}

impl Estimate {
    /// `None` for a model that is not served, or whose price is not known.
    pub fn of(count: &Count, stored: &[Tally], prices: &Prices) -> Option<Self> {
        let origin = &count.setup.model.origin;
        if !matches!(origin, Origin::Remote { .. }) {
            return None;
        }
        let estimate = |each: f64, basis| Self {
            dollars: each * count.missing as f64,
            basis,
        };
        if count.missing == 0 {
            return Some(estimate(0.0, "nothing to run"));
        }
        let mut rows: Vec<&Tally> = stored.iter().filter(|it| it.suite == count.suite).collect();
        rows.retain(|row| row.scored() > 0);
        let own = rows.iter().filter(|row| row.setup.model.origin == *origin);
        let paid = own.filter_map(|row| Some((row.cost.dollars?, row.scored())));
        if let Some((dollars, episodes)) = paid.reduce(|a, b| (a.0 + b.0, a.1 + b.1)) {
            return Some(estimate(dollars / episodes as f64, "its stored episodes"));
        }
        let (usage, basis) = match measured_usage(&rows) {
            Some(usage) => (usage, "the tokens of stored episodes"),
            None => (guessed_usage(count), "a guess from the prompts"),
        };
        let reply = Reply {
            usage,
            ..Reply::default()
        };
        Some(estimate(
            prices.dollars(origin, [&reply].into_iter())?,
            basis,
        ))
    }
}
