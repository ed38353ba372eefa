//! The check that a GPU passes before any result of it is recorded, and what is remembered of it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use candle_core::quantized::GgmlDType;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::device::{Device, Kind};
use super::{describe_gpu, selfcheck};
use crate::decoder::compare::same_bits;
use crate::decoder::cuda::check::{self, KernelStatus};
use crate::decoder::cuda::{Context, KernelConfig, LaunchMode, reference_kernel};
use crate::{Error, Result, files};

/// How one of our GPU kernels did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct KernelCheck {
    /// The kernel's name.
    pub kernel: String,
    /// `exact`, `inexact` or `gave way`.
    pub result: &'static str,
}

#[derive(Clone, Serialize, Deserialize)]
struct Verdict {
    kernels: BTreeMap<String, KernelStatus>,
    /// Whether a CUDA graph gives the same logits as launching its kernels directly.
    graphs_agree: bool,
}

#[derive(Clone)]
pub(super) struct CheckedGpu {
    pub context: &'static Context,
    pub choice: KernelConfig,
    verdict: Verdict,
}

impl CheckedGpu {
    fn new(context: &'static Context, mut choice: KernelConfig, verdict: Verdict) -> Self {
        for (kernel, _) in verdict
            .kernels
            .iter()
            .filter(|(_, standing)| **standing == KernelStatus::GaveWay)
        {
            choice.disable(kernel);
        }
        if !verdict.graphs_agree {
            choice.launching = LaunchMode::Direct;
        }
        Self {
            context,
            choice,
            verdict,
        }
    }

    /// Checks the GPU, unless this binary has already found it fit with the same switches.
    pub fn check_cached(context: &'static Context) -> Result<Self> {
        static CHECKED: OnceLock<Result<CheckedGpu>> = OnceLock::new();
        let check_once = || {
            let choice = KernelConfig::from_environment()?;
            let kept = files::read_text(&note_path(&choice)?)
                .ok()
                .and_then(|text| serde_json::from_str(&text).ok());
            match kept {
                Some(verdict) => Ok(Self::new(context, choice, verdict).warning()),
                None => Self::check(context),
            }
        };
        CHECKED.get_or_init(check_once).clone()
    }

    pub fn check(context: &'static Context) -> Result<Self> {
        let choice = KernelConfig::from_environment()?;
        let note = note_path(&choice)?;
        // An earlier pass must not outlive a failure. With a read-only cache, the check only runs
        // again next time.
        let _ = std::fs::remove_file(&note);
        info!("checking the GPU against the CPU, once for this binary and device");
        let verdict = examine(context, &choice).map_err(|error| {
            Error::Fatal(format!(
                "the GPU fails its self-check, so no result from it is recorded: {error}"
            ))
        })?;
        let _ = files::write(&note, serde_json::json!(verdict).to_string().as_bytes());
        Ok(Self::new(context, choice, verdict).warning())
    }

    fn with(&self, standing: KernelStatus) -> impl Iterator<Item = &String> {
        self.verdict
            .kernels
            .iter()
            .filter(move |(_, own)| **own == standing)
            .map(|(kernel, _)| kernel)
    }

    pub fn is_exact(&self) -> bool {
        self.with(KernelStatus::Inexact).next().is_none()
    }

    /// Warns of each fallback (tuned kernel to reference kernel, CUDA graphs to direct
    /// launches), and of results that are not bit-identical to the CPU's.
    fn warning(self) -> Self {
        for kernel in self.with(KernelStatus::GaveWay) {
            warn!(
                "the GPU kernel `{kernel}` is wrong here, and gives way to the slower `{}`",
                reference_kernel(kernel)
            );
        }
        if !self.verdict.graphs_agree {
            warn!(
                "a graph gives wrong results here, and gives way to direct launches, which are \
                 slower"
            );
        }
        if let Some(kernel) = self.with(KernelStatus::Inexact).next() {
            warn!(
                "this GPU rounds otherwise than the CPU, as in `{kernel}`; its rows are marked \
                 inexact"
            );
        }
        self
    }

    pub fn kernel_checks(&self) -> Vec<KernelCheck> {
        let check = |(kernel, standing): (&String, &KernelStatus)| {
            let result = match standing {
                KernelStatus::Exact => "exact",
                KernelStatus::Inexact => "inexact",
                KernelStatus::GaveWay => "gave way",
            };
            KernelCheck {
                kernel: kernel.clone(),
                result,
            }
        };
        self.verdict.kernels.iter().map(check).collect()
    }
}

fn note_path(choice: &KernelConfig) -> Result<std::path::PathBuf> {
    let gpu = describe_gpu().map_err(Error::Fatal)?.identity();
    // The driver names only its CUDA release, which an update may leave as it was.
    let builds = ["proc/driver/nvidia/version", "etc/nv_tegra_release"];
    let builds = builds.map(|path| files::read_text(&files::system_path(path)).ok());
    selfcheck::note_path(
        &files::cache_folder().join("checked"),
        &format!("{gpu} {builds:?} {choice:?}"),
    )
}

/// Each kernel alone, and then a tiny model through all of them, by direct launches and by graphs.
fn examine(context: &'static Context, choice: &KernelConfig) -> Result<Verdict> {
    let kernels = check::kernels(context, choice)?;
    let mut verdict = Verdict {
        kernels,
        graphs_agree: true,
    };
    let device = |graphs_agree| {
        let verdict = Verdict {
            graphs_agree,
            ..verdict.clone()
        };
        Device(Kind::Cuda(CheckedGpu::new(
            context,
            choice.clone(),
            verdict,
        )))
    };

    let architectures = selfcheck::architectures();
    let (architecture, config) = &architectures[selfcheck::WITH_MOST_PARTS];
    let weights = selfcheck::model(config, GgmlDType::Q4_0)?;
    let direct = device(false);
    let comparison = selfcheck::against_cpu(&direct, architecture, &weights);
    if !comparison.passes() {
        let found = comparison.differences.map_or_else(
            |error| error,
            |stages| format!("logits differ by {stages:?}"),
        );
        return Err(Error::Fatal(format!(
            "each kernel is right alone, but a whole model is not ({found})"
        )));
    }
    if choice.launching == LaunchMode::Graphs {
        let [direct, graphs] =
            [direct, device(true)].map(|device| selfcheck::logits_on(&device, &weights));
        let direct = direct?.concat();
        verdict.graphs_agree = graphs.is_ok_and(|graphs| same_bits(&direct, &graphs.concat()));
    }
    Ok(verdict)
}
