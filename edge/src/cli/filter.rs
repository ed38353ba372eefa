//! The flags that narrow a command to some of a store's rows.

use std::collections::BTreeSet;

use anyhow::Result;
use clap::Args;
use edgeval_models::suggest;

use crate::refuse;
use crate::store::{Setup, Store, Tally};
use crate::suite::About;

#[derive(Args)]
pub struct FilterFlags {
    /// Only this suite; may be repeated
    #[arg(long)]
    suite: Vec<String>,
    /// Only this model, as the table names it; may be repeated
    #[arg(long, value_name = "M")]
    model: Vec<String>,
}

/// Keeps the rows with the wanted names, each of which must have some.
fn only(tallies: &mut Vec<Tally>, what: &str, wanted: &[String], name: fn(&Tally) -> &str) -> Result<()> {
    let names: BTreeSet<&str> = tallies.iter().map(name).collect();
    if let Some(unknown) = wanted.iter().find(|wanted| !names.contains(wanted.as_str())) {
        refuse!("the store has no {what} `{unknown}`; {}", suggest(unknown, names));
    }
    tallies.retain(|tally| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name(tally)));
    Ok(())
}

impl FilterFlags {
    pub fn of_suite(suite: Option<&String>) -> Self {
        Self { suite: suite.into_iter().cloned().collect(), model: Vec::new() }
    }

    pub fn tallies(&self, store: &Store) -> Result<Vec<Tally>> {
        let mut tallies = store.tallies()?;
        only(&mut tallies, "suite", &self.suite, |tally| &tally.suite.name)?;
        only(&mut tallies, "model", &self.model, |tally| &tally.setup.model.name)?;
        Ok(tallies)
    }

    /// Refuses a name that the store does not have.
    pub fn check(&self, store: &Store) -> Result<()> {
        if self.suite.is_empty() && self.model.is_empty() { Ok(()) } else { self.tallies(store).map(drop) }
    }

    pub fn admits(&self, suite: &About, setup: &Setup) -> bool {
        [(&self.suite, &suite.name), (&self.model, &setup.model.name)]
            .iter()
            .all(|(all, own)| all.is_empty() || all.contains(own))
    }
}
