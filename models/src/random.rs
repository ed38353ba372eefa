//! Seeded random numbers that can never change: stored results and generated tasks rest on them,
//! and the generators of the `rand` crates may differ from one release to the next.

use sha2::{Digest, Sha256};

/// SplitMix64's output function.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Random bits that depend only on the two arguments.
#[inline]
pub fn derive(key: u64, index: u64) -> u64 {
    mix(mix(key).wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
}

/// A hash that is the same on every machine and in every release.
pub fn hash_text(text: &str) -> u64 {
    Sha256::digest(text)
        .iter()
        .take(8)
        .fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}

/// Strictly between zero and one.
#[inline]
pub fn unit(bits: u64) -> f64 {
    ((bits >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

/// A stream of numbers from [`derive()`].
pub struct Random {
    key: u64,
    drawn: u64,
}

impl Random {
    /// The numbers that follow from this key.
    pub fn new(key: u64) -> Self {
        Self { key, drawn: 0 }
    }

    /// The next 64 bits.
    pub fn bits(&mut self) -> u64 {
        self.drawn += 1;
        derive(self.key, self.drawn)
    }

    /// From zero up to but not including `bound`; zero if that is empty.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// One of the items, unless there are none.
    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.below(items.len()))
    }

    /// Evenly spread from `-size` to `size`.
    pub fn around_zero(&mut self, size: f32) -> f32 {
        (2.0 * unit(self.bits()) - 1.0) as f32 * size
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn key_zero_gives_splitmix64s_published_outputs() {
        let outputs = [0, 1, 2].map(|index| super::derive(0, index));
        assert_eq!(
            outputs,
            [
                0xe220_a839_7b1d_cdaf,
                0x6e78_9e6a_a1b9_65f4,
                0x06c4_5d18_8009_454f
            ]
        );
    }
}
