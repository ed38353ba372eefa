//! Which token has followed each run of tokens, in all the replies that the drafter has seen.

use std::collections::HashMap;

use crate::random::derive;

/// Entries in one generation of the table, which then takes about 4 MiB. A token adds at most one
/// for each of [`CONTEXTS`], and none where it repeats an earlier reply.
const GENERATION: usize = 200_000;
/// Agreement beyond this makes a guess no surer, and would only make it slower to change.
pub const MAX_VOTES: u8 = 3;

/// What a guess is conditioned on.
pub struct Context {
    /// The last so many tokens.
    length: usize,
    /// Whether only replies to the same task count.
    is_of_task: bool,
}

const fn context(length: usize, is_of_task: bool) -> Context {
    Context { length, is_of_task }
}

/// From the least telling to the most.
pub const CONTEXTS: [Context; 7] = [
    context(1, false),
    context(2, false),
    context(4, false),
    context(12, false),
    context(2, true),
    context(6, true),
    context(24, true),
];

/// Boyer and Moore's majority vote, so that one stray sample does not replace the usual token.
#[derive(Clone, Copy)]
pub struct Majority {
    pub token: u32,
    pub votes: u8,
}

/// The table forgets by generations: when the newer one is full, the older one is dropped.
#[derive(Default)]
pub struct Ngrams {
    newer: HashMap<u64, Majority>,
    older: HashMap<u64, Majority>,
}

/// The index and the hash of each context that applies at the end of a reply.
fn keys(reply: &[u32], task: Option<u64>) -> impl Iterator<Item = (usize, u64)> {
    CONTEXTS
        .iter()
        .enumerate()
        .filter_map(move |(index, context)| {
            let scope = if context.is_of_task { task? } else { 0 };
            // A shorter run is the reply's start, and has a hash of its own.
            let run = &reply[reply.len().saturating_sub(context.length)..];
            let start = derive(scope, index as u64);
            Some((
                index,
                run.iter()
                    .fold(start, |hash, &token| derive(hash, token.into())),
            ))
        })
}

impl Ngrams {
    fn get(&self, key: u64) -> Option<Majority> {
        self.newer
            .get(&key)
            .or_else(|| self.older.get(&key))
            .copied()
    }

    /// The usual next token in each context that has been seen, after the context's index.
    pub fn lookup(&self, reply: &[u32], task: u64) -> impl Iterator<Item = (usize, Majority)> {
        keys(reply, Some(task)).filter_map(|(index, key)| Some((index, self.get(key)?)))
    }

    /// Counts a vote for `token` to follow `reply`.
    pub fn add(&mut self, reply: &[u32], task: Option<u64>, token: u32) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        for (_, key) in keys(reply, task) {
            let majority = match self.get(key) {
                Some(known) if known.token == token => Majority {
                    votes: MAX_VOTES.min(known.votes + 1),
                    ..known
                },
                Some(known) if known.votes > 0 => Majority {
                    votes: known.votes - 1,
                    ..known
                },
                _ => Majority { token, votes: 1 },
            };
            self.newer.insert(key, majority);
        }
    }
}
