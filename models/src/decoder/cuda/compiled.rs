//! The kernels as `cross/kernels` compiled them, so that a build needs no CUDA toolkit.

use crate::{Error, Result};

/// Turing, the first with integer tensor cores.
const OLDEST_CAPABILITY: u32 = 75;
const THOR: u32 = 110;

/// Past 48 KiB a kernel must ask. This one holds a page of f32 keys of up to 512 dimensions.
pub const NEEDS_MOST_SHARED_MEMORY: &str = "scores_f32";
pub const MAX_SHARED_BYTES: usize = 64 << 10;

/// The driver reads a fatbin's headers in place.
#[repr(C, align(16))]
struct Aligned<Bytes: ?Sized>(Bytes);

/// Code for Orin and sm_90, and PTX that the driver compiles for any other card.
static CUDA_12: &Aligned<[u8]> = &Aligned(*include_bytes!("compiled/cuda12.fatbin"));
static CUDA_13: &Aligned<[u8]> = &Aligned(*include_bytes!("compiled/cuda13.fatbin"));
const MANIFEST: &str = include_str!("compiled/manifest.tsv");

pub fn fatbin(capability: u32) -> Result<&'static [u8]> {
    match capability {
        THOR => Ok(&CUDA_13.0),
        OLDEST_CAPABILITY.. => Ok(&CUDA_12.0),
        _ => Err(Error::Fatal(format!(
            "it is sm_{capability}, and the kernels need sm_{OLDEST_CAPABILITY} or later"
        ))),
    }
}

pub fn kernel_names() -> impl Iterator<Item = &'static str> {
    MANIFEST
        .lines()
        .skip(1)
        .filter_map(|line| line.split('\t').next())
}
