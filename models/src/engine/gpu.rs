//! What the first GPU is, and opening it for candle.

use crate::decoder::{Backend, cuda};

/// A GPU, as its driver describes it.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// The product's name.
    pub name: String,
    /// Like `sm_87`.
    pub architecture: String,
    /// The newest CUDA that the driver supports.
    pub cuda_driver: String,
    /// `none` unless the `cuda` feature has linked one.
    pub cuda_runtime: String,
    /// Whether it shares the CPU's memory, as a Jetson's does.
    pub integrated: bool,
    /// The memory that is free on it.
    pub free_bytes: u64,
    uuid: String,
}

impl Gpu {
    /// Changes with the card or its driver.
    pub fn identity(&self) -> String {
        format!(
            "{} {} {} {}",
            self.name, self.uuid, self.cuda_driver, self.cuda_runtime
        )
    }
}

fn release(number: i32) -> String {
    format!("{}.{}", number / 1000, number % 1000 / 10)
}

#[cfg(feature = "cuda")]
fn runtime_release() -> String {
    cudarc::runtime::result::version::get_runtime_version().map_or("unknown".into(), release)
}

#[cfg(not(feature = "cuda"))]
fn runtime_release() -> String {
    "none".into()
}

/// The first GPU, or why there is none.
pub fn describe_gpu() -> Result<Gpu, String> {
    let context = cuda::Context::first().map_err(|error| error.to_string())?;
    Ok(Gpu {
        name: context.name.clone(),
        architecture: format!("sm_{}", context.capability),
        cuda_driver: release(context.driver_version),
        cuda_runtime: runtime_release(),
        integrated: context.integrated,
        free_bytes: context.memory().map_err(|error| error.to_string())?[0],
        uuid: context.uuid.clone(),
    })
}

/// candle's operations on the first GPU, or why they cannot run there.
pub fn open_for_candle() -> Result<Backend, String> {
    if !cfg!(feature = "cuda") {
        return Err(
            "candle cannot use a GPU: this binary was built without the cuda feature".into(),
        );
    }
    let name = describe_gpu()?.name;
    // candle's usual device has a stream for each thread, and those are not ordered among
    // themselves. Steps and frees come from different threads, so they must share one.
    candle_core::Device::new_cuda_with_stream(0)
        .map(Backend::Candle)
        .map_err(|error| format!("{name} cannot be opened: {error}"))
}
