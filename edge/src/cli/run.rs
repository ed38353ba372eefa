//! `edgeval run`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::chat::{Effort, Settings};
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use edgeval_models::weights::Quant;
use edgeval_models::{Model, SCRIPTED, Spec};
use serde_json::json;
use tracing::{error, info, warn};

use super::engine::{EngineFlags, count, is_constrained, switch};
use super::judge::JudgeFlags;
use super::suite::SetFlag;
use super::{FormatFlag, PricesFlag, StoreFlag, runtime};
use crate::report::dry_run::dry_run;
use crate::report::table::table;
use crate::scripted::Scripted;
use crate::store::{Store, Tally};
use crate::suite;
use crate::sweep::Sweep;
use crate::text::{counted, dollars, terminal_safe};

/// Run suites on models, store each episode and print the table. The same command resumes.
#[derive(Args)]
#[command(
    after_help = "Example:\n  edgeval run commuter --model smollm2-1.7b --model oracle --temperature 0,0.6 --repeats 3"
)]
pub struct Run {
    /// Suites, as `edgeval suite list` names them, or your own: a .jsonl file or a folder
    #[arg(required = true, value_name = "SUITE")]
    suites: Vec<String>,
    /// A catalog name, a GGUF file, a Hugging Face folder, hf:OWNER/REPO[:QUANT], openai:NAME,
    /// anthropic:NAME, gemini:NAME, openrouter:NAME, compat:NAME@BASE_URL, or the scripted oracle or
    /// lazy; may be repeated
    #[arg(long = "model", required = true, value_name = "M")]
    models: Vec<String>,
    /// Temperatures to sweep, such as 0,0.6,1 [default: the model's own]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true, value_parser = |text: &str| text.trim().parse::<f64>())]
    temperature: Vec<f64>,
    /// Thinking modes to sweep: on,off [default: the model's own]
    #[arg(long, value_delimiter = ',', value_parser = switch)]
    thinking: Vec<bool>,
    /// A served model's reasoning efforts to sweep, such as low,medium,high [default: its own]
    #[arg(long, value_delimiter = ',')]
    effort: Vec<Effort>,
    /// Decodings to sweep: free,constrained; constrained holds each call to its schema [default: free]
    #[arg(long, value_delimiter = ',', value_parser = is_constrained)]
    decoding: Vec<bool>,
    /// Quantisations to sweep: none,q8_0,q4_0,q4_k [default: the catalog's, or as stored]
    #[arg(long, value_delimiter = ',')]
    quant: Vec<Quant>,
    /// Episodes for each task and setting; a local model at temperature 0 runs once [default: 1; 2 for sycophancy]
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
    #[arg(long, value_name = "N", default_value_t = RetryPolicy::default().retries, value_parser = clap::value_parser!(u32).range(..=100))]
    retries: u32,
    /// How long to wait for a server's answer
    #[arg(long, value_name = "SECONDS", default_value_t = RetryPolicy::default().timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..=86_400))]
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
    let numbers = text.split_once('/').and_then(|(part, parts)| part.parse().ok().zip(parts.parse().ok()));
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

/// A sweep axis, on which nothing asked for is one point: the default.
fn axis<T: Copy>(values: &[T]) -> Vec<Option<T>> {
    if values.is_empty() { vec![None] } else { values.iter().copied().map(Some).collect() }
}

/// Each of the settings at each point of one more axis.
fn crossed<T: Copy>(all: Vec<Settings>, values: &[T], set: fn(&mut Settings, Option<T>)) -> Vec<Settings> {
    let vary = |settings: Settings| {
        axis(values).into_iter().map(move |value| {
            let mut varied = settings.clone();
            set(&mut varied, value);
            varied
        })
    };
    all.into_iter().flat_map(vary).collect()
}

impl Run {
    fn settings(&self) -> Result<Vec<Settings>> {
        let Self { top_k, top_p, min_p, max_tokens, context, .. } = *self;
        let mut all = vec![Settings { top_k, top_p, min_p, max_tokens, context, ..Settings::default() }];
        all = crossed(all, &self.thinking, |settings, thinking| settings.thinking = thinking);
        all = crossed(all, &self.effort, |settings, effort| settings.effort = effort);
        all = crossed(all, &self.decoding, |settings, constrained| settings.constrained = constrained == Some(true));
        all = crossed(all, &self.temperature, |settings, temperature| settings.temperature = temperature);
        all.iter().try_for_each(Settings::check)?;
        if let Some([whole, tenths]) = self.temperature.windows(2).find(|pair| pair[0].fract() == 0.0 && pair[1] > 2.0)
        {
            warn!("{whole},{tenths} is two temperatures; a decimal takes a point");
        }
        Ok(all)
    }

    fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy { retries: self.retries, timeout: Duration::from_secs(self.timeout) }
    }

    /// `reserve` is the memory to leave for a judge.
    fn open_models(&self, sweep: &Sweep, reserve: u64) -> Result<Vec<Box<dyn Model>>> {
        // A store or a setting that is at fault gets its own message, once the sweep starts.
        let stored = |model: &dyn Model| {
            Store::read(&self.store.db).and_then(|store| sweep.episodes_in_rows(&store, model)).unwrap_or(0)
        };
        let placement = self.engine.placement(self.context).reserve(reserve).continuing(&stored);
        // Every name is checked before anything is downloaded.
        let specs =
            self.models.iter().map(|name| (!SCRIPTED.contains(&name.as_str())).then(|| Spec::parse(name)).transpose());
        let specs = specs.collect::<Result<Vec<_>, _>>()?;
        let mut models: Vec<Box<dyn Model>> = Vec::new();
        for (name, spec) in self.models.iter().zip(specs) {
            for quant in axis(&self.quant) {
                let options = self.engine.options(quant)?;
                let model = match &spec {
                    Some(spec) => {
                        spec.open_on(&options, placement, self.retry_policy(), self.engine.offline.is_on())?
                    }
                    None if name == "oracle" => Box::new(Scripted::oracle(sweep.suites.clone())),
                    None => Box::new(Scripted::lazy()),
                };
                if models.iter().all(|known| known.identity().origin != model.identity().origin) {
                    models.push(model);
                }
            }
        }
        Ok(models)
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let (settings, prices) = (self.settings()?, Prices::load(self.prices.prices.as_deref())?);
        let mut names = self.suites.clone();
        names.sort();
        names.dedup();
        let suites = suite::open(&names, &self.set.set, self.engine.offline.is_on(), &self.store.db)?;
        let Self { repeats, seed, limit, shard, max_turns, concurrency, max_cost, .. } = *self;
        let threads = self.engine.threads.or(std::thread::available_parallelism().ok().map(usize::from));
        let asked = json!({
            "settings": settings, "repeats": repeats, "seed": seed, "limit": limit, "shard": shard, "max_turns": max_turns,
            "concurrency": concurrency, "threads": threads, "no_reuse": self.engine.no_reuse,
        });
        let sweep =
            Sweep { suites, settings, repeats, seed, limit, shard, max_turns, concurrency, prices, max_cost, asked };
        let judge = self.judge.open(&self.engine, self.retry_policy(), !self.dry_run)?;
        let models = self.open_models(&sweep, judge.as_ref().map_or(0, |judge| judge.bytes))?;
        if self.dry_run {
            let stored = self.store.db.exists().then(|| Store::read(&self.store.db)).transpose()?;
            return dry_run(&sweep.count(stored.as_ref(), &models)?).write(self.format.format, out);
        }

        let mut store = Store::create(&self.store.db)?;
        let mut outcome = runtime()?.block_on(sweep.run(&mut store, models))?;
        let is_own = |tally: &Tally| outcome.rows.contains(&(tally.suite_id, tally.setup_id));
        let budget = max_cost.map(|most| most - outcome.dollars);
        let judged = judge.map(|judge| self.judge.label(&*judge.model, &mut store, is_own, &sweep.prices, budget));
        table(store.tallies()?.into_iter().filter(is_own).collect(), None).write(self.format.format, out)?;
        if outcome.dollars > 0.0 {
            info!("this command spent ${}", dollars(outcome.dollars));
        }
        if outcome.unaffordable > 0 {
            info!(
                "--max-cost was reached with {} episodes left; the same command goes on, with a fresh budget",
                outcome.unaffordable
            );
        }

        judged.transpose()?;
        let last = outcome.abandoned.pop();
        outcome.abandoned.iter().for_each(|error| error!("{}", terminal_safe(&error.to_string())));
        match last {
            Some(error) => Err(error.into()),
            None if !outcome.errored.is_empty() => {
                bail!(
                    "{} errored and went unscored; the same command tries again",
                    counted(outcome.errored.len(), "episode")
                )
            }
            None => Ok(()),
        }
    }
}
