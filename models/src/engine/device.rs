//! Where a model runs: on the CPU, on our GPU kernels, or on candle's.

use std::str::FromStr;

use tracing::info;

use super::gpu::open_for_candle;
use super::gpu_check::{CheckedGpu, KernelCheck};
use super::revision;
use crate::decoder::{Backend, Capacity, Decoder, KvPrecision, cuda};
use crate::weights::Weights;
use crate::{Error, Result, bad_input};

/// A device as the first release named them. [`DeviceName`] has them all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DeviceChoice {
    /// A GPU if one can be used, or else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// A GPU, or else an error.
    Cuda,
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            _ => Err(bad_input!(
                "`{name}` is not a device; use auto, cpu or cuda"
            )),
        }
    }
}

impl DeviceChoice {
    /// A [`Backend`] can name only candle's path to a GPU, which needs the `cuda` feature.
    /// [`Device::open`] gives ours.
    pub fn resolve(self) -> Result<Backend> {
        match self {
            Self::Cpu => Ok(Backend::Cpu),
            Self::Cuda => {
                open_for_candle().map_err(|why| Error::Fatal(format!("--device cuda: {why}")))
            }
            Self::Auto => {
                let found = open_for_candle();
                match &found {
                    Ok(_) => info!("device: cuda"),
                    Err(why) => announce_cpu(why),
                }
                Ok(found.unwrap_or(Backend::Cpu))
            }
        }
    }
}

/// What `--device` takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum DeviceName {
    /// A GPU if one can be used, or else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// Our kernels on the GPU. It never falls back.
    Cuda,
    /// candle's operations on the GPU, as a second opinion. It needs the `cuda` feature.
    Candle,
}

impl From<DeviceChoice> for DeviceName {
    fn from(choice: DeviceChoice) -> Self {
        match choice {
            DeviceChoice::Auto => Self::Auto,
            DeviceChoice::Cpu => Self::Cpu,
            DeviceChoice::Cuda => Self::Cuda,
        }
    }
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("candle") {
            return Ok(Self::Candle);
        }
        let choice = name.parse::<DeviceChoice>();
        choice
            .map(Self::from)
            .map_err(|_| bad_input!("`{name}` is not a device; use auto, cpu, cuda or candle"))
    }
}

/// Something that can run a decoder. Our GPU kernels are given out only once they have passed their
/// check.
#[derive(Clone)]
pub struct Device(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Backend(Backend),
    Cuda(CheckedGpu),
}

impl From<Backend> for Device {
    fn from(backend: Backend) -> Self {
        Self(Kind::Backend(backend))
    }
}

pub(super) fn announce_cpu(why: impl std::fmt::Display) {
    info!(
        "device: cpu with {} kernels ({why})",
        Backend::instruction_set()
    );
}

/// The first GPU, if our kernels load on it.
pub(super) fn supported_gpu() -> Result<&'static cuda::Context> {
    let context = cuda::Context::first()?;
    context
        .kernels()
        .map_err(|error| error.within(format!("{} is not supported", context.name)))?;
    Ok(context)
}

impl Device {
    /// With `Auto` it says what it chose. A GPU that has passed its check before is not checked
    /// again.
    pub fn open(name: DeviceName) -> Result<Self> {
        match name {
            DeviceName::Cpu => Ok(Backend::Cpu.into()),
            DeviceName::Cuda => Self::cuda().map_err(|error| error.within("--device cuda")),
            DeviceName::Candle => open_for_candle()
                .map(Self::from)
                .map_err(|why| Error::Fatal(format!("--device candle: {why}"))),
            DeviceName::Auto => Self::or_cpu(Self::cuda()).inspect(Self::announce_gpu),
        }
    }

