//! Choosing what an evaluation runs.

use std::path::PathBuf;
use std::sync::Arc;

use edgeval_models::chat::Settings;
use edgeval_models::download::offline_by_environment;
use edgeval_models::engine::{DeviceName, Options};
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;

use super::Evaluation;
use super::evaluation::off_thread;
use crate::error::{Error, refuse};
use crate::run::models::ModelOptions;
use crate::run::registry;
use crate::run::sweep::{Arm, Grid, Sweep};
use crate::types::Suite;

/// Builds an [`Evaluation`]. Each method has the meaning and the default of `edgeval run`'s flag.
#[must_use]
pub struct EvaluationBuilder {
    store: PathBuf,
    sweep: Sweep,
    named_suites: Vec<String>,
    suite_options: Vec<String>,
    base: Arm,
    temperatures: Vec<f64>,
    thinking: Vec<bool>,
    constrained: Vec<bool>,
    models: ModelOptions,
}

impl Evaluation {
    /// Starts to build one whose results go in this SQLite file, which is made if there is none.
    pub fn builder(store: impl Into<PathBuf>) -> EvaluationBuilder {
        EvaluationBuilder {
            store: store.into(),
            sweep: Sweep::default(),
            named_suites: Vec::new(),
            suite_options: Vec::new(),
            base: Arm::default(),
            temperatures: Vec::new(),
            thinking: Vec::new(),
            constrained: Vec::new(),
            models: ModelOptions {
                engine: Options::default(),
                device: DeviceName::Auto,
                retry_policy: RetryPolicy::default(),
                offline: offline_by_environment(),
            },
        }
    }
}

impl EvaluationBuilder {
    /// Adds a suite of the caller's own.
    pub fn suite(mut self, suite: impl Suite + 'static) -> Self {
        self.sweep.suites.push(Arc::new(suite));
        self
    }

    /// Adds a built-in suite by its name, or a file or folder of tasks by its path.
    pub fn named_suite(mut self, name: impl Into<String>) -> Self {
        self.named_suites.push(name.into());
        self
    }

    /// Sets an option of the named suites, as `--set KEY=VALUE` does.
    pub fn suite_option(mut self, key: &str, value: impl std::fmt::Display) -> Self {
        self.suite_options.push(format!("{key}={value}"));
        self
    }

    /// The settings that every row starts from, such as the cap on a reply's tokens.
    pub fn settings(mut self, settings: Settings) -> Self {
        self.base.model = settings;
        self
    }

    /// A row for each of these temperatures.
    pub fn temperatures(mut self, temperatures: impl IntoIterator<Item = f64>) -> Self {
        self.temperatures = temperatures.into_iter().collect();
        self
    }

    /// A row with thinking on or off, for each of these.
    pub fn thinking(mut self, modes: impl IntoIterator<Item = bool>) -> Self {
        self.thinking = modes.into_iter().collect();
        self
    }

    /// A row with constrained or free decoding, for each of these.
    pub fn constrained(mut self, modes: impl IntoIterator<Item = bool>) -> Self {
        self.constrained = modes.into_iter().collect();
        self
    }

    /// Episodes for each task and row.
    pub fn repeats(mut self, repeats: u32) -> Self {
        self.sweep.repeats = Some(repeats);
        self
    }

    /// The seed of the sampling noise.
    pub fn seed(mut self, seed: u64) -> Self {
        self.sweep.seed = seed;
        self
    }

    /// Only the first so many tasks of each suite.
    pub fn limit(mut self, tasks: usize) -> Self {
        self.sweep.limit = Some(tasks);
        self
    }

    /// Replies that a model may give in an episode, in suites that take several.
    pub fn max_turns(mut self, max_turns: u32) -> Self {
        self.base.harness.max_turns = Some(max_turns);
        self
    }

    /// Episodes in flight at once.
    pub fn concurrency(mut self, episodes: usize) -> Self {
        self.sweep.concurrency = Some(episodes);
        self
    }

    /// Starts no more paid episodes once one call of [`Evaluation::run`] has spent this much.
    pub fn max_cost(mut self, dollars: f64) -> Self {
        self.sweep.max_cost = Some(dollars);
        self
    }

    /// Where [`Evaluation::open_model`] puts a local model.
    pub fn device(mut self, device: DeviceName) -> Self {
        self.models.device = device;
        self
    }

    /// Whether downloads are forbidden.
    pub fn offline(mut self, offline: bool) -> Self {
        self.models.offline = offline;
        self
    }

    /// Checks the settings and opens the named suites. Nothing is run or stored yet.
    pub fn build(self) -> Result<Evaluation, Error> {
        off_thread(|| self.try_build())
    }

    fn try_build(self) -> anyhow::Result<Evaluation> {
        let mut sweep = self.sweep;
        sweep.arms = Grid::new(self.base)
            .vary(&self.thinking, |arm, thinking| {
                arm.model.thinking = Some(thinking)
            })
            .vary(&self.constrained, |arm, constrained| {
                arm.model.constrained = constrained
            })
            .vary(&self.temperatures, |arm, temperature| {
                arm.model.temperature = Some(temperature)
            })
            .arms();
        sweep.prices = Prices::load(None)?;
        sweep.check()?;
        if sweep.repeats == Some(0)
            || sweep.limit == Some(0)
            || sweep.arms[0].harness.max_turns == Some(0)
        {
            refuse!("the repeats, the limit and the turns must each be at least 1");
        }
        sweep.suites.extend(registry::open(
            &self.named_suites,
            &self.suite_options,
            self.models.offline,
            &self.store,
        )?);
        registry::check_suites(&sweep.suites)?;
        Ok(Evaluation {
            store: self.store,
            sweep,
            models: self.models,
        })
    }
}
