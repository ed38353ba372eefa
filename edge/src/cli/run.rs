//! The flags of `edgeval run`, and the sweep that they ask for. A study gives several sets of them.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use edgeval_models::Model;
use edgeval_models::chat::Effort;
use edgeval_models::schema::Rewrite;
use edgeval_models::weights::Quant;
use tracing::warn;

use super::StoreFlag;
use super::engine::{EngineFlags, switch};
use super::gate::{ResultsFormatFlag, share};
use super::judge::JudgeFlags;
use super::suite::SetFlag;
use super::sweep::SweepFlags;
use crate::error::refuse;
use crate::input::is_constrained;
use crate::run::models::{ModelOptions, OpenJudge, with_adapters};
use crate::run::registry;
use crate::run::sweep::{Arm, Grid, Sweep};

const MAX_LABEL_CHARACTERS: usize = 100;

/// Run suites on models, store each episode and print the table. The same command resumes.
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval run commuter --model smollm2-1.7b --model oracle \
        --temperature 0,0.6 --repeats 3\n  edgeval run study.toml --dry-run"
)]
pub struct Run {
    /// Suites, as `edgeval suite list` names them, or your own: a .jsonl file or a folder; or else
    /// one study, which is a .toml file with [[run]] tables
    #[arg(required = true, value_name = "SUITE")]
    pub suites: Vec<String>,
    /// A catalog name, a GGUF file, a Hugging Face folder, hf:OWNER/REPO[@REVISION][:QUANT],
    /// ollama:NAME[:TAG], openai:NAME, anthropic:NAME, gemini:NAME, openrouter:NAME,
    /// compat:NAME@BASE_URL, or the scripted oracle or lazy; may be repeated
    #[arg(long = "model", value_name = "M")]
    pub models: Vec<String>,
    /// Temperatures to sweep, such as 0,0.6,1 [default: a local model's own, or the server's]
    #[arg(
        long,
        value_delimiter = ',',
        allow_negative_numbers = true,
        value_parser = |text: &str| text.trim().parse::<f64>()
    )]
    temperature: Vec<f64>,
    /// Thinking modes to sweep: on,off [default: the model's own]
    #[arg(long, value_delimiter = ',', value_parser = switch)]
    thinking: Vec<bool>,
    /// A served model's reasoning efforts to sweep, such as low,medium,high [default: its own]
    #[arg(long, value_delimiter = ',')]
    effort: Vec<Effort>,
    /// Decodings to sweep: free,constrained; constrained holds each call to its schema [default:
    /// free]
    #[arg(long, value_delimiter = ',', value_parser = is_constrained)]
    decoding: Vec<bool>,
    /// Forms of the tools to sweep: as-is,clean,unwrapped,flat,boxed,example; they combine, as in
    /// clean+flat [default: as-is]
    #[arg(long, value_delimiter = ',', value_name = "REWRITE")]
    schema: Vec<Rewrite>,
    /// A system prompt to sweep, which follows each task's own; may be repeated, and an empty file
    /// adds nothing
    #[arg(long = "system", value_name = "FILE")]
    systems: Vec<PathBuf>,
    /// Quantisations to sweep: none,q8_0,q4_0,q4_k [default: the catalog's, or as stored]
    #[arg(long, value_delimiter = ',')]
    pub quant: Vec<Quant>,
    /// A LoRA adapter, as a PEFT folder or a GGUF file, to run beside each local model itself; may
    /// be repeated
    #[arg(long = "lora", value_name = "PATH")]
    pub adapters: Vec<PathBuf>,
    /// Only part I of N of the tasks, with I from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),
    /// Only the task with this id; may be repeated
    #[arg(long = "task", value_name = "ID")]
    pub tasks: Vec<String>,
    /// A name that keeps this run's rows apart from those of one that is otherwise the same
    #[arg(long, value_name = "NAME", value_parser = label)]
    label: Option<String>,
    /// Play the stored episodes again too; the old ones stay in `edgeval export --set-aside`
    #[arg(long)]
    pub fresh: bool,
    /// Play every episode afresh, one at a time, and time each reply
    #[arg(long, conflicts_with = "no_reuse")]
    pub latency: bool,
    /// Exit with 3 if any row scores below this share, such as 0.8, or has an outage
    #[arg(long, value_name = "SCORE", allow_negative_numbers = true, value_parser = share)]
    pub fail_under: Option<f64>,
    /// Count the episodes and their likely cost, and run none
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub sweep: SweepFlags,
    #[command(flatten)]
    pub judge: JudgeFlags,
    #[command(flatten)]
    pub set: SetFlag,
    #[command(flatten)]
    pub store: StoreFlag,
    #[command(flatten)]
    pub format: ResultsFormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

