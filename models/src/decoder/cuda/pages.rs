//! The KV cache's pages, and the tables through which the kernels find them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::arguments::{self, Row};
use super::driver::Address;
use super::lock;
use super::plan::PAGE_TOKENS;
use crate::decoder::capacity::KvCacheGroup;
use crate::{Error, Result};

/// The pages of one kind of layer, or the recurrent states.
pub struct Pool {
    free: Mutex<Vec<Address>>,
    pub page_bytes: usize,
}

pub struct Page {
    pub address: Address,
    pub pool: Arc<Pool>,
}

impl Pool {
    pub fn new(pages: &[Address], page_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            free: Mutex::new(pages.iter().rev().copied().collect()),
            page_bytes,
        })
    }

    pub fn take(self: &Arc<Self>) -> Result<Page> {
        let address = lock(&self.free).pop();
        let address = address
            .ok_or_else(|| Error::Fatal("the GPU's KV cache is full; raise --kv-tokens".into()))?;
        Ok(Page {
            address,
            pool: self.clone(),
        })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        lock(&self.pool.free).push(self.address);
    }
}

/// A sequence's part in a batch.
pub struct Sequence {
    pub positions: Range<usize>,
    /// Those that the positions see, and the number of the first.
    pub pages: Vec<Address>,
    pub first_page: usize,
}

/// The arrays behind `PageTable` in `kernels/pages.h`.
#[derive(Default)]
pub struct Table {
    pub pages: Vec<arguments::Page>,
    pub rows: Vec<Row>,
    pub indices: Vec<u32>,
}

impl Table {
    pub fn new(kind: &KvCacheGroup, sequences: &[Sequence]) -> Self {
        let mut table = Self::default();
        // For each page, by its number and address: the rows that see it, and where each of them
        // lists it.
        let mut readers: BTreeMap<(usize, Address), Vec<(u32, usize)>> = BTreeMap::new();
        for Sequence {
            positions,
            pages,
            first_page,
        } in sequences
        {
            for position in positions.clone() {
                let first_visible = kind.layers[0].first_visible(position);
                let row = table.rows.len() as u32;
                let pages_at = table.indices.len() as u32;
                table.rows.push(Row {
                    first_visible: first_visible as u32,
                    position: position as u32,
                    pages_at,
                });
                for number in first_visible / PAGE_TOKENS..=position / PAGE_TOKENS {
                    let address = pages[number - first_page];
                    readers
                        .entry((number, address))
                        .or_default()
                        .push((row, table.indices.len()));
                    table.indices.push(0);
                }
            }
        }
        for ((number, memory), readers) in readers {
            let index = table.pages.len() as u32;
            table.pages.push(arguments::Page {
                memory,
                start: (number * PAGE_TOKENS) as u32,
                readers_at: table.indices.len() as u32,
                readers: readers.len() as u32,
                unused: 0,
            });
            for (row, listed_at) in readers {
                table.indices[listed_at] = index;
                table.indices.push(row);
            }
        }
        table
    }
}
