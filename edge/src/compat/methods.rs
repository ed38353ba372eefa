//! Methods that have another name now, or that take or give a released type.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::prices::Prices;

use super::store::{Setup, Stored, Tally};
use crate::analysis::tallies;
use crate::run::probe::{Probed, Prober, WrongValue};
use crate::run::registry::{Scorers, restore};
use crate::run::rescore::{Rescored, reprice, rescore};
use crate::store::{Ingested, Ingestion, Keep, RowRef, Store};
use crate::types::{Diagnosis, Ending, Suite, Transcript};

impl Store {
    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn add_setup(&self, setup: &Setup) -> Result<RowRef> {
        self.register_setup(&setup.current())
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn episode(&self, key: &str) -> Result<Stored> {
        self.load(key).map(Stored::released)
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn find(&self, prefix: &str) -> Result<Stored> {
        self.load_by_prefix(prefix).map(Stored::released)
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn keys_of(&self, tally: &Tally) -> Result<Vec<String>> {
        self.keys_in_row(tally.suite_id, tally.setup_id)
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn each_set_aside(&self, mut visit: impl FnMut(Stored) -> Result<()>) -> Result<()> {
        self.visit_set_aside(|episode| visit(Stored::released(episode)))
    }

    #[deprecated = "use `begin_ingestion`"]
    #[doc(hidden)]
    pub fn intake(&mut self, keep: Keep) -> Result<Ingestion<'_>> {
        self.begin_ingestion(keep)
    }

    #[deprecated = "use `Evaluation::table`"]
    #[doc(hidden)]
    pub fn tallies(&self) -> Result<Vec<Tally>> {
        Ok(tallies(self)?.into_iter().map(Tally::released).collect())
    }

    #[deprecated = "use `Evaluation::rescore`"]
    #[doc(hidden)]
    pub fn rescore(&mut self) -> Result<Rescored> {
        rescore(self, Scorers::default(), &Prices::load(None)?)
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn reprice(&mut self, prices: &Prices) -> Result<usize> {
        reprice(self, prices)
    }

    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn scorer(
        &self,
        episode: &Stored,
        known: &mut HashMap<i64, Option<Arc<dyn Suite>>>,
    ) -> Result<Option<Arc<dyn Suite>>> {
        let suite = match known.get(&episode.suite_id) {
            Some(suite) => suite.clone(),
            None => restore(&episode.suite, &self.saved_suite(episode.suite_id)?)?,
        };
        known.insert(episode.suite_id, suite.clone());
        Ok(if episode.passed.is_some() {
            suite
        } else {
            None
        })
    }
}

impl Ingestion<'_> {
    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn add(&mut self, episode: &Stored) -> Result<()> {
        self.insert(&episode.current())
    }

    #[deprecated = "use `take_counts`"]
    #[doc(hidden)]
    pub fn taken(&mut self) -> Ingested {
        self.take_counts()
    }
}

impl Prober<'_> {
    #[deprecated = "kept for older programs"]
    #[doc(hidden)]
    pub fn probe(&mut self, episode: &Stored, wrong: WrongValue) -> Result<Probed> {
        self.probe_value(&episode.current(), wrong)
    }
}

impl Diagnosis {
    #[deprecated = "use `schema_only`"]
    #[doc(hidden)]
    pub fn unguided(transcript: &Transcript, passed: bool) -> Self {
        Self::schema_only(transcript, passed)
    }
}

impl Ending {
    #[deprecated = "use `unscored_reason`"]
    #[doc(hidden)]
    pub fn excuse(&self) -> Option<&str> {
        self.unscored_reason()
    }
}

impl Transcript {
    #[deprecated = "use `with_sub_agents`"]
    #[doc(hidden)]
    pub fn with_errands(&self) -> impl Iterator<Item = &Self> {
        self.with_sub_agents()
    }
}
