//! One reply that is being written: its draws, and how probable they were.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use super::super::grammar_matcher::GrammarMatcher;
use super::super::sampler::{Distributions, Sampler};
use super::super::{DEFAULT_CONTEXT, DEFAULT_MAX_TOKENS};
use crate::chat::{Finish, Likelihood, Scope};
use crate::{Result, bad_input};

pub struct Job {
    pub id: u64,
    pub sampler: Sampler,
    /// Set for constrained decoding.
    pub grammar: Option<GrammarMatcher>,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    pub context: usize,
    /// A hash of the task's id. Replies to one task are the best drafts for each other.
    pub task: u64,
    /// Of the tokens so far, if it is wanted.
    pub likelihood: Option<Likelihood>,
    /// Tokens to take in place of drawing any (teacher forcing). `max_tokens` must be their number.
    pub forced: Vec<u32>,
}

pub struct Output {
    /// With the stop token, if there was one.
    pub tokens: Vec<u32>,
    pub finish: Finish,
    pub likelihood: Option<Likelihood>,
}

pub type Draws = VecDeque<Result<u32>>;

/// What jobs must have in common to have the same distributions after the same tokens.
#[derive(PartialEq)]
struct Conditions {
    scope: Scope,
    /// The grammar's hash, and the place from which it has followed the tokens.
    grammar: Option<(u64, usize)>,
}

/// The logits after one token, which all the jobs of a branch draw from.
pub struct Row {
    logits: Vec<f32>,
    distributions: Mutex<Vec<(Conditions, Arc<Distributions>)>>,
}

impl Row {
    pub fn new(logits: Vec<f32>) -> Self {
        Self {
            logits,
            distributions: Mutex::default(),
        }
    }

    fn distributions(
        &self,
        conditions: Conditions,
        make: impl FnOnce() -> Result<Distributions>,
    ) -> Result<Arc<Distributions>> {
        let mut known = self
            .distributions
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = known.iter().find(|(other, _)| *other == conditions) {
            return Ok(found.clone());
        }
        let made = Arc::new(make()?);
        known.push((conditions, made.clone()));
        Ok(made)
    }
}

impl Job {
    /// A job that samples freely, and keeps no likelihood.
    pub fn new(id: u64, sampler: Sampler, prompt_tokens: usize) -> Self {
        let settings = &sampler.settings;
        Self {
            id,
            grammar: None,
            prompt_tokens,
            max_tokens: settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
            context: settings.context.unwrap_or(DEFAULT_CONTEXT),
            task: 0,
            likelihood: None,
            forced: Vec::new(),
            sampler,
        }
    }

    /// Why the reply ends with this token, if it does. `length` counts the prompt too.
    pub fn finish(&self, token: u32, length: usize, stop_tokens: &[u32]) -> Option<Finish> {
        if stop_tokens.contains(&token) {
            Some(Finish::Stop)
        } else if length + 1 - self.prompt_tokens >= self.max_tokens {
            Some(Finish::Length)
        } else if length + 1 >= self.context {
            Some(Finish::ContextFull)
        } else {
            None
        }
    }

    /// `masked` is the row less what the grammar rules out.
    fn distributions(&self, row: &Row, masked: &[f32]) -> Result<Option<Arc<Distributions>>> {
        let Some(Likelihood { scope, .. }) = &self.likelihood else {
            return Ok(None);
        };
        let conditions = Conditions {
            scope: scope.clone(),
            grammar: (self.grammar.as_ref()).map(|it| (it.hash(), self.prompt_tokens)),
        };
        let make = || match &self.grammar {
            None => Ok(Distributions::new(masked, scope)),
            Some(grammar) => {
                Distributions::with_redraws(masked, scope, |likeliest| grammar.refused(likeliest))
            }
        };
        row.distributions(conditions, make).map(Some)
    }

    fn take_forced(&mut self, token: u32, vocab: usize) -> Result<u32> {
        let is_allowed = match &mut self.grammar {
            _ if token as usize >= vocab => false,
            Some(grammar) => grammar.accept(token)?,
            None => true,
        };
        if !is_allowed {
            return Err(bad_input!("the model could not have written token {token}"));
        }
        Ok(token)
    }

    /// The token at this position of the reply.
    fn next_token(&mut self, row: &Row, position: usize) -> Result<u32> {
        let mut logits = Cow::from(&row.logits);
        if let Some(grammar) = &mut self.grammar {
            grammar.mask(logits.to_mut())?;
        }
        let distributions = self.distributions(row, &logits)?;
        let sample = |logits: &[f32]| self.sampler.sample(logits, position);
        let token = match (self.forced.get(position), &mut self.grammar) {
            (Some(&token), _) => self.take_forced(token, logits.len())?,
            (None, Some(grammar)) => grammar.draw_masked(logits.into_owned(), sample)?,
            (None, None) => sample(&logits),
        };
        if let Some((likelihood, distributions)) = self.likelihood.as_mut().zip(distributions) {
            likelihood.multiply(distributions.log_p(token, row.logits[token as usize]));
        }
        Ok(token)
    }

    /// One token from each row, up to and including the first that ends the reply or differs from
    /// the draft. `length` counts the tokens so far, with the prompt.
    pub fn draw(
        &mut self,
        rows: &[Row],
        draft: &[u32],
        length: usize,
        stop_tokens: &[u32],
    ) -> Draws {
        let mut draws = Draws::new();
        for (at, row) in rows.iter().enumerate() {
            let drawn = self.next_token(row, length + at - self.prompt_tokens);
            let follows = drawn.as_ref().is_ok_and(|&token| {
                draft.get(at) == Some(&token)
                    && self.finish(token, length + at, stop_tokens).is_none()
            });
            draws.push_back(drawn);
            if !follows {
                break;
            }
        }
        draws
    }
}
