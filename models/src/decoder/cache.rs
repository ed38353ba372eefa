//! The cache of one sequence, as blocks that forks share until one of them writes.
//!
//! Global layers keep every token. Sliding layers free the pages that have left their window, and
//! recurrent layers have only their latest state. A [`Checkpoint`] keeps what those two kinds need
//! to go on from an earlier length.

use std::ops::Range;
use std::sync::{Arc, Weak};

use super::capacity::{CacheLayout, KvCacheGroup, REWIND_SLACK, Room, pages_of_a_window};
use super::ops::Ops;
use super::pages::{Block, PageAllocator, wrong_decoder_error};
use crate::Result;

/// A length to which a cache and its forks can return, for as long as someone holds this.
pub(crate) struct Checkpoint {
    pub length: usize,
    state: Option<Arc<Block>>,
}

/// The tokens that a sequence has been through, with their keys and values.
///
/// Cloning forks it without copying them.
#[derive(Clone)]
pub struct Cache {
    tokens: Vec<u32>,
    /// How many of the tokens the blocks stand for. The next step computes any others again.
    computed: usize,
    /// A page table for each kind of layer. A freed page leaves a gap.
    tables: Vec<Vec<Option<Arc<Block>>>>,
    state: Option<Arc<Block>>,
    checkpoints: Vec<Weak<Checkpoint>>,
    layout: Arc<CacheLayout>,
    page_tokens: usize,
}

impl Cache {
    pub(super) fn new(allocator: &PageAllocator) -> Self {
        Self {
            tokens: Vec::new(),
            computed: 0,
            tables: vec![Vec::new(); allocator.layout.kinds.len()],
            state: None,
            checkpoints: Vec::new(),
            layout: allocator.layout.clone(),
            page_tokens: allocator.page_tokens,
        }
    }

    /// The tokens that it has been through.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `length` tokens. Where sliding or recurrent layers have let go of
    /// what that length needs, the next step computes it again.
    pub fn rewind(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.release_after(length);
    }

    /// Rewinds to `length`, or further if that would mean computing anything again.
    pub(crate) fn restore(&mut self, length: usize) {
        self.rewind(length);
        self.tokens.truncate(self.computed);
    }

    /// Keeps the tokens, but frees what was computed after the first `length` of them.
    pub(crate) fn release_after(&mut self, length: usize) {
        let length = self.resumable(length);
        if length == self.computed {
            // A step that failed may have added pages.
            return self.truncate_tables();
        }
        self.state = self.checkpoint_at(length).and_then(|it| it.state.clone());
        self.computed = length;
        self.truncate_tables();
        let is_earlier = |it: &Weak<Checkpoint>| it.upgrade().is_some_and(|it| it.length <= length);
        self.checkpoints.retain(is_earlier);
    }

    fn truncate_tables(&mut self) {
        for table in &mut self.tables {
            table.truncate(self.computed.div_ceil(self.page_tokens));
        }
    }

    /// Takes off the tokens that are to be computed again.
    pub(super) fn take_uncomputed(&mut self) -> Vec<u32> {
        self.tokens.split_off(self.computed)
    }

    /// Makes `tokens` its tokens again, after an attempt to compute them failed.
    pub(super) fn reset_tokens(&mut self, tokens: Vec<u32>) {
        self.tokens = tokens;
    }

    fn live_checkpoints(&self) -> impl Iterator<Item = Arc<Checkpoint>> {
        self.checkpoints.iter().filter_map(Weak::upgrade)
    }

    pub(crate) fn latest_checkpoint(&self) -> Option<Arc<Checkpoint>> {
        self.live_checkpoints().max_by_key(|it| it.length)
    }

    fn checkpoint_at(&self, length: usize) -> Option<Arc<Checkpoint>> {
        self.live_checkpoints().find(|it| it.length == length)
    }

    /// The pages that a layer of this kind reads from, and writes to, for these positions.
    fn pages_for(&self, kind: &KvCacheGroup, positions: Range<usize>) -> Range<usize> {
        let first_visible = kind.layers[0].first_visible(positions.start);
        first_visible / self.page_tokens..positions.end.div_ceil(self.page_tokens)
    }

    fn sliding_kinds(&self) -> impl Iterator<Item = (usize, &KvCacheGroup)> {
        let kinds = self.layout.kinds.iter().enumerate();
        kinds.filter(|(_, kind)| kind.window.is_some())
    }

    fn can_resume_at(&self, length: usize) -> bool {
        let has_state = !self.layout.is_recurrent()
            || length == self.computed
            || self.checkpoint_at(length).is_some();
        has_state
            && self.sliding_kinds().all(|(index, kind)| {
                let pages = &self.tables[index][self.pages_for(kind, length..length)];
                pages.iter().rev().all(Option::is_some)
            })
    }

    /// The greatest length, up to this one, from which it can go on without computing anything
    /// again.
    pub(crate) fn resumable(&self, length: usize) -> usize {
        let length = length.min(self.computed);
        if self.can_resume_at(length) {
            return length;
        }
        let checkpoints = self.live_checkpoints().map(|it| it.length);
        let page_ends = (0..length).step_by(self.page_tokens);
        let earlier = checkpoints.filter(|&it| it < length).chain(page_ends);
        earlier
            .filter(|&it| self.can_resume_at(it))
            .max()
            .unwrap_or(0)
    }

