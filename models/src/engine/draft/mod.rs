//! Speculative decoding by n-gram matching, with no draft model.
//!
//! A draft token is what followed the reply's last tokens before: in its own prompt, in other replies
//! (running, finished or stored), or in an example call of one of its tools. It is accepted only if the
//! sampler picks that same token, so a rejected one never reaches the output: it only wastes one row
//! (token position) of a forward pass.

mod ngrams;
mod overhead;

use std::collections::HashSet;
use std::str::FromStr;

use self::ngrams::{CONTEXTS, MAX_VOTES, Ngrams};
pub use self::overhead::{measure_once, measure_overhead};

/// Longer matches in the prompt are trusted as much as one of this length.
const MAX_MATCH_LENGTH: usize = 8;
const VOTE_COUNTS: usize = MAX_VOTES as usize + 1;
/// The kinds of evidence: each length of a match in the prompt, then each context with each count
/// of votes.
const KINDS: usize = MAX_MATCH_LENGTH + CONTEXTS.len() * VOTE_COUNTS;

/// Whether to decode speculatively, with draft tokens from the context.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Drafting {
    /// Speculate only when the measured step cost and the acceptance rate so far
    /// predict a speed-up.
    #[default]
    Auto,
    /// Speculate whenever prompt lookup finds a match, whatever it costs.
    On,
    /// Never.
    Off,
}

impl FromStr for Drafting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "on" => Ok(Self::On),
            "off" => Ok(Self::Off),
            _ => Err("use auto, on or off".into()),
        }
    }
}

/// A reply that is being written.
#[derive(Clone, Copy)]
pub struct Sequence<'a> {
    /// The prompt, then the reply so far.
    pub tokens: &'a [u32],
    pub prompt_tokens: usize,
    /// A hash of the task's id.
    pub task: u64,
}

impl Sequence<'_> {
    fn reply(&self) -> &[u32] {
        &self.tokens[self.prompt_tokens..]
    }
}

#[derive(Clone, Copy)]
struct Guess {
    token: u32,
    /// The kind of evidence for it.
    kind: usize,
}

/// How often guesses of one kind have been right.
#[derive(Clone, Copy, Default)]
struct Acceptance {
    right: u32,
    tried: u32,
}

impl Acceptance {
    fn rate(self) -> f64 {
        f64::from(self.right + 1) / f64::from(self.tried + 2)
    }

    fn record(&mut self, was_right: bool) {
        // Halving keeps the record to the recent past.
        if self.tried == 1024 {
            self.right /= 2;
            self.tried /= 2;
        }
        self.right += u32::from(was_right);
        self.tried += 1;
    }
}

pub struct Drafter {
    /// The fixed cost of a forward pass (mostly reading the weights), as a multiple of
    /// the cost of one more token in the batch.
    overhead: f64,
    ngrams: Ngrams,
    /// The hashes of the tools whose example calls it has seen.
    known_tools: HashSet<u64>,
    acceptance: [Acceptance; KINDS],
}

/// What followed the longest, and then the latest, earlier match of the end of `tokens`.
fn prompt_lookup(tokens: &[u32]) -> Option<Guess> {
    let after_last = (1..tokens.len()).filter(|&at| tokens.get(at - 1) == tokens.last());
    let matches = after_last.map(|at| {
        let before = tokens[..at].iter().rev().zip(tokens.iter().rev());
        let same = before
            .take(4 * MAX_MATCH_LENGTH)
            .take_while(|(a, b)| a == b);
        (same.count(), tokens[at])
    });
    let (length, token) = matches.max_by_key(|(length, _)| *length)?;
    Some(Guess {
        token,
        kind: length.min(MAX_MATCH_LENGTH) - 1,
    })
}

impl Drafter {
    pub fn new(overhead: f64) -> Self {
        Self {
            overhead,
            ngrams: Ngrams::default(),
            known_tools: HashSet::new(),
            acceptance: [Acceptance::default(); KINDS],
        }
    }

    pub fn clear_history(&mut self) {
        self.ngrams = Ngrams::default();
        self.known_tools.clear();
    }

