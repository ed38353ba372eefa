//! The blocks of memory that caches share: pages of keys and values, and recurrent states.

use std::any::Any;
use std::sync::Arc;

use super::capacity::{CacheLayout, Room};
use crate::{Error, Result};

pub struct Block {
    /// An `O::Page` or an `O::State`. Erased, so that code which only forks and rewinds needs no
    /// device type.
    content: Box<dyn Any + Send + Sync>,
    /// Never read: the `Arc`'s strong count tracks how many blocks of this pool are alive.
    _pool: Arc<()>,
}

pub(super) fn wrong_decoder_error() -> Error {
    Error::Fatal("this KV cache belongs to another decoder".into())
}

impl Block {
    pub fn get<T: 'static>(&self) -> Result<&T> {
        self.content.downcast_ref().ok_or_else(wrong_decoder_error)
    }

    /// For a block that the step has made its sequence's own.
    pub fn get_mut<T: 'static>(block: &mut Option<Arc<Self>>) -> Result<&mut T> {
        let own = block.as_mut().and_then(Arc::get_mut);
        own.and_then(|block| block.content.downcast_mut())
            .ok_or_else(wrong_decoder_error)
    }

    /// Whether writing to it means copying it first.
    pub fn is_shared(block: &Option<Arc<Self>>) -> bool {
        block.as_ref().is_some_and(|it| Arc::strong_count(it) > 1)
    }
}

/// Wraps a decoder's blocks, and counts those alive.
pub struct PageAllocator {
    pub layout: Arc<CacheLayout>,
    pub page_tokens: usize,
    /// For each kind of layer.
    pages: Vec<Arc<()>>,
    states: Arc<()>,
}

fn counted(pool: &Arc<()>, content: impl Any + Send + Sync) -> Option<Arc<Block>> {
    Some(Arc::new(Block {
        content: Box::new(content),
        _pool: pool.clone(),
    }))
}

impl PageAllocator {
    pub fn new(layout: CacheLayout, page_tokens: usize) -> Self {
        Self {
            pages: layout.kinds.iter().map(|_| Arc::new(())).collect(),
            states: Arc::new(()),
            layout: Arc::new(layout),
            page_tokens,
        }
    }

    pub fn page(&self, kind: usize, content: impl Any + Send + Sync) -> Option<Arc<Block>> {
        counted(&self.pages[kind], content)
    }

    pub fn state(&self, content: impl Any + Send + Sync) -> Option<Arc<Block>> {
        counted(&self.states, content)
    }

    pub fn in_use(&self) -> Room {
        let alive = |pool: &Arc<()>| Arc::strong_count(pool) - 1;
        Room {
            pages: self.pages.iter().map(alive).collect(),
            states: alive(&self.states),
        }
    }
}
