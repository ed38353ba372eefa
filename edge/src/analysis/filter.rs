//! Narrowing a store to some of its rows, by name.

use std::collections::BTreeSet;

use anyhow::Result;
use edgeval_models::suggest;

use super::tally::Tally;
use super::totals::tallies;
use crate::error::refuse;
use crate::store::Store;
use crate::types::{Setup, SuiteInfo};

/// The suites and models to keep. An empty list keeps all.
#[derive(Default)]
pub struct Filter {
    pub suites: Vec<String>,
    pub models: Vec<String>,
}

/// Keeps the rows with the wanted names, each of which must have some.
fn only(
    tallies: &mut Vec<Tally>,
    lack: &str,
    wanted: &[String],
    name: fn(&Tally) -> &str,
) -> Result<()> {
    let names: BTreeSet<&str> = tallies.iter().map(name).collect();
    if let Some(unknown) = wanted
        .iter()
        .find(|wanted| !names.contains(wanted.as_str()))
    {
        refuse!("{lack} `{unknown}`; {}", suggest(unknown, names));
    }
    tallies.retain(|tally| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name(tally)));
    Ok(())
}

impl Filter {
    pub fn of_suite(suite: Option<&String>) -> Self {
        Self {
            suites: suite.into_iter().cloned().collect(),
            models: Vec::new(),
        }
    }

    pub fn tallies(&self, store: &Store) -> Result<Vec<Tally>> {
        self.narrow(tallies(store)?)
    }

    pub fn narrow(&self, mut tallies: Vec<Tally>) -> Result<Vec<Tally>> {
        only(
            &mut tallies,
            "the store has no suite",
            &self.suites,
            |tally| &tally.suite.name,
        )?;
        let lack = match self.suites[..] {
            [] => "the store has no model",
            _ => "on the chosen suites, the store has no model",
        };
        only(&mut tallies, lack, &self.models, |tally| {
            &tally.setup.model.name
        })?;
        Ok(tallies)
    }

    /// Refuses a name that the store does not have.
    pub fn check(&self, store: &Store) -> Result<()> {
        if self.suites.is_empty() && self.models.is_empty() {
            Ok(())
        } else {
            self.tallies(store).map(drop)
        }
    }

    pub fn admits(&self, suite: &SuiteInfo, setup: &Setup) -> bool {
        [
            (&self.suites, &suite.name),
            (&self.models, &setup.model.name),
        ]
        .iter()
        .all(|(all, own)| all.is_empty() || all.contains(own))
    }
}
