//! `edgeval doctor`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::decoder::{Backend, KvPrecision};
use edgeval_models::engine::memory::{self, Layout};
use edgeval_models::engine::selfcheck::{self, Comparison, STAGES};
use edgeval_models::engine::speed::{self, Workload};
use edgeval_models::engine::{Device, DeviceName, describe_gpu};
use edgeval_models::json::joined;
use edgeval_models::weights::{Quant, Weights};
use edgeval_models::{bad_input, catalog, suggest};
use serde_json::{Value, json};
use tracing::info;

use super::model::decode_field;
use super::{FormatFlag, StoreFlag};
use crate::board::Board;
use crate::report::{Format, Grid};

const MIB: u64 = 1 << 20;
const DEFAULT_CONTEXT: usize = 8192;
const BENCH_PROMPT: usize = 256;
const BENCH_REPLY: usize = 32;
const BENCH_SEQUENCES: [usize; 3] = [1, 8, 32];

/// Describe this machine, say which models fit, and check the GPU against the CPU
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval doctor --device cuda --bench gemma-4-e2b,gemma-4-12b")]
pub struct Doctor {
    /// auto, cpu, candle, or cuda, which fails where there is no GPU
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Also time random weights in the shapes of these catalog models
    #[arg(long, value_name = "MODELS", value_delimiter = ',')]
    bench: Vec<String>,
    /// Also write the report to this file, as JSON, even if the GPU fails
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: FormatFlag,
}

/// `device` is `None` where the one asked for cannot be used.
fn machine(device: Option<&Device>) -> Value {
    let mib = |bytes: Option<u64>| bytes.map(|bytes| bytes / MIB);
    let gpu = describe_gpu();
    let own = json!({
        "cpu": format!("{}, {} kernels", std::env::consts::ARCH, Backend::instruction_set()),
        "memory_mib": mib(memory::system_bytes("MemTotal")),
        "available_mib": mib(memory::available(device.is_some_and(Device::is_gpu))),
        "device": device.map(Device::label),
        "gpu": gpu.as_ref().map_or_else(Clone::clone, |gpu| format!("{} ({})", gpu.name, gpu.architecture)),
        "cuda_driver": gpu.as_ref().ok().map(|gpu| &gpu.cuda_driver),
        "cuda_runtime": gpu.as_ref().ok().map(|gpu| &gpu.cuda_runtime),
        "release": env!("CARGO_PKG_VERSION"),
    });
    joined(json!(Board::this().describe()), own)
}

fn machine_grid(machine: &Value) -> Grid {
    let row = |(item, value): (&String, &Value)| {
        let value = match value {
            Value::Array(names) if !names.is_empty() => {
                json!(names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" + "))
            }
            Value::Null | Value::Array(_) => json!("not found"),
            other => other.clone(),
        };
        json!({"machine": item.replace('_', " "), "value": value})
    };
    Grid::of(&["machine", "value"], machine.as_object().into_iter().flatten().map(row).collect())
}

fn shaped_like(entry: &catalog::Entry) -> Result<Weights> {
    Ok(Weights::random_at(&entry.shape()?, entry.quant.parse()?)?)
}

fn layout(gpu: bool) -> Layout {
    Layout { quant: Quant::None, kv: KvPrecision::Half, gpu }
}

fn fits(gpu: bool) -> Result<Grid> {
    let available = memory::available(gpu);
    let row = |entry: &catalog::Entry| {
        let weights = shaped_like(entry)?;
        let (plan, longest) = (
            layout(gpu).plan(&weights, DEFAULT_CONTEXT),
            available.map(|bytes| layout(gpu).longest_context(&weights, bytes)),
        );
        anyhow::Ok(json!({
            "model": entry.name,
            "quant": entry.quant,
            "weights_mib": plan.weights / MIB,
            "mib_at_8k_context": plan.total() / MIB,
            "fits_at_8k": available.map(|bytes| plan.total() <= bytes),
            "longest_context": longest.flatten(),
        }))
    };
    let fields = ["model", "quant", "weights_mib", "mib_at_8k_context", "fits_at_8k", "longest_context"];
    Ok(Grid::of(&fields, catalog::entries().iter().map(row).collect::<Result<_>>()?))
}

