//! Describes this machine, says which models fit, and checks the device against the CPU.

use anyhow::{Result, bail};
use edgeval_models::decoder::{Backend, KvPrecision};
use edgeval_models::engine::memory::{self, Layout};
use edgeval_models::engine::selfcheck::{self, Comparison, STAGES};
use edgeval_models::engine::speed::{self, Workload};
use edgeval_models::engine::{Device, DeviceName, describe_gpu};
use edgeval_models::json::joined;
use edgeval_models::weights::Quant;
use edgeval_models::{bad_input, catalog, suggest};
use serde_json::{Value, json};
use tracing::info;

use crate::board::Board;

const MIB: u64 = 1 << 20;
const DEFAULT_CONTEXT: usize = 8192;
const BENCH_PROMPT: usize = 256;
const BENCH_REPLY: usize = 32;
const BENCH_SEQUENCES: [usize; 3] = [1, 8, 32];

/// One table of a checkup.
pub struct Part {
    pub fields: Vec<&'static str>,
    pub records: Vec<Value>,
    /// What people are shown, where that is less than all the records.
    pub shown: Option<Vec<Value>>,
    pub notes: Vec<String>,
}

impl Part {
    fn of(fields: &[&'static str], records: Vec<Value>) -> Self {
        Self {
            fields: fields.to_vec(),
            records,
            shown: None,
            notes: Vec::new(),
        }
    }
}

/// The name under which the speed of decoding so many sequences is given.
pub fn decode_field(sequences: usize) -> String {
    if sequences == 1 {
        "decode".into()
    } else {
        format!("decode_{sequences}")
    }
}

/// `device` is `None` where the one asked for cannot be used.
fn machine(device: Option<&Device>) -> Value {
    let mib = |bytes: Option<u64>| bytes.map(|bytes| bytes / MIB);
    let gpu = describe_gpu();
    let gpu_name = gpu.as_ref().map_or_else(Clone::clone, |gpu| {
        format!("{} ({})", gpu.name, gpu.architecture)
    });
    let own = json!({
        "cpu": format!("{}, {} kernels", std::env::consts::ARCH, Backend::instruction_set()),
        "memory_mib": mib(memory::system_bytes("MemTotal")),
        "available_mib": mib(memory::available(device.is_some_and(Device::is_gpu))),
        "device": device.map(Device::label),
        "gpu": gpu_name,
        "cuda_driver": gpu.as_ref().ok().map(|gpu| &gpu.cuda_driver),
        "cuda_runtime": gpu.as_ref().ok().map(|gpu| &gpu.cuda_runtime),
        "release": env!("CARGO_PKG_VERSION"),
    });
    joined(json!(Board::this().describe()), own)
}

fn layout(gpu: bool) -> Layout {
    Layout {
        quant: Quant::None,
        kv: KvPrecision::Half,
        gpu,
    }
}

fn fits(gpu: bool) -> Result<Part> {
    let available = memory::available(gpu);
    let row = |entry: &catalog::Entry| {
        let weights = entry.random_weights()?;
        let plan = layout(gpu).plan(&weights, DEFAULT_CONTEXT);
        let longest = available.map(|bytes| layout(gpu).longest_context(&weights, bytes));
        anyhow::Ok(json!({
            "model": entry.name,
            "quant": entry.quant,
            "weights_mib": plan.weights / MIB,
            "mib_at_8k_context": plan.total() / MIB,
            "fits_at_8k": available.map(|bytes| plan.total() <= bytes),
            "longest_context": longest.flatten(),
        }))
    };
    let fields = [
        "model",
        "quant",
        "weights_mib",
        "mib_at_8k_context",
        "fits_at_8k",
        "longest_context",
    ];
    Ok(Part::of(
        &fields,
        catalog::entries().iter().map(row).collect::<Result<_>>()?,
    ))
}

/// One architecture's weight types that have the same limit.
fn self_check_row(comparisons: &[Comparison]) -> Value {
    let round = |value: f32| (f64::from(value) * 1e4).round() / 1e4;
    let failed = |Comparison {
                      weights,
                      differences,
                      ..
                  }: &Comparison| {
        format!(
            "{weights}{}",
            differences
                .as_ref()
                .err()
                .map_or(String::new(), |why| format!(" ({why})"))
        )
    };
    let failures: Vec<String> = comparisons
        .iter()
        .filter(|one| !one.passes())
        .map(failed)
        .collect();
    let weights: Vec<&str> = comparisons.iter().map(|one| one.weights.as_str()).collect();
    let result = if failures.is_empty() {
        "ok".into()
    } else {
        format!("FAILED: {}", failures.join(", "))
    };
    let mut row = json!({
        "self_check": comparisons[0].architecture,
        "weights": weights.join(" "),
        "limit": round(comparisons[0].tolerance),
        "result": result,
    });
    for stage in STAGES.into_iter().chain(["draft"]) {
        let all = comparisons
            .iter()
            .filter_map(|one| one.differences.as_ref().ok())
            .flatten();
        let worst = all
            .filter(|(name, _)| *name == stage)
            .map(|(_, difference)| *difference)
            .reduce(f32::max);
        row[stage] = json!(worst.map(round));
    }
    row
}

fn self_check(comparisons: &[Comparison], what: &str) -> Part {
    let alike =
        comparisons.chunk_by(|a, b| (a.architecture, a.tolerance) == (b.architecture, b.tolerance));
    let records: Vec<Value> = alike.map(self_check_row).collect();
    let draft: &[&str] = if records.iter().any(|row| !row["draft"].is_null()) {
        &["draft"]
    } else {
        &[]
    };
    let fields = [
        &["self_check", "weights"][..],
        &STAGES,
        draft,
        &["limit", "result"],
    ]
    .concat();
    let mut part = Part::of(&fields, records);
    part.notes.push(format!(
        "The largest relative difference in logits between our CPU kernels and {what}."
    ));
    part
}

/// Programs get every kernel, and people only those that are not exact.
fn kernels(device: &Device) -> Option<Part> {
    let records: Vec<Value> = device
        .kernel_checks()
        .iter()
        .map(|check| json!(check))
        .collect();
    let (exact, mut shown): (Vec<Value>, _) = records
        .iter()
        .cloned()
        .partition(|check| check["result"] == "exact");
    shown.push(json!({"kernel": format!("{} kernels", exact.len()), "result": "exact"}));
    (!records.is_empty()).then(|| Part {
        shown: Some(shown),
        ..Part::of(&["kernel", "result"], records)
    })
}

fn bench(entries: &[&catalog::Entry], device: &Device) -> Result<Part> {
    let bandwidth = speed::bandwidth_on(device)?;
    let round = |value: f64| (value * 100.0).round() / 100.0;
    let workload = Workload::new(
        BENCH_PROMPT,
        BENCH_REPLY,
        Workload::DEFAULT_CONTEXT,
        BENCH_SEQUENCES.to_vec(),
    );
    let mut records = Vec::new();
    let mut notes = Vec::new();
    for entry in entries {
        let weights = entry.random_weights()?;
        let plan = layout(device.is_gpu()).plan_for(&weights, workload.capacity());
        if memory::available(device.is_gpu()).is_some_and(|available| plan.total() > available) {
            notes.push(format!(
                "{} was not timed: it needs {plan}, which is not available.",
                entry.name
            ));
            continue;
        }
        info!("timing the shape of {}", entry.name);
        let rates = workload.measure(&device.load(
            &weights,
            KvPrecision::Half,
            workload.capacity(),
            0,
        )?)?;
        // Decoding a token reads every weight once, except where experts go unused.
        let limit = weights
            .config()
            .experts
            .is_none()
            .then_some(bandwidth / plan.weights as f64);
        let mut record = json!({
            "random_weights": entry.name,
            "context": workload.context,
            "prefill": round(rates.prefill),
        });
        for (sequences, rate) in BENCH_SEQUENCES.into_iter().zip(&rates.decode) {
            record[decode_field(sequences)] = json!(round(*rate));
        }
        record["decode_limit"] = json!(limit.map(round));
        record["share_of_limit"] = json!(limit.map(|limit| round(rates.decode[0] / limit)));
        records.push(record);
    }
    notes.push(format!(
        "Tokens per second, after {} tokens of context. The limit is the measured {:.1} GB/s \
         over the size of the weights.",
        workload.context,
        bandwidth / 1e9
    ));
    let fields = [
        "random_weights",
        "prefill",
        "decode",
        "decode_8",
        "decode_limit",
        "share_of_limit",
        "decode_32",
    ];
    Ok(Part {
        notes,
        ..Part::of(&fields, records)
    })
}

fn sampling() -> Part {
    let milliseconds = (speed::sampling_seconds() * 1e5).round() / 100.0;
    let notes = vec![
        "The host's time for 32 draws from 262,144 logits, with top-k 64 and top-p 0.95.".into(),
    ];
    Part {
        notes,
        ..Part::of(&["sampling_ms"], vec![json!({"sampling_ms": milliseconds})])
    }
}

/// What has been found so far, so that a failure still has a report.
pub struct Checkup {
    pub machine: Value,
    pub parts: Vec<(&'static str, Part)>,
    /// Why it stopped early, if it did.
    pub failure: Option<anyhow::Error>,
}

impl Checkup {
    fn fill(&mut self, device: &Device, timed: &[&catalog::Entry]) -> Result<()> {
        let what = match device.label() {
            "cpu" => "candle's operations on the CPU (no GPU was checked)",
            "emulated" | "emulated-inexact" => "the emulator (no GPU was checked)",
            _ => "the GPU",
        };
        self.parts.push(("models", fits(device.is_gpu())?));
        self.parts
            .extend(kernels(device).map(|part| ("kernels", part)));
        info!("comparing tiny models on our CPU kernels and on {what}");
        let comparisons = selfcheck::run_on(device)?;
        self.parts
            .push(("self_check", self_check(&comparisons, what)));
        if !comparisons.iter().all(Comparison::passes) {
            bail!("the self-check failed, so results from this device cannot be trusted");
        }
        let drift = json!({
            "device": device.label(),
            "batched_against_alone": selfcheck::batch_drift_on(device)?,
        });
        let notes = vec![
            "The same measure. At 0, neither batching nor drafting can change a result.".into(),
        ];
        self.parts.push((
            "batching",
            Part {
                notes,
                ..Part::of(&["device", "batched_against_alone"], vec![drift])
            },
        ));
        if !timed.is_empty() {
            self.parts.push(("bench", bench(timed, device)?));
            self.parts.push(("sampling", sampling()));
        }
        Ok(())
    }

    /// Checks a device, and times random weights in the shapes of the `bench` models of the
    /// catalog.
    pub fn run(device: DeviceName, bench: &[String]) -> Result<Self> {
        let known = || catalog::entries().iter().map(|entry| entry.name.as_str());
        let find = |name: &String| {
            catalog::find(name)
                .ok_or_else(|| bad_input!("there is no model `{name}`; {}", suggest(name, known())))
        };
        let timed = bench.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        let device = Device::examine(device);
        let mut checkup = Self {
            machine: machine(device.as_ref().ok()),
            parts: Vec::new(),
            failure: None,
        };
        checkup.failure = match device {
            Ok(device) => checkup.fill(&device, &timed).err(),
            Err(error) => Some(error.into()),
        };
        Ok(checkup)
    }
}