    /// Like [`Self::open`], but a GPU is checked anew, and one that fails is an error even with
    /// `Auto`.
    pub fn examine(name: DeviceName) -> Result<Self> {
        match (
            name,
            matches!(name, DeviceName::Auto | DeviceName::Cuda).then(supported_gpu),
        ) {
            (_, Some(Ok(context))) => Ok(Self(Kind::Cuda(CheckedGpu::check(context)?))),
            _ => Self::open(name),
        }
    }

    pub(super) fn cuda() -> Result<Self> {
        Ok(Self(Kind::Cuda(
            CheckedGpu::check_cached(supported_gpu()?)?,
        )))
    }

    /// The CPU in place of a GPU that cannot be used, though not in place of a mistake of the
    /// user's.
    pub(super) fn or_cpu(gpu: Result<Self>) -> Result<Self> {
        gpu.or_else(|why| {
            if matches!(why, Error::Input(_)) {
                return Err(why);
            }
            announce_cpu(why);
            Ok(Backend::Cpu.into())
        })
    }

    pub(super) fn announce_gpu(&self) {
        if self.is_gpu() {
            info!("device: {}", self.label());
        }
    }

    /// What a result's key and the table's `where` say: `cpu`, `cuda` or `emulated`. The last two
    /// end in `-inexact` where the GPU rounds otherwise than the CPU.
    pub fn label(&self) -> &'static str {
        match &self.0 {
            Kind::Backend(backend) if backend.is_gpu() => "cuda",
            Kind::Backend(_) => "cpu",
            Kind::Cuda(gpu) => match (gpu.context.is_emulated(), gpu.is_exact()) {
                (false, true) => "cuda",
                (false, false) => "cuda-inexact",
                (true, true) => "emulated",
                (true, false) => "emulated-inexact",
            },
        }
    }

    /// Whether it is a GPU, real or emulated.
    pub fn is_gpu(&self) -> bool {
        self.backend().is_none_or(Backend::is_gpu)
    }

    /// Whether it gives the bits of our CPU kernels.
    pub(super) fn is_exact(&self) -> bool {
        match &self.0 {
            Kind::Backend(backend) => !matches!(backend, Backend::Candle(_)),
            Kind::Cuda(gpu) => gpu.is_exact(),
        }
    }

    pub(super) fn is_candle_on_gpu(&self) -> bool {
        self.backend().is_some_and(Backend::is_gpu)
    }

    /// `None` for our GPU kernels.
    pub(super) fn backend(&self) -> Option<&Backend> {
        if let Kind::Backend(backend) = &self.0 {
            Some(backend)
        } else {
            None
        }
    }

    /// How each of our GPU kernels did in the check. It is empty on any other device.
    pub fn kernel_checks(&self) -> Vec<KernelCheck> {
        if let Kind::Cuda(gpu) = &self.0 {
            gpu.kernel_checks()
        } else {
            Vec::new()
        }
    }

    pub(super) fn revision(&self, weights: &Weights) -> u32 {
        match &self.0 {
            Kind::Backend(Backend::Candle(_)) => revision::on_candle(weights),
            Kind::Backend(_) => revision::on_cpu(weights),
            Kind::Cuda(_) => revision::on_cuda(weights),
        }
    }

    /// Reads the weights, with no check that they fit. Zero threads means one for each core.
    pub fn load(
        &self,
        weights: &Weights,
        kv: KvPrecision,
        capacity: Capacity,
        threads: usize,
    ) -> Result<Decoder> {
        // A Jetson's GPU draws on the memory that the page cache holds, and does not always get it
        // back.
        let drop_from_page_cache = || {
            if self.is_gpu() {
                weights.drop_from_page_cache();
            }
        };
        drop_from_page_cache();
        let decoder = match &self.0 {
            Kind::Backend(backend) => Decoder::load(weights, backend, kv, threads),
            Kind::Cuda(gpu) => Decoder::load_on_gpu(
                weights,
                gpu.context,
                gpu.choice.clone(),
                kv,
                capacity,
                threads,
            ),
        };
        drop_from_page_cache();
        decoder
    }
}