/// One architecture's weight types that have the same limit.
fn self_check_row(comparisons: &[Comparison]) -> Value {
    let round = |value: f32| (f64::from(value) * 1e4).round() / 1e4;
    let failed = |Comparison { weights, differences, .. }: &Comparison| {
        format!("{weights}{}", differences.as_ref().err().map_or(String::new(), |why| format!(" ({why})")))
    };
    let failures: Vec<String> = comparisons.iter().filter(|one| !one.passes()).map(failed).collect();
    let weights: Vec<&str> = comparisons.iter().map(|one| one.weights.as_str()).collect();
    let mut row = json!({
        "self_check": comparisons[0].architecture,
        "weights": weights.join(" "),
        "limit": round(comparisons[0].tolerance),
        "result": if failures.is_empty() { "ok".into() } else { format!("FAILED: {}", failures.join(", ")) },
    });
    for stage in STAGES.into_iter().chain(["draft"]) {
        let all = comparisons.iter().filter_map(|one| one.differences.as_ref().ok()).flatten();
        let worst = all.filter(|(name, _)| *name == stage).map(|(_, difference)| *difference).reduce(f32::max);
        row[stage] = json!(worst.map(round));
    }
    row
}

fn self_check(comparisons: &[Comparison], what: &str) -> Grid {
    let alike = comparisons.chunk_by(|a, b| (a.architecture, a.tolerance) == (b.architecture, b.tolerance));
    let records: Vec<Value> = alike.map(self_check_row).collect();
    let draft: &[&str] = if records.iter().any(|row| !row["draft"].is_null()) { &["draft"] } else { &[] };
    let fields = [&["self_check", "weights"][..], &STAGES, draft, &["limit", "result"]].concat();
    let mut grid = Grid::of(&fields, records);
    grid.notes.push(format!("The largest relative difference in logits between our CPU kernels and {what}."));
    grid
}

/// Programs get every kernel, and people only those that are not exact.
fn kernels(device: &Device) -> Option<Grid> {
    let records: Vec<Value> = device.kernel_checks().iter().map(|check| json!(check)).collect();
    let (exact, mut shown): (Vec<Value>, _) = records.iter().cloned().partition(|check| check["result"] == "exact");
    shown.push(json!({"kernel": format!("{} kernels", exact.len()), "result": "exact"}));
    (!records.is_empty()).then(|| Grid { records, ..Grid::of(&["kernel", "result"], shown) })
}

fn bench(entries: &[&catalog::Entry], device: &Device) -> Result<Grid> {
    let (bandwidth, round) = (speed::bandwidth_on(device)?, |value: f64| (value * 100.0).round() / 100.0);
    let workload = Workload::new(BENCH_PROMPT, BENCH_REPLY, Workload::DEFAULT_CONTEXT, BENCH_SEQUENCES.to_vec());
    let (mut records, mut notes) = (Vec::new(), Vec::new());
    for entry in entries {
        let weights = shaped_like(entry)?;
        let plan = layout(device.is_gpu()).plan_for(&weights, workload.capacity());
        if memory::available(device.is_gpu()).is_some_and(|available| plan.total() > available) {
            notes.push(format!("{} was not timed: it needs {plan}, which is not available.", entry.name));
            continue;
        }
        info!("timing the shape of {}", entry.name);
        let rates = workload.measure(&device.load(&weights, KvPrecision::Half, workload.capacity(), 0)?)?;
        // Decoding a token reads every weight once, except where experts go unused.
        let limit = weights.config().experts.is_none().then_some(bandwidth / plan.weights as f64);
        let mut record =
            json!({"random_weights": entry.name, "context": workload.context, "prefill": round(rates.prefill)});
        for (sequences, rate) in BENCH_SEQUENCES.into_iter().zip(&rates.decode) {
            record[decode_field(sequences)] = json!(round(*rate));
        }
        record["decode_limit"] = json!(limit.map(round));
        record["share_of_limit"] = json!(limit.map(|limit| round(rates.decode[0] / limit)));
        records.push(record);
    }
    notes.push(format!(
        "Tokens per second, after {} tokens of context. The limit is the measured {:.1} GB/s over the size of the weights.",
        workload.context,
        bandwidth / 1e9
    ));
    let fields = ["random_weights", "prefill", "decode", "decode_8", "decode_limit", "share_of_limit", "decode_32"];
    Ok(Grid { notes, ..Grid::of(&fields, records) })
}

