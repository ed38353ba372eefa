//! `edgeval::sweep` as it was released.

use std::sync::Arc;

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::Settings;
use edgeval_models::prices::Prices;
use serde_json::Value;

use super::store::Setup;
pub use crate::run::sweep::Outcome;
use crate::run::sweep::{self, Arm};
use crate::store::Store;
use crate::types::{HarnessSettings, Suite, SuiteInfo};

pub struct Sweep {
    pub suites: Vec<Arc<dyn Suite>>,
    pub settings: Vec<Settings>,
    pub repeats: Option<u32>,
    pub seed: u64,
    pub limit: Option<usize>,
    pub shard: (usize, usize),
    pub max_turns: Option<u32>,
    pub concurrency: Option<usize>,
    pub prices: Prices,
    pub max_cost: Option<f64>,
    pub asked: Value,
}

pub struct Count {
    pub suite: SuiteInfo,
    pub setup: Setup,
    pub episodes: usize,
    pub missing: usize,
}

impl Count {
    fn released(count: sweep::Count) -> Self {
        Self {
            suite: count.suite,
            setup: Setup::released(count.setup),
            episodes: count.episodes,
            missing: count.missing,
        }
    }

    pub(super) fn current(&self) -> sweep::Count {
        sweep::Count {
            episodes: self.episodes,
            missing: self.missing,
            ..sweep::Count::empty(&self.suite, &self.setup.current())
        }
    }
}

impl Sweep {
    fn current(&self) -> sweep::Sweep {
        let arm = |model: &Settings| Arm {
            model: model.clone(),
            harness: HarnessSettings {
                max_turns: self.max_turns,
                ..HarnessSettings::default()
            },
        };
        sweep::Sweep {
            suites: self.suites.clone(),
            arms: self.settings.iter().map(arm).collect(),
            repeats: self.repeats,
            seed: self.seed,
            limit: self.limit,
            shard: self.shard,
            concurrency: self.concurrency,
            prices: self.prices.clone(),
            max_cost: self.max_cost,
            notes: self.asked.clone(),
            ..sweep::Sweep::default()
        }
    }

    pub fn count(&self, stored: Option<&Store>, models: &[Box<dyn Model>]) -> Result<Vec<Count>> {
        Ok(self
            .current()
            .count(stored, models)?
            .into_iter()
            .map(Count::released)
            .collect())
    }

    pub async fn run(&self, store: &mut Store, models: Vec<Box<dyn Model>>) -> Result<Outcome> {
        self.current().run(store, models).await
    }
}