    /// Learns a whole reply to this task, or to any.
    pub fn add_reply(&mut self, reply: &[u32], task: Option<u64>) {
        for (at, &token) in reply.iter().enumerate() {
            self.ngrams.add(&reply[..at], task, token);
        }
    }

    /// Learns a call of a tool, unless it has seen one with this hash.
    pub fn add_tool(&mut self, hash: u64, example_call: impl FnOnce() -> Vec<u32>) {
        if self.known_tools.insert(hash) {
            self.add_reply(&example_call(), None);
        }
    }

    fn guesses(&self, sequence: Sequence) -> Vec<Guess> {
        let mut guesses = Vec::from_iter(prompt_lookup(sequence.tokens));
        for (context, majority) in self.ngrams.lookup(sequence.reply(), sequence.task) {
            guesses.push(Guess {
                token: majority.token,
                kind: MAX_MATCH_LENGTH + context * VOTE_COUNTS + usize::from(majority.votes),
            });
        }
        guesses
    }

    /// Learns the tokens that have just been drawn after a sequence, at once, so that replies which are
    /// still running draft for each other. Guesses are marked whether or not they were drafted.
    pub fn observe(&mut self, sequence: Sequence, drawn: &[u32]) {
        for guess in self.guesses(sequence) {
            self.acceptance[guess.kind].record(drawn.contains(&guess.token));
        }
        for &token in drawn {
            self.ngrams
                .add(sequence.reply(), Some(sequence.task), token);
        }
    }

    /// The likeliest next token, with the chance that it is right.
    pub fn guess(&self, sequence: Sequence) -> Option<(u32, f64)> {
        let guesses = self.guesses(sequence).into_iter();
        let rated = guesses.map(|guess| (guess.token, self.acceptance[guess.kind].rate()));
        rated.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Whether a token with this chance of being accepted is worth a place in a step, which has so many
    /// `rows`, of which so many are expected to be `useful`. It is if it raises the useful rows for each
    /// unit of the step's cost.
    pub fn pays(&self, chance: f64, rows: usize, useful: f64) -> bool {
        chance > useful / (self.overhead + rows as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::{Drafter, Sequence};

    fn reply_to(task: u64, tokens: &[u32]) -> Sequence<'_> {
        Sequence {
            tokens,
            prompt_tokens: 0,
            task,
        }
    }

    fn guess(drafter: &Drafter, task: u64, tokens: &[u32]) -> Option<u32> {
        drafter.guess(reply_to(task, tokens)).map(|it| it.0)
    }

    #[test]
    fn guesses_are_made_only_while_they_pay() {
        let tokens = [1, 2, 3, 4, 5, 9, 3, 7, 1, 2, 3];
        let mut drafter = Drafter::new(3.0);
        let pays = |drafter: &Drafter| {
            let (token, chance) = drafter.guess(reply_to(0, &tokens)).unwrap();
            (
                token,
                [1, 8].map(|rows| drafter.pays(chance, rows, rows as f64)),
            )
        };
        assert_eq!(pays(&drafter), (4, [true, false]));
        for _ in 0..20 {
            drafter.observe(reply_to(0, &tokens), &[4]);
        }
        assert_eq!(pays(&drafter), (4, [true, true]));
        for stray in 100..400 {
            drafter.observe(reply_to(0, &tokens), &[stray]);
        }
        drafter.clear_history();
        assert_eq!(pays(&drafter), (4, [false, false]));
    }

    #[test]
    fn a_task_keeps_its_usual_reply_however_many_others_there_have_been() {
        let mut drafter = Drafter::new(3.0);
        for task in 0..1000 {
            let own = 10 + task as u32;
            for last in [own, own, 9] {
                drafter.add_reply(&[1, 2, 3, last], Some(task));
            }
        }
        assert_eq!(guess(&drafter, 0, &[1, 2, 3]), Some(10));
        assert_eq!(guess(&drafter, 500, &[1, 2, 3]), Some(510));
        assert_eq!(guess(&drafter, 2000, &[8, 1, 2]), Some(3));
        assert_eq!(guess(&drafter, 0, &[8]), None);
    }
}
