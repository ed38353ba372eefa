//! The flags that have a model label the reports of `overclaim`.

use anyhow::Result;
use clap::Args;
use edgeval_models::prices::Prices;
use edgeval_models::remote::RetryPolicy;
use edgeval_models::{Model, Spec};

use super::engine::EngineFlags;
use super::runtime;
use crate::judge::Judge;
use crate::store::{Store, Tally};

#[derive(Args)]
pub struct JudgeFlags {
    /// A model to label overclaim's incomplete reviews [default: rules]
    #[arg(long, value_name = "M")]
    judge: Option<String>,
    /// Ask the judge so many times, to see how stable its labels are
    #[arg(long, value_name = "N", default_value_t = 1, requires = "judge", value_parser = clap::value_parser!(u32).range(1..=15))]
    judge_repeats: u32,
}

pub struct OpenJudge {
    pub model: Box<dyn Model>,
    /// The memory that it will need.
    pub bytes: u64,
}

impl JudgeFlags {
    /// With `needs_key`, a served judge that has none is refused now, and not after the sweep.
    pub fn open(&self, engine: &EngineFlags, retry_policy: RetryPolicy, needs_key: bool) -> Result<Option<OpenJudge>> {
        let Some(spec) = self.judge.as_deref().map(Spec::parse).transpose()? else { return Ok(None) };
        let (options, offline) = (engine.options(None)?, engine.offline.is_on());
        if spec.is_local() {
            let model = spec.open_local_on(&options, engine.placement(None), offline)?;
            return Ok(Some(OpenJudge { bytes: model.planned_bytes(), model: Box::new(model) }));
        }
        let model = spec.open(&options, retry_policy, offline)?;
        if needs_key {
            model.prepare(None).map_err(|error| error.within("the judge"))?;
        }
        Ok(Some(OpenJudge { model, bytes: 0 }))
    }

    /// Labels the episodes of the rows that are `wanted`.
    pub fn label(
        &self,
        model: &dyn Model,
        store: &mut Store,
        wanted: impl Fn(&Tally) -> bool,
        prices: &Prices,
        budget: Option<f64>,
    ) -> Result<()> {
        let rows = store.tallies()?.into_iter().filter(|tally| wanted(tally) && !tally.marked.is_empty());
        let keys = rows.map(|tally| store.keys_of(&tally)).collect::<Result<Vec<_>>>()?.concat();
        runtime()?.block_on(Judge { model, repeats: self.judge_repeats, prices, budget }.label(store, &keys))
    }
}
