//! What `run` and `tune` share: the flags that are no axis, and the words on how a sweep ended.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::chat::Settings;
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use serde_json::json;
use tracing::{error, info};

use super::PricesFlag;
use super::engine::{EngineFlags, count};
use crate::input::read_text;
use crate::run::sweep::{Arm, Outcome, Sweep};
use crate::text::{counted, dollars, terminal_safe};
use crate::types::{HarnessSettings, SystemPrompt};

#[derive(Args)]
pub struct SweepFlags {
    /// Let --system take the place of each task's own system prompt
    #[arg(long)]
    replace_system: bool,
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
    /// Replies that a model may give each time that the user speaks [default: the suite's own]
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
    /// Episodes in flight at once [default: as many as fill a local model's batches; 4 for a served one]
    #[arg(long, value_name = "N", value_parser = count(4096))]
    concurrency: Option<usize>,
    /// Start no more paid episodes once this command has spent so many dollars
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    pub max_cost: Option<f64>,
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
}

fn amount(text: &str) -> Result<f64, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars| (0.0..1e9).contains(dollars))
        .ok_or("use dollars, such as 2.50")
}

impl SweepFlags {
    /// What every arm has.
    pub fn base(&self) -> Arm {
        Arm {
            model: Settings {
                top_k: self.top_k,
                top_p: self.top_p,
                min_p: self.min_p,
                max_tokens: self.max_tokens,
                context: self.context,
                ..Settings::default()
            },
            harness: HarnessSettings {
                max_turns: self.max_turns,
                ..HarnessSettings::default()
            },
        }
    }

    /// The system prompt in a file; `None` where it would change nothing.
    pub fn system(&self, path: &Path) -> Result<Option<SystemPrompt>> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let text = read_text(path)?;
        Ok(SystemPrompt::new(name.into(), &text, self.replace_system))
    }

    /// A sweep that is still to be given its suites and its arms.
    pub fn sweep(&self, engine: &EngineFlags) -> Result<Sweep> {
        let cores = std::thread::available_parallelism().ok().map(usize::from);
        Ok(Sweep {
            repeats: self.repeats,
            seed: self.seed,
            limit: self.limit,
            concurrency: self.concurrency,
            prices: Prices::load(self.prices.prices.as_deref())?,
            max_cost: self.max_cost,
            notes: json!({"threads": engine.threads.or(cores), "no_reuse": engine.no_reuse}),
            ..Sweep::default()
        })
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        RetryPolicy {
            retries: self.retries,
            timeout: Duration::from_secs(self.timeout),
        }
    }
}

pub fn report_spending(outcome: &Outcome) {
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
pub fn report_failures(mut outcome: Outcome) -> Result<()> {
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