fn shard(text: &str) -> Result<(usize, usize), String> {
    let numbers = text
        .split_once('/')
        .and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
    numbers
        .filter(|(part, parts)| (1..=*parts).contains(part))
        .ok_or_else(|| "use I/N with I from 1 to N, such as 2/4".into())
}

fn label(text: &str) -> Result<String, String> {
    let label = text.trim();
    let is_short = (1..=MAX_LABEL_CHARACTERS).contains(&label.chars().count());
    match is_short && !label.contains(char::is_control) {
        true => Ok(label.into()),
        false => Err(format!(
            "use 1 to {MAX_LABEL_CHARACTERS} characters, on one line"
        )),
    }
}

/// The models of one run.
pub struct LineUp {
    pub models: Vec<Box<dyn Model>>,
    pub judge: Option<OpenJudge>,
}

impl Run {
    fn arms(&self) -> Result<Vec<Arm>> {
        let systems = self.systems.iter().map(|path| self.sweep.system(path));
        let mut systems = systems.collect::<Result<Vec<_>>>()?;
        for (system, path) in systems.iter_mut().zip(&self.systems) {
            let is_namesake =
                |other: &PathBuf| other != path && other.file_name() == path.file_name();
            if let Some(system) = system
                .as_mut()
                .filter(|_| self.systems.iter().any(is_namesake))
            {
                system.name = path.display().to_string();
            }
        }
        let mut base = self.sweep.base();
        base.harness.label = self.label.clone();
        let grid = Grid::new(base)
            .vary(&self.schema, |arm, rewrite| arm.harness.schema = rewrite)
            .vary(&systems, |arm, system| arm.harness.system = system)
            .vary(&self.thinking, |arm, thinking| {
                arm.model.thinking = Some(thinking)
            })
            .vary(&self.effort, |arm, effort| arm.model.effort = Some(effort))
            .vary(&self.decoding, |arm, constrained| {
                arm.model.constrained = constrained
            })
            .vary(&self.temperature, |arm, temperature| {
                arm.model.temperature = Some(temperature)
            });
        Ok(grid.arms())
    }

    /// The sweep, still without its suites.
    pub fn settings(&self) -> Result<Sweep> {
        let sweep = Sweep {
            arms: self.arms()?,
            shard: self.shard,
            measures_latency: self.latency,
            ..self.sweep.sweep(&self.engine)?
        };
        sweep.check()?;
        Ok(sweep)
    }

    /// The sweep over all the tasks of its suites, which are opened with these options.
    pub fn sweep(&self, options: &[String]) -> Result<Sweep> {
        // Opening a suite may download its data, so the settings are checked first.
        let mut sweep = self.settings()?;
        if let Some([whole, tenths]) = self
            .temperature
            .windows(2)
            .find(|pair| pair[0].fract() == 0.0 && pair[1] > 2.0)
        {
            warn!("{whole},{tenths} is two temperatures; a decimal takes a point");
        }
        let mut names = self.suites.clone();
        names.sort();
        names.dedup();
        sweep.suites =
            registry::open(&names, options, self.engine.offline.is_on(), &self.store.db)?;
        Ok(sweep)
    }

    pub fn model_options(&self) -> Result<ModelOptions> {
        self.engine.model_options(self.sweep.retry_policy())
    }

    pub fn line_up(&self, sweep: &Sweep) -> Result<LineUp> {
        if let (Some(id), None) = (sweep.task_for_judge(), &self.judge.judge) {
            refuse!("only a judge can score the task `{id}`; name one with --judge");
        }
        let options = self.model_options()?;
        let judge = self.judge.open(&options, !self.dry_run)?;
        let reserve = judge.as_ref().map_or(0, |judge| judge.bytes);
        let names = with_adapters(&self.models, &self.adapters)?;
        let models = options.open_all(&names, &self.quant, sweep, &self.store.db, reserve)?;
        Ok(LineUp { models, judge })
    }
}
