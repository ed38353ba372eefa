//! How a model's cache is laid out, and how much of it a decoder must have room for.

use super::CHUNK_TOKENS;
use crate::arch::{Architecture, Heads};

/// Sliding layers keep so many tokens beyond their window, so that a sequence can go back a little
/// without computing anything again.
pub const REWIND_SLACK: usize = 64;
/// One sequence's recurrent state, a checkpoint of it, and a copy to return to after a draft.
const STATES_OF_A_SEQUENCE: usize = 3;
/// A budget in tokens buys one recurrent state for as many tokens as take the same memory, within
/// these bounds, and never more than so many states.
const TOKENS_PER_STATE: [usize; 2] = [32, 256];
const MAX_STATES: usize = 256;

/// A KV cache group: layers with the same attention window, which share a page table.
#[derive(Clone, PartialEq)]
pub struct KvCacheGroup {
    pub window: Option<usize>,
    /// Those that cache keys and values of their own.
    pub layers: Vec<Heads>,
}

impl KvCacheGroup {
    pub fn values_per_token(&self) -> usize {
        let values = self.layers.iter().map(|heads| 2 * heads.kv * heads.dim);
        values.sum()
    }
}

/// A layer's kind, and its index among the layers in a page of that kind.
#[derive(Clone, Copy)]
pub struct Place {
    pub kind: usize,
    pub layer: usize,
}

#[derive(Clone, Default, PartialEq)]
pub struct CacheLayout {
    pub kinds: Vec<KvCacheGroup>,
    /// The floats in each slot of a sequence's recurrent state. It is empty without such layers.
    pub state_slots: Vec<usize>,
}

impl CacheLayout {
    pub fn of(architecture: &Architecture) -> Self {
        let mut layout = Self::default();
        for (_, layer) in architecture.kv_owners() {
            let window = layer.heads.window;
            let kind = layout.kind_with(window);
            if kind == layout.kinds.len() {
                let layers = Vec::new();
                layout.kinds.push(KvCacheGroup { window, layers });
            }
            layout.kinds[kind].layers.push(layer.heads.clone());
        }
        if let Some(recurrence) = &architecture.recurrence {
            let slots = recurrence.state_sizes(architecture.config.hidden);
            layout.state_slots = slots.repeat(architecture.recurrent_layers.len());
        }
        layout
    }

    fn kind_with(&self, window: Option<usize>) -> usize {
        let found = self.kinds.iter().position(|kind| kind.window == window);
        found.unwrap_or(self.kinds.len())
    }

    /// Where an attention layer finds its keys and values.
    pub fn place(&self, architecture: &Architecture, layer: usize) -> Place {
        let config = &architecture.config.layers[layer];
        let window = config.heads.window;
        let earlier = architecture
            .kv_owners()
            .filter(|(index, owner)| *index < config.kv_layer && owner.heads.window == window);
        Place {
            kind: self.kind_with(window),
            layer: earlier.count(),
        }
    }

    pub fn is_recurrent(&self) -> bool {
        !self.state_slots.is_empty()
    }

    pub fn longest_window(&self) -> Option<usize> {
        self.kinds.iter().filter_map(|kind| kind.window).max()
    }

    /// Whether some layers let go of the past, so that returning to it needs a checkpoint.
    pub fn forgets(&self) -> bool {
        self.is_recurrent() || self.longest_window().is_some()
    }

    pub fn state_floats(&self) -> usize {
        self.state_slots.iter().sum()
    }
}

/// The most pages that a sliding layer holds while its sequence takes a step.
pub fn pages_of_a_window(window: usize, page_tokens: usize) -> usize {
    (window + REWIND_SLACK + CHUNK_TOKENS).div_ceil(page_tokens) + 1
}

/// So many pages of each kind of layer, and so many recurrent states.
#[derive(Clone, Debug, PartialEq)]
pub struct Room {
    pub pages: Vec<usize>,
    pub states: usize,
}

impl Room {
    pub fn none(layout: &CacheLayout) -> Self {
        Self {
            pages: vec![0; layout.kinds.len()],
            states: 0,
        }
    }

    pub fn plus(mut self, other: &Self) -> Self {
        for (pages, more) in self.pages.iter_mut().zip(&other.pages) {
            *pages += more;
        }
        self.states += other.states;
        self
    }

    /// What this has beyond `other`.
    pub fn beyond(mut self, other: &Self) -> Self {
        for (pages, less) in self.pages.iter_mut().zip(&other.pages) {
            *pages = pages.saturating_sub(*less);
        }
        self.states = self.states.saturating_sub(other.states);
        self
    }

    pub fn is_none(&self) -> bool {
        self.states == 0 && self.pages.iter().all(|&pages| pages == 0)
    }
}

/// What a decoder must have room for. Our GPU kernels take all of it at the start.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The longest sequence.
    pub(crate) context: usize,
    /// Of all sequences together, and never less than the context.
    pub(crate) kv_tokens: usize,
    /// The same for sliding and recurrent layers, which have room for one sequence whatever it is.
    pub(crate) window_tokens: usize,
    forks: usize,
    tokens_of_a_fork: usize,
}

impl Capacity {
    /// Room for sequences of `context` tokens, with `kv_tokens` in all their caches together.
    pub fn new(context: usize, kv_tokens: usize) -> Self {
        let kv_tokens = kv_tokens.max(context);
        Self {
            kv_tokens,
            window_tokens: kv_tokens,
            ..Self::one_sequence(context)
        }
    }

    /// The least that takes a sequence to `context` tokens. Sliding layers get only their window.
    pub fn one_sequence(context: usize) -> Self {
        Self {
            context,
            kv_tokens: context,
            window_tokens: 0,
            forks: 0,
            tokens_of_a_fork: 0,
        }
    }

    /// The same, with room for at least so many forks of one sequence, which each add `tokens`.
    pub(crate) fn with_forks(self, forks: usize, tokens: usize) -> Self {
        Self {
            forks,
            tokens_of_a_fork: tokens,
            ..self
        }
    }

    pub(crate) fn with_window_tokens(self, window_tokens: usize) -> Self {
        Self {
            window_tokens,
            ..self
        }
    }

    pub(crate) fn room(&self, layout: &CacheLayout, page_tokens: usize) -> Room {
        let pages_of = |tokens: usize| tokens.div_ceil(page_tokens);
        let whole = pages_of(self.context);
        let for_forks = self.forks * pages_of(self.tokens_of_a_fork);
        let pages = layout.kinds.iter().map(|kind| match kind.window {
            None => pages_of(self.kv_tokens).max(whole + for_forks),
            Some(window) => {
                let least = whole.min(pages_of_a_window(window, page_tokens));
                pages_of(self.window_tokens).max(least + for_forks)
            }
        });
        Room {
            pages: pages.collect(),
            states: self.states(layout),
        }
    }

    fn states(&self, layout: &CacheLayout) -> usize {
        if !layout.is_recurrent() {
            return 0;
        }
        let token_values: usize = layout.kinds.iter().map(|it| it.values_per_token()).sum();
        // A state is in f32, and the KV cache usually in 16 bits.
        let equal_tokens = 2 * layout.state_floats() / token_values.max(1);
        let [fewest, most] = TOKENS_PER_STATE;
        let bought = self.window_tokens / equal_tokens.clamp(fewest, most);
        bought
            .min(MAX_STATES)
            .max(STATES_OF_A_SEQUENCE + self.forks)
    }
}
