//! `edgeval doctor`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::engine::memory::{self, Layout};
use edgeval_models::engine::selfcheck::{self, Finding, STAGES};
use edgeval_models::engine::{DeviceChoice, describe_gpu, speed};
use edgeval_models::json::joined;
use edgeval_models::weights::{Quant, Weights};
use edgeval_models::{bad_input, catalog, note, suggest};
use serde_json::{Value, json};

use super::FormatFlag;
use crate::board::Board;
use crate::report::{Format, Grid};

const MIB: u64 = 1 << 20;
const USUAL_CONTEXT: usize = 8192;
const BENCH_PROMPT: usize = 256;
const BENCH_REPLY: usize = 32;

/// Describe this machine, say which models fit, and check the GPU against the CPU
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval doctor --device cuda --bench gemma-4-e2b,gemma-4-12b")]
pub struct Doctor {
    /// auto, cpu, or cuda, which fails where there is no GPU
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    /// Also time random weights in the shapes of these catalog models
    #[arg(long, value_name = "MODELS", value_delimiter = ',')]
    bench: Vec<String>,
    #[command(flatten)]
    format: FormatFlag,
}

fn machine(backend: &Backend) -> Value {
    let mib = |bytes: Option<u64>| bytes.map(|bytes| bytes / MIB);
    let gpu = describe_gpu();
    let own = json!({
        "cpu": format!("{}, {} kernels", std::env::consts::ARCH, Backend::instruction_set()),
        "memory_mib": mib(memory::system_bytes("MemTotal")),
        "available_mib": mib(memory::available(backend.is_gpu())),
        "device": if backend.is_gpu() { "cuda" } else { "cpu" },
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
            layout(gpu).plan(&weights, USUAL_CONTEXT),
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

fn self_check(findings: &[Finding], what: &str) -> Grid {
    let round = |value: f32| (f64::from(value) * 1e4).round() / 1e4;
    let row = |findings: &[Finding]| {
        let failed = |Finding { weights, differences, .. }: &Finding| {
            format!("{weights}{}", differences.as_ref().err().map_or(String::new(), |why| format!(" ({why})")))
        };
        let failures: Vec<String> = findings.iter().filter(|finding| !finding.passes()).map(failed).collect();
        let result = if failures.is_empty() { "ok".into() } else { format!("FAILED: {}", failures.join(", ")) };
        let mut row = json!({"self_check": findings[0].architecture, "weights": findings.iter().map(|finding| finding.weights.as_str()).collect::<Vec<_>>().join(" "), "limit": round(findings[0].tolerance), "result": result});
        for (index, stage) in STAGES.into_iter().enumerate() {
            let worst = findings
                .iter()
                .filter_map(|finding| finding.differences.as_ref().ok())
                .map(|stages| stages[index])
                .reduce(f32::max);
            row[stage] = json!(worst.map(round));
        }
        row
    };
    let fields = [&["self_check", "weights"][..], &STAGES, &["limit", "result"]].concat();
    let mut grid = Grid::of(
        &fields,
        findings.chunk_by(|a, b| (a.architecture, a.tolerance) == (b.architecture, b.tolerance)).map(row).collect(),
    );
    grid.notes.push(format!("The largest relative difference in logits between our CPU kernels and {what}."));
    grid
}

fn bench(entries: &[&catalog::Entry], backend: &Backend) -> Result<Grid> {
    let (bandwidth, round) = (speed::bandwidth(backend)?, |value: f64| (value * 100.0).round() / 100.0);
    let (mut records, mut notes) = (Vec::new(), Vec::new());
    for entry in entries {
        let weights = shaped_like(entry)?;
        let plan = layout(backend.is_gpu()).plan(&weights, 8 * backend.page_tokens().max(BENCH_REPLY));
        if memory::available(backend.is_gpu()).is_some_and(|available| plan.total() > available) {
            notes.push(format!("{} was not timed: it needs {plan}, which is not available.", entry.name));
            continue;
        }
        note!("timing the shape of {}", entry.name);
        let speed =
            speed::measure(&Decoder::load(&weights, backend, KvPrecision::Half, 0)?, BENCH_PROMPT, BENCH_REPLY)?;
        // Decoding a token reads every weight once, except where experts go unused.
        let limit = weights.config().experts.is_none().then_some(bandwidth / plan.weights as f64);
        records.push(json!({
            "random_weights": entry.name, "prefill": round(speed.prefill), "decode": round(speed.decode), "decode_8": round(speed.decode_8),
            "decode_limit": limit.map(round), "share_of_limit": limit.map(|limit| round(speed.decode / limit)),
        }));
    }
    notes.push(format!(
        "Tokens per second. The limit is the measured {:.1} GB/s over the size of the weights.",
        bandwidth / 1e9
    ));
    Ok(Grid {
        notes,
        ..Grid::of(&["random_weights", "prefill", "decode", "decode_8", "decode_limit", "share_of_limit"], records)
    })
}

impl Doctor {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let known = || catalog::entries().iter().map(|entry| entry.name.as_str());
        let timed = self.bench.iter().map(|name| {
            catalog::find(name).ok_or_else(|| bad_input!("there is no model `{name}`; {}", suggest(name, known())))
        });
        let (timed, backend) = (timed.collect::<Result<Vec<_>, _>>()?, self.device.resolve()?);
        let machine = machine(&backend);
        let (checked, what) = match backend.is_gpu() {
            true => (backend.clone(), "the GPU"),
            false => (Backend::candle_on_cpu(), "candle's operations on the CPU (no GPU was checked)"),
        };
        let mut grids = vec![("models", fits(backend.is_gpu())?)];
        note!("comparing tiny models on our CPU kernels and on {what}");
        let findings = selfcheck::run(&checked);
        let sound = findings.iter().all(Finding::passes);
        grids.push(("self_check", self_check(&findings, what)));
        if sound {
            let drift =
                json!({"device": machine["device"], "batched_against_alone": selfcheck::batch_drift(&backend)?});
            let notes = vec!["The same measure. At 0, neither batching nor drafting can change a result.".into()];
            grids.push(("batching", Grid { notes, ..Grid::of(&["device", "batched_against_alone"], vec![drift]) }));
        }
        if sound && !timed.is_empty() {
            grids.push(("bench", bench(&timed, &backend)?));
        }

        if self.format.format == Format::Json {
            let notes: Vec<&String> = grids.iter().flat_map(|(_, grid)| &grid.notes).collect();
            let sections = grids.iter().map(|(name, grid)| (*name, json!(grid.records))).collect();
            writeln!(out, "{:#}", joined(json!({"machine": machine, "notes": notes}), sections))?;
        } else {
            machine_grid(&machine).write(self.format.format, out)?;
            for (_, grid) in grids {
                writeln!(out)?;
                grid.write(self.format.format, out)?;
            }
        }
        if !sound {
            bail!("the self-check failed, so results from this device cannot be trusted");
        }
        Ok(())
    }
}
