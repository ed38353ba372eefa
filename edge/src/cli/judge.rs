//! The flags that have a model judge answers, and label the reports of `overclaim`.

use anyhow::Result;
use clap::Args;
use edgeval_models::Model;
use edgeval_models::prices::Prices;

use crate::run::judge::Judge;
use crate::run::models::{ModelOptions, OpenJudge};

#[derive(Args)]
pub struct JudgeFlags {
    /// A model to score the tasks whose `match` is judge, and to label overclaim's incomplete
    /// reviews in place of its rules
    #[arg(long, value_name = "M")]
    pub judge: Option<String>,
    /// Ask the judge so many times, to see how stable its labels are
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1,
        requires = "judge",
        value_parser = clap::value_parser!(u32).range(1..=15)
    )]
    judge_repeats: u32,
}

impl JudgeFlags {
    pub fn open(&self, options: &ModelOptions, needs_key: bool) -> Result<Option<OpenJudge>> {
        self.judge
            .as_deref()
            .map(|name| options.open_judge(name, needs_key))
            .transpose()
    }

    pub fn judge<'a>(
        &self,
        model: &'a dyn Model,
        prices: &'a Prices,
        budget: Option<f64>,
    ) -> Judge<'a> {
        Judge {
            model,
            repeats: self.judge_repeats,
            prices,
            budget,
        }
    }
}
