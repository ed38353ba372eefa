//! The KV cache of one sequence, as pages that forks share until one of them writes.

use std::any::Any;
use std::sync::Arc;

use super::ops::{Heads, Ops};
use crate::{Error, Result};

/// Every owning layer's keys and values for a run of tokens.
struct Page {
    /// A `Vec<O::Page>`. Erased, so that code which only forks and rewinds needs no device type.
    layers: Box<dyn Any + Send + Sync>,
    _counted: PageCount,
}

/// Counts the pages alive: each holds a clone.
#[derive(Clone, Default)]
pub(super) struct PageCount(Arc<()>);

impl PageCount {
    pub fn get(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// The tokens that a sequence has been through, with their keys and values.
///
/// Cloning forks it without copying them. Sliding-window layers keep their whole length, so any
/// prefix can be returned to.
#[derive(Clone)]
pub struct Cache {
    tokens: Vec<u32>,
    pages: Vec<Arc<Page>>,
    page_tokens: usize,
}

fn foreign() -> Error {
    Error::Fatal("this KV cache belongs to another decoder".into())
}

impl Cache {
    pub(super) fn new(page_tokens: usize) -> Self {
        Self { tokens: Vec::new(), pages: Vec::new(), page_tokens }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `length` tokens.
    pub fn rewind(&mut self, length: usize) {
        self.tokens.truncate(length);
        self.pages.truncate(self.tokens.len().div_ceil(self.page_tokens));
    }

    /// How many pages adding `count` tokens would allocate.
    pub fn pages_to_add(&self, count: usize) -> usize {
        (self.tokens.len() + count).div_ceil(self.page_tokens) - self.pages.len() + usize::from(self.must_copy())
    }

    fn must_copy(&self) -> bool {
        !self.tokens.len().is_multiple_of(self.page_tokens)
            && self.pages.last().is_some_and(|page| Arc::strong_count(page) > 1)
    }

    /// Appends tokens, with pages of this sequence's own for their keys and values.
    pub(super) fn extend<O: Ops>(
        &mut self,
        ops: &O,
        owners: &[&Heads],
        count: &PageCount,
        tokens: &[u32],
    ) -> Result<()> {
        let page = |layers: Vec<O::Page>| Arc::new(Page { layers: Box::new(layers), _counted: count.clone() });
        if self.must_copy() {
            let last = self.pages.len() - 1;
            let copies = layers::<O>(&self.pages[last])?.iter().map(|layer| ops.copy_page(layer));
            self.pages[last] = page(copies.collect::<Result<_>>()?);
        }
        while self.pages.len() * self.page_tokens < self.tokens.len() + tokens.len() {
            self.pages.push(page(owners.iter().map(|heads| ops.new_page(heads)).collect::<Result<_>>()?));
        }
        self.tokens.extend_from_slice(tokens);
        Ok(())
    }

    pub(super) fn pages<O: Ops>(&self, layer: usize) -> Result<Vec<&O::Page>> {
        self.pages.iter().map(|page| layers::<O>(page)?.get(layer).ok_or_else(foreign)).collect()
    }

    /// The page that holds `position`, which [`Self::extend`] has just added.
    pub(super) fn page_mut<O: Ops>(&mut self, layer: usize, position: usize) -> Result<&mut O::Page> {
        Arc::get_mut(&mut self.pages[position / self.page_tokens])
            .and_then(|page| page.layers.downcast_mut::<Vec<O::Page>>()?.get_mut(layer))
            .ok_or_else(foreign)
    }
}

fn layers<O: Ops>(page: &Page) -> Result<&Vec<O::Page>> {
    page.layers.downcast_ref().ok_or_else(foreign)
}