    /// A new checkpoint, unless none is needed at this length, or it is too late for one.
    pub(crate) fn checkpoint(&mut self, length: usize) -> Option<Arc<Checkpoint>> {
        let is_new = length > 0 && self.checkpoint_at(length).is_none();
        if !self.layout.forgets() || !is_new || self.resumable(length) != length {
            return None;
        }
        let checkpoint = Arc::new(Checkpoint {
            length,
            state: self.state.clone(),
        });
        self.checkpoints.retain(|it| it.strong_count() > 0);
        self.checkpoints.push(Arc::downgrade(&checkpoint));
        Some(checkpoint)
    }

    /// Frees the sliding layers' pages that neither the next step nor a checkpoint needs.
    pub(crate) fn trim(&mut self) {
        let lengths = self.live_checkpoints().map(|it| it.length);
        let lengths: Vec<usize> = lengths.chain([self.computed]).collect();
        let layout = self.layout.clone();
        for (index, kind) in layout.kinds.iter().enumerate() {
            if kind.window.is_none() {
                continue;
            }
            let kept: Vec<Range<usize>> = lengths
                .iter()
                .map(|&length| self.pages_for(kind, length.saturating_sub(REWIND_SLACK)..length))
                .collect();
            for (number, page) in self.tables[index].iter_mut().enumerate() {
                page.take_if(|_| !kept.iter().any(|pages| pages.contains(&number)));
            }
        }
    }

    /// How many pages adding `count` tokens would allocate.
    pub fn pages_to_add(&self, count: usize) -> usize {
        let kinds = 0..self.tables.len();
        let pages = kinds.map(|kind| self.new_pages(kind, count));
        pages.max().unwrap_or(0)
    }

    fn new_pages(&self, kind: usize, count: usize) -> usize {
        let table = &self.tables[kind];
        let needed = (self.tokens.len() + count).div_ceil(self.page_tokens);
        needed.saturating_sub(table.len()) + usize::from(self.must_copy_last(kind))
    }

    fn must_copy_last(&self, kind: usize) -> bool {
        let ends_inside_a_page = !self.computed.is_multiple_of(self.page_tokens);
        ends_inside_a_page && self.tables[kind].last().is_some_and(Block::is_shared)
    }

    /// What adding `count` tokens needs at the most, if the next step takes `first` of them.
    pub(crate) fn room_to_add(&self, first: usize, count: usize) -> Room {
        let pages = self.layout.kinds.iter().enumerate().map(|(index, kind)| {
            let all = self.new_pages(index, count);
            let Some(window) = kind.window else {
                return all;
            };
            // Once its window is full, a layer frees a page for each that it adds.
            let held = self.pages_for(kind, self.computed..self.computed).len();
            let until_full = pages_of_a_window(window, self.page_tokens).saturating_sub(held);
            all.min(until_full).max(self.new_pages(index, first))
        });
        let needs_state = self.state.is_none() || Block::is_shared(&self.state);
        Room {
            pages: pages.collect(),
            states: usize::from(self.layout.is_recurrent() && needs_state),
        }
    }

    /// Appends tokens, with blocks of this sequence's own for what will be computed from them.
    pub(super) fn extend<O: Ops>(
        &mut self,
        ops: &O,
        allocator: &PageAllocator,
        tokens: &[u32],
    ) -> Result<()> {
        if self.tokens.is_empty() {
            *self = Self::new(allocator);
        } else if self.layout != allocator.layout {
            return Err(wrong_decoder_error());
        }
        self.trim();
        let needed = (self.computed + tokens.len()).div_ceil(self.page_tokens);
        for (index, kind) in allocator.layout.kinds.iter().enumerate() {
            let must_copy = self.must_copy_last(index);
            let table = &mut self.tables[index];
            if must_copy && let Some(last) = table.last_mut() {
                let copy = ops.copy_page(content(last)?)?;
                *last = allocator.page(index, copy);
            }
            while table.len() < needed {
                table.push(allocator.page(index, ops.new_page(index, kind)?));
            }
        }
        if Block::is_shared(&self.state) {
            self.state = allocator.state(ops.copy_state(content(&self.state)?)?);
        } else if self.state.is_none() && self.layout.is_recurrent() {
            self.state = allocator.state(ops.new_state(&self.layout.state_slots)?);
        }
        self.tokens.extend_from_slice(tokens);
        self.computed = self.tokens.len();
        Ok(())
    }

    /// The pages that these positions see, and the number of the first.
    pub(super) fn pages<O: Ops>(
        &self,
        kind: usize,
        positions: Range<usize>,
    ) -> Result<(usize, Vec<&O::Page>)> {
        let numbers = self.pages_for(&self.layout.kinds[kind], positions);
        let pages = self.tables[kind][numbers.clone()].iter().map(content);
        Ok((numbers.start, pages.collect::<Result<_>>()?))
    }

    /// The page that holds `position`, which [`Self::extend`] has just added.
    pub(super) fn page_mut<O: Ops>(
        &mut self,
        kind: usize,
        position: usize,
    ) -> Result<&mut O::Page> {
        Block::get_mut(&mut self.tables[kind][position / self.page_tokens])
    }

    pub(super) fn state<O: Ops>(&self) -> Result<&O::State> {
        content(&self.state)
    }

    pub(super) fn state_mut<O: Ops>(&mut self) -> Result<&mut O::State> {
        Block::get_mut(&mut self.state)
    }
}

fn content<T: 'static>(block: &Option<Arc<Block>>) -> Result<&T> {
    block.as_ref().ok_or_else(wrong_decoder_error)?.get()
}
