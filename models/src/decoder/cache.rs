//! The KV cache of one sequence, as pages that forks share until one of them writes.

use std::any::Any;
use std::sync::Arc;

use super::ops::Ops;
use crate::arch::{Config, Heads};
use crate::{Error, Result};

/// A KV cache group: layers with the same attention window, which share a page table.
#[derive(Clone)]
pub struct KvCacheGroup {
    pub window: Option<usize>,
    /// Those that cache keys and values of their own.
    pub layers: Vec<Heads>,
}

/// A layer's kind, and its index among the layers in a page of that kind.
#[derive(Clone, Copy)]
pub struct Place {
    pub kind: usize,
    pub layer: usize,
}

/// A model's kinds of layer, and the place of each layer that has a cache of its own.
pub fn kv_cache_groups(config: &Config) -> (Vec<KvCacheGroup>, Vec<Place>) {
    let mut kinds: Vec<KvCacheGroup> = Vec::new();
    let mut places = Vec::new();
    for heads in config.kv_owners().map(|layer| &layer.heads) {
        let kind = kinds
            .iter()
            .position(|kind| kind.window == heads.window)
            .unwrap_or(kinds.len());
        if kind == kinds.len() {
            kinds.push(KvCacheGroup {
                window: heads.window,
                layers: Vec::new(),
            });
        }
        places.push(Place {
            kind,
            layer: kinds[kind].layers.len(),
        });
        kinds[kind].layers.push(heads.clone());
    }
    (kinds, places)
}

struct Page {
    /// An `O::Page`. Erased, so that code which only forks and rewinds needs no device type.
    content: Box<dyn Any + Send + Sync>,
    /// Never read: the `Arc`'s strong count tracks how many pages of this kind are alive.
    _kind: Arc<KvCacheGroup>,
}

/// Makes a decoder's pages, and counts those alive.
pub(super) struct PageAllocator {
    kinds: Vec<Arc<KvCacheGroup>>,
}

impl PageAllocator {
    pub fn new(kinds: Vec<KvCacheGroup>) -> Self {
        Self {
            kinds: kinds.into_iter().map(Arc::new).collect(),
        }
    }

    /// The number of live pages, for whichever kind of layer has the most.
    pub fn in_use(&self) -> usize {
        self.kinds
            .iter()
            .map(|kind| Arc::strong_count(kind) - 1)
            .max()
            .unwrap_or(0)
    }
}

/// The tokens that a sequence has been through, with their keys and values.
///
/// Cloning forks it without copying them. Sliding-window layers keep their whole length, so any
/// prefix can be returned to.
#[derive(Clone)]
pub struct Cache {
    tokens: Vec<u32>,
    /// A page table for each kind of layer.
    tables: Vec<Vec<Arc<Page>>>,
    page_tokens: usize,
}

pub(super) fn wrong_decoder_error() -> Error {
    Error::Fatal("this KV cache belongs to another decoder".into())
}

impl Cache {
    pub(super) fn new(page_tokens: usize) -> Self {
        Self {
            tokens: Vec::new(),
            tables: Vec::new(),
            page_tokens,
        }
    }

    /// The tokens whose keys and values it holds.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Forgets all but the first `length` tokens.
    pub fn rewind(&mut self, length: usize) {
        self.tokens.truncate(length);
        let pages = self.pages_with(0);
        for table in &mut self.tables {
            table.truncate(pages);
        }
    }

    /// How many pages adding `count` tokens would allocate.
    pub fn pages_to_add(&self, count: usize) -> usize {
        let must_copy =
            self.ends_inside_a_page() && self.tables.iter().any(|table| shares_last(table));
        self.pages_with(count) - self.pages_with(0) + usize::from(must_copy)
    }

    fn pages_with(&self, more_tokens: usize) -> usize {
        (self.tokens.len() + more_tokens).div_ceil(self.page_tokens)
    }

    fn ends_inside_a_page(&self) -> bool {
        !self.tokens.len().is_multiple_of(self.page_tokens)
    }

    /// Appends tokens, with pages of this sequence's own for their keys and values.
    pub(super) fn extend<O: Ops>(
        &mut self,
        ops: &O,
        source: &PageAllocator,
        tokens: &[u32],
    ) -> Result<()> {
        let needed = self.pages_with(tokens.len());
        let ends_inside_a_page = self.ends_inside_a_page();
        self.tables.resize(source.kinds.len(), Vec::new());
        for (index, (table, kind)) in self.tables.iter_mut().zip(&source.kinds).enumerate() {
            let page = |content: O::Page| {
                Arc::new(Page {
                    content: Box::new(content),
                    _kind: kind.clone(),
                })
            };
            if ends_inside_a_page && shares_last(table) {
                let last = table.len() - 1;
                table[last] = page(ops.copy_page(content::<O>(&table[last])?)?);
            }
            while table.len() < needed {
                table.push(page(ops.new_page(index, kind)?));
            }
        }
        self.tokens.extend_from_slice(tokens);
        Ok(())
    }

    pub(super) fn pages<O: Ops>(&self, kind: usize) -> Result<Vec<&O::Page>> {
        self.tables[kind]
            .iter()
            .map(|page| content::<O>(page))
            .collect()
    }

    /// The page that holds `position`, which [`Self::extend`] has just added.
    pub(super) fn page_mut<O: Ops>(
        &mut self,
        kind: usize,
        position: usize,
    ) -> Result<&mut O::Page> {
        let page = Arc::get_mut(&mut self.tables[kind][position / self.page_tokens]);
        page.and_then(|page| page.content.downcast_mut())
            .ok_or_else(wrong_decoder_error)
    }
}

fn shares_last(table: &[Arc<Page>]) -> bool {
    table.last().is_some_and(|page| Arc::strong_count(page) > 1)
}

fn content<O: Ops>(page: &Page) -> Result<&O::Page> {
    page.content.downcast_ref().ok_or_else(wrong_decoder_error)
}
