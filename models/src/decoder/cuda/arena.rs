//! All of a model's memory on the GPU, taken at once before any weight is read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::driver::{Address, Buffer, Context};
use super::lock;
use crate::{Error, Result};

/// Some Jetson releases refuse very large buffers, so the arena is a few slabs of this size. Only a
/// piece that is itself larger makes a larger one.
const SLAB_BYTES: usize = 1 << 30;
/// That of the driver's own allocations.
pub const ALIGNMENT: usize = 256;

pub struct Arena {
    /// Of the pieces, in the order in which they were planned.
    pub addresses: Vec<Address>,
    _slabs: Vec<Buffer>,
}

impl Arena {
    /// With `apart`, each piece is an allocation of its own, so that a memory checker sees where it
    /// ends.
    pub fn allocate(context: &'static Context, pieces: &[usize], apart: bool) -> Result<Self> {
        let mut slabs: Vec<usize> = Vec::new();
        let mut places = Vec::new();
        for &bytes in pieces {
            let start = slabs.last().map(|used| used.next_multiple_of(ALIGNMENT));
            let start = start.filter(|start| !apart && start + bytes <= SLAB_BYTES);
            if start.is_none() {
                slabs.push(0);
            }
            let slab = slabs.len() - 1;
            let start = start.unwrap_or(0);
            slabs[slab] = start + bytes;
            places.push((slab, start));
        }
        let slabs: Vec<Buffer> = slabs
            .into_iter()
            .map(|bytes| context.allocate(bytes))
            .collect::<Result<_>>()?;
        let addresses = places
            .into_iter()
            .map(|(slab, start)| slabs[slab].address + start as u64)
            .collect();
        Ok(Self {
            addresses,
            _slabs: slabs,
        })
    }
}

/// The piece of the arena that holds a step's activations. It gives the first gap that fits, so a
/// step of the same shape gets the same addresses, and can use the same graph.
pub struct Scratch {
    start: Address,
    end: Address,
    /// From the start of each lease to its end.
    taken: Arc<Mutex<BTreeMap<Address, Address>>>,
}

/// Part of the scratch. Launches run in order, so it may be dropped once the last that uses it is
/// recorded.
pub struct Lease {
    pub address: Address,
    taken: Option<Arc<Mutex<BTreeMap<Address, Address>>>>,
}

impl Scratch {
    pub fn new(start: Address, bytes: usize) -> Self {
        Self {
            start,
            end: start + bytes as u64,
            taken: Arc::default(),
        }
    }

    pub fn lease(&self, bytes: usize) -> Result<Lease> {
        let bytes = bytes.max(1).next_multiple_of(ALIGNMENT) as u64;
        let mut taken = lock(&self.taken);
        let mut address = self.start;
        for (&start, &end) in taken.iter() {
            if address + bytes <= start {
                break;
            }
            address = end;
        }
        if address + bytes > self.end {
            let planned = self.end - self.start;
            return Err(Error::Fatal(format!(
                "a bug in edgeval: a step needs more than its {planned} bytes of scratch"
            )));
        }
        taken.insert(address, address + bytes);
        Ok(Lease {
            address,
            taken: Some(self.taken.clone()),
        })
    }
}

impl Lease {
    /// For memory that something else keeps alive until the step has run.
    pub fn borrowed(address: Address) -> Self {
        Self {
            address,
            taken: None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(taken) = &self.taken {
            lock(taken).remove(&self.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn leases_never_overlap_and_their_room_comes_back() {
        let scratch = Scratch::new(4096, 1 << 16);
        let mut random = Random::new(1);
        let mut live: Vec<(Lease, u64)> = Vec::new();
        for _ in 0..5000 {
            let bytes = 1 + random.below(9000);
            let Ok(lease) = scratch.lease(bytes) else {
                live.swap_remove(random.below(live.len()));
                continue;
            };
            let end = lease.address + bytes as u64;
            assert!(lease.address >= 4096 && end <= 4096 + (1 << 16) && lease.address % 256 == 0);
            assert!(
                live.iter()
                    .all(|(other, other_end)| end <= other.address || *other_end <= lease.address)
            );
            live.push((lease, end));
        }
        live.clear();
        assert_eq!(scratch.lease(1 << 16).unwrap().address, 4096);
    }
}
