//! `edgeval run`.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::chat::{Effort, Settings};
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use edgeval_models::weights::Quant;
use serde_json::json;
use tracing::{error, info, warn};

use super::engine::{EngineFlags, count, switch};
use super::judge::JudgeFlags;
use super::results::warn_of_outdated;
use super::suite::SetFlag;
use super::{FormatFlag, PricesFlag, StoreFlag};
use crate::analysis::{Tally, tallies};
use crate::input::is_constrained;
use crate::report::views::dry_run::dry_run;
use crate::report::views::table::table;
use crate::run::models::with_adapters;
use crate::run::registry::{self, Scorers};
use crate::run::runtime;
use crate::run::sweep::{Arm, Grid, Outcome, Sweep};
use crate::store::Store;
use crate::text::{counted, dollars, terminal_safe};
use crate::types::HarnessSettings;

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
    /// Quantisations to sweep: none,q8_0,q4_0,q4_k [default: the catalog's, or as stored]
    #[arg(long, value_delimiter = ',')]
    quant: Vec<Quant>,
    /// A LoRA adapter, as a PEFT folder or a GGUF file, to run beside each local model itself; may
    /// be repeated
    #[arg(long = "lora", value_name = "PATH")]
    adapters: Vec<PathBuf>,
    /// Episodes for each task and setting; a local model at temperature 0 runs once [default: 1; 2
    /// for sycophancy]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    repeats: Option<u32>,
    /// The seed of the sampling noise
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Only the first N tasks of each suite
    #[arg(long, value_name = "N", value_parser = count(1 << 32))]
    limit: Option<usize>,
    /// Only part I of N of the tasks, with I from 1
    #[arg(long, value_name = "I/N", default_value = "1/1", value_parser = shard)]
    shard: (usize, usize),
    /// Replies that a model may give in an episode [default: the suite's own]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// Tokens in one reply [default for local models: 1024, or 4096 when thinking]
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// Tokens in a local model's prompt and reply together [default: 8192]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// Sample among the N likeliest tokens; 0 is all [default: the model's own]
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Sample among the likeliest tokens that reach this share [default: the model's own]
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// Drop tokens below this share of the likeliest one's chance [default: the model's own]
    #[arg(long, value_name = "P")]
    min_p: Option<f64>,
    /// Episodes in flight at once [default: 8 to 64 for a local model, 4 for a served one]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    concurrency: Option<usize>,
    /// Count the episodes, and run none
    #[arg(long)]
    dry_run: bool,
    /// Start no more paid episodes once this command has spent so many dollars
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    max_cost: Option<f64>,
    #[command(flatten)]
    prices: PricesFlag,
    /// Further attempts at a request that a server failed
    #[arg(
        long,
        value_name = "N",
        default_value_t = RetryPolicy::default().retries,
        value_parser = clap::value_parser!(u32).range(..=100)
    )]
    retries: u32,
    /// How long to wait for a server's answer
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = RetryPolicy::default().timeout.as_secs(),
        value_parser = clap::value_parser!(u64).range(1..=86_400)
    )]
    timeout: u64,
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

fn amount(text: &str) -> Result<f64, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars| (0.0..1e9).contains(dollars))
        .ok_or("use dollars, such as 2.50")
}

impl Run {
    fn arms(&self) -> Vec<Arm> {
        let Self {
            top_k,
            top_p,
            min_p,
            max_tokens,
            context,
            max_turns,
            ..
        } = *self;
        let base = Arm {
            model: Settings {
                top_k,
                top_p,
                min_p,
                max_tokens,
                context,
                ..Settings::default()
            },
            harness: HarnessSettings {
                max_turns,
                ..HarnessSettings::default()
            },
        };
        Grid::new(base)
            .vary(&self.thinking, |arm, thinking| {
                arm.model.thinking = Some(thinking)
            })
            .vary(&self.effort, |arm, effort| arm.model.effort = Some(effort))
            .vary(&self.decoding, |arm, constrained| {
                arm.model.constrained = constrained
            })
            .vary(&self.temperature, |arm, temperature| {
                arm.model.temperature = Some(temperature)
            })
            .arms()
    }

    fn sweep(&self) -> Result<Sweep> {
        let threads = self
            .engine
            .threads
            .or(std::thread::available_parallelism().ok().map(usize::from));
        let mut sweep = Sweep {
            suites: Vec::new(),
            arms: self.arms(),
            repeats: self.repeats,
            seed: self.seed,
            limit: self.limit,
            shard: self.shard,
            concurrency: self.concurrency,
            prices: Prices::load(self.prices.prices.as_deref())?,
            max_cost: self.max_cost,
            notes: json!({"threads": threads, "no_reuse": self.engine.no_reuse}),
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

    fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy {
            retries: self.retries,
            timeout: Duration::from_secs(self.timeout),
        }
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let sweep = self.sweep()?;
        let options = self.engine.model_options(self.retry_policy())?;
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
            let budget = self.max_cost.map(|max_cost| max_cost - outcome.dollars);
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

fn report_spending(outcome: &Outcome) {
    if outcome.dollars > 0.0 {
        info!("this command spent ${}", dollars(outcome.dollars));
    }
    if outcome.unaffordable > 0 {
        info!(
            "--max-cost was reached with {} episodes left; the same command goes on, with a \
             fresh budget",
            outcome.unaffordable
        );
    }
}

/// The last error is the command's own, and so sets its exit code.
fn report_failures(mut outcome: Outcome) -> Result<()> {
    let last = outcome.abandoned.pop();
    for abandoned in &outcome.abandoned {
        error!("{}", terminal_safe(&abandoned.to_string()));
    }
    if let Some(error) = last {
        return Err(error.into());
    }
    if !outcome.errored.is_empty() {
        bail!(
            "{} errored and went unscored; the same command tries again",
            counted(outcome.errored.len(), "episode")
        );
    }
    Ok(())
}
