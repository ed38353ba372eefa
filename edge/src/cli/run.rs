//! `edgeval run`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use edgeval_models::chat::Effort;
use edgeval_models::schema::Rewrite;
use edgeval_models::weights::Quant;
use tracing::warn;

use super::engine::{EngineFlags, switch};
use super::judge::JudgeFlags;
use super::results::warn_of_outdated;
use super::suite::SetFlag;
use super::sweep::{SweepFlags, report_failures, report_spending};
use super::{FormatFlag, StoreFlag};
use crate::analysis::{Tally, tallies};
use crate::input::is_constrained;
use crate::report::views::dry_run::dry_run;
use crate::report::views::table::table;
use crate::run::models::with_adapters;
use crate::run::registry::{self, Scorers};
use crate::run::runtime;
use crate::run::sweep::{Arm, Grid, Sweep};
use crate::store::Store;

/// Run suites on models, store each episode and print the table. The same command resumes.
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval run commuter --model smollm2-1.7b --model oracle \
        --temperature 0,0.6 --repeats 3"
)]
pub struct Run {
    /// Suites, as `edgeval suite list` names them, or your own: a .jsonl file or a folder
    #[arg(required = true, value_name = "SUITE")]
    suites: Vec<String>,
    /// A catalog name, a GGUF file, a Hugging Face folder, hf:OWNER/REPO[@REVISION][:QUANT],
    /// ollama:NAME[:TAG], openai:NAME, anthropic:NAME, gemini:NAME, openrouter:NAME,
    /// compat:NAME@BASE_URL, or the scripted oracle or lazy; may be repeated
    #[arg(long = "model", required = true, value_name = "M")]
    models: Vec<String>,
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
    quant: Vec<Quant>,
    /// A LoRA adapter, as a PEFT folder or a GGUF file, to run beside each local model itself; may
    /// be repeated
    #[arg(long = "lora", value_name = "PATH")]
    adapters: Vec<PathBuf>,
    /// Only part I of N of the tasks, with I from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),
    /// Count the episodes, and run none
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    judge: JudgeFlags,
    #[command(flatten)]
    set: SetFlag,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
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
        let grid = Grid::new(self.sweep.base())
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

    fn sweep(&self) -> Result<Sweep> {
        let mut sweep = Sweep {
            arms: self.arms()?,
            shard: self.shard,
            ..self.sweep.sweep(&self.engine)?
        };
        // Opening a suite may download its data, so the settings are checked first.
        sweep.check()?;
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
        sweep.suites = registry::open(
            &names,
            &self.set.set,
            self.engine.offline.is_on(),
            &self.store.db,
        )?;
        Ok(sweep)
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let sweep = self.sweep()?;
        let options = self.engine.model_options(self.sweep.retry_policy())?;
        let judge = self.judge.open(&options, !self.dry_run)?;
        let reserve = judge.as_ref().map_or(0, |judge| judge.bytes);
        let names = with_adapters(&self.models, &self.adapters)?;
        let models = options.open_all(&names, &self.quant, &sweep, &self.store.db, reserve)?;
        if self.dry_run {
            let stored = self
                .store
                .db
                .exists()
                .then(|| Store::read(&self.store.db))
                .transpose()?;
            return dry_run(&sweep.count(stored.as_ref(), &models)?).write(self.format.format, out);
        }

        let mut store = Store::create(&self.store.db)?;
        let runtime = runtime()?;
        let outcome = runtime.block_on(sweep.run(&mut store, models))?;
        let is_own = |tally: &Tally| outcome.rows.contains(&(tally.suite_id, tally.setup_id));
        let mut judged = Ok(());
        if let Some(judge) = judge {
            let budget = sweep.max_cost.map(|max_cost| max_cost - outcome.dollars);
            let judge = self.judge.judge(&*judge.model, &sweep.prices, budget);
            judged = runtime.block_on(judge.label_rows(&mut store, Scorers::default(), is_own));
        }
        // The table is printed even if the judge has failed.
        let tallies: Vec<Tally> = tallies(&store)?.into_iter().filter(is_own).collect();
        warn_of_outdated(&tallies);
        table(tallies, None).write(self.format.format, out)?;
        report_spending(&outcome);
        judged?;
        report_failures(outcome)
    }
}