fn sampling() -> Grid {
    let milliseconds = (speed::sampling_seconds() * 1e5).round() / 100.0;
    let notes = vec!["The host's time for 32 draws from 262,144 logits, with top-k 64 and top-p 0.95.".into()];
    Grid { notes, ..Grid::of(&["sampling_ms"], vec![json!({"sampling_ms": milliseconds})]) }
}

/// What has been found so far, so that a failure still has a report.
struct Report {
    machine: Value,
    grids: Vec<(&'static str, Grid)>,
}

impl Report {
    fn fill(&mut self, device: &Device, timed: &[&catalog::Entry]) -> Result<()> {
        let what = match device.label() {
            "cpu" => "candle's operations on the CPU (no GPU was checked)",
            "emulated" | "emulated-inexact" => "the emulator (no GPU was checked)",
            _ => "the GPU",
        };
        self.grids.push(("models", fits(device.is_gpu())?));
        self.grids.extend(kernels(device).map(|grid| ("kernels", grid)));
        info!("comparing tiny models on our CPU kernels and on {what}");
        let comparisons = selfcheck::run_on(device)?;
        self.grids.push(("self_check", self_check(&comparisons, what)));
        if !comparisons.iter().all(Comparison::passes) {
            bail!("the self-check failed, so results from this device cannot be trusted");
        }
        let drift = json!({"device": device.label(), "batched_against_alone": selfcheck::batch_drift_on(device)?});
        let notes = vec!["The same measure. At 0, neither batching nor drafting can change a result.".into()];
        self.grids.push(("batching", Grid { notes, ..Grid::of(&["device", "batched_against_alone"], vec![drift]) }));
        if !timed.is_empty() {
            self.grids.push(("bench", bench(timed, device)?));
            self.grids.push(("sampling", sampling()));
        }
        Ok(())
    }

    fn json(&self, error: Option<&anyhow::Error>) -> String {
        let notes: Vec<&String> = self.grids.iter().flat_map(|(_, grid)| &grid.notes).collect();
        let sections = self.grids.iter().map(|(name, grid)| (*name, json!(grid.records))).collect();
        let head = json!({"machine": self.machine, "notes": notes, "error": error.map(|error| format!("{error:#}"))});
        format!("{:#}\n", joined(head, sections))
    }

    fn write_tables(&self, format: Format, out: &mut dyn Write) -> Result<()> {
        machine_grid(&self.machine).write(format, out)?;
        for (_, grid) in &self.grids {
            writeln!(out)?;
            grid.write(format, out)?;
        }
        Ok(())
    }
}

fn save(path: &Path, json: &str) -> Result<()> {
    StoreFlag::at_default_path().write_beside(path, |file| Ok(file.write_all(json.as_bytes())?))?;
    info!("the report is in {}", path.display());
    Ok(())
}

impl Doctor {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let known = || catalog::entries().iter().map(|entry| entry.name.as_str());
        let timed = self.bench.iter().map(|name| {
            catalog::find(name).ok_or_else(|| bad_input!("there is no model `{name}`; {}", suggest(name, known())))
        });
        let timed = timed.collect::<Result<Vec<_>, _>>()?;
        let device = Device::examine(self.device);
        let mut report = Report { machine: machine(device.as_ref().ok()), grids: Vec::new() };
        let outcome = device.map_err(Into::into).and_then(|device| report.fill(&device, &timed));

        let json = report.json(outcome.as_ref().err());
        // The file comes first, so that a closed pipe cannot lose it; and a file that cannot be written loses no table.
        let saved = self.out.as_ref().map_or(Ok(()), |path| save(path, &json));
        match self.format.format {
            _ if report.grids.is_empty() => {}
            Format::Json => write!(out, "{json}")?,
            format => report.write_tables(format, out)?,
        }
        outcome.and(saved)
    }
}
