//! Counts the work that no reply needed.

use crate::Waste;
use crate::random::derive;

/// The table of computed prefixes has one slot for each hash. A prefix whose slot was taken over is
/// forgotten, so the count misses some repeats that are tens of thousands of tokens apart.
const SLOTS: usize = 1 << 18;

pub struct WasteCounter {
    pub totals: Waste,
    fingerprints: Vec<u32>,
}

impl Default for WasteCounter {
    fn default() -> Self {
        Self {
            totals: Waste::default(),
            fingerprints: vec![0; SLOTS],
        }
    }
}

impl WasteCounter {
    /// Notes that the last `count` of these tokens were computed, each after all those before it.
    pub fn add_computed(&mut self, tokens: &[u32], count: usize) {
        if count == 0 {
            return;
        }
        let mut hash = 0;
        for (at, &token) in tokens.iter().enumerate() {
            hash = derive(token.into(), hash);
            if at + count < tokens.len() {
                continue;
            }
            let fingerprint = (hash >> 32) as u32 | 1;
            let slot = &mut self.fingerprints[hash as usize % SLOTS];
            self.totals.recomputed += u64::from(*slot == fingerprint);
            *slot = fingerprint;
        }
    }

    /// `tokens` end with the `accepted` ones of the `drafted`.
    pub fn add_draft(&mut self, tokens: &[u32], accepted: usize, drafted: usize) {
        self.add_computed(tokens, accepted);
        self.totals.drafted += drafted as u64;
        self.totals.rejected += (drafted - accepted) as u64;
    }

    pub fn add_logits(&mut self, rows: usize, drawn_from: usize) {
        self.totals.unused_logits += (rows - drawn_from) as u64;
    }
}
