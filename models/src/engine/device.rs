//! Choosing between the CPU and a GPU.

use std::str::FromStr;

use crate::decoder::Backend;
use crate::{Error, Result, bad_input, note};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceChoice {
    #[default]
    Auto,
    Cpu,
    Cuda,
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            _ => Err(bad_input!("`{name}` is not a device; use auto, cpu or cuda")),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Gpu {
    pub name: String,
    /// Like `sm_87`.
    pub architecture: String,
    /// The newest CUDA that the driver supports.
    pub cuda_driver: String,
    pub cuda_runtime: String,
    /// Whether it shares the CPU's memory, as a Jetson's does.
    pub integrated: bool,
    pub free_bytes: u64,
    uuid: String,
}

impl Gpu {
    /// Changes with the card or its driver.
    pub fn identity(&self) -> String {
        format!("{} {} {} {}", self.name, self.uuid, self.cuda_driver, self.cuda_runtime)
    }
}

/// The first GPU, or why there is none.
#[cfg(feature = "cuda")]
pub fn describe_gpu() -> Result<Gpu, String> {
    use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED;
    use cudarc::runtime::result::version;

    let release = |number: Result<i32, _>| {
        number.map_or("unknown".into(), |number| format!("{}.{}", number / 1000, number % 1000 / 10))
    };
    let describe = || -> Result<Gpu, cudarc::driver::DriverError> {
        let context = cudarc::driver::CudaContext::new(0)?;
        let ((major, minor), (free, _)) = (context.compute_capability()?, context.mem_get_info()?);
        Ok(Gpu {
            name: context.name()?,
            architecture: format!("sm_{major}{minor}"),
            cuda_driver: release(version::get_driver_version()),
            cuda_runtime: release(version::get_runtime_version()),
            integrated: context.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
            free_bytes: free as u64,
            uuid: format!("{:02x?}", context.uuid()?.bytes),
        })
    };
    describe().map_err(|error| format!("no GPU was found: {:?}", error.0))
}

/// The first GPU, or why there is none.
#[cfg(not(feature = "cuda"))]
pub fn describe_gpu() -> Result<Gpu, String> {
    Err("no GPU can be used: this binary was built without the cuda feature".into())
}

/// A backend on the first GPU, or why there is none.
pub fn gpu() -> Result<Backend, String> {
    let name = describe_gpu()?.name;
    // candle's usual device has a stream for each thread, and those are not ordered among
    // themselves. Steps and frees come from different threads, so they must share one.
    candle_core::Device::new_cuda_with_stream(0)
        .map(Backend::Candle)
        .map_err(|error| format!("{name} cannot be opened: {error}"))
}

impl DeviceChoice {
    /// `Cuda` never falls back, and `Auto` says what it chose.
    pub fn resolve(self) -> Result<Backend> {
        match self {
            Self::Cpu => Ok(Backend::Cpu),
            Self::Cuda => gpu().map_err(|why| Error::Fatal(format!("--device cuda: {why}"))),
            Self::Auto => {
                let found = gpu();
                match &found {
                    Ok(_) => note!("device: cuda"),
                    Err(why) => note!("device: cpu with {} kernels ({why})", Backend::instruction_set()),
                }
                Ok(found.unwrap_or(Backend::Cpu))
            }
        }
    }
}
