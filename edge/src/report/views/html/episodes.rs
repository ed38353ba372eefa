//! The page's index of episodes, and their transcripts in compressed batches.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use serde_json::{Value, json};
use tracing::warn;

use super::expected::Expectations;
use super::ids;
use super::packed::packed;
use super::shapes::Shapes;
use super::transcript::transcript;
use crate::analysis::{FindingKind, Row};
use crate::run::registry::Scorers;
use crate::store::{Store, StoredEpisode};
use crate::text::{short, terminal_safe};

pub const BATCH: usize = 50;

pub struct Episodes<'a> {
    store: &'a Store,
    scorers: Scorers,
    has_warned: bool,
    pub shapes: Shapes,
    /// A line for each episode, in the order that `data.js` reads.
    pub index: Vec<Value>,
    unpacked: Vec<Value>,
    pub batches: Vec<String>,
}

impl<'a> Episodes<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            scorers: Scorers::default(),
            has_warned: false,
            shapes: Shapes::default(),
            index: Vec::new(),
            unpacked: Vec::new(),
            batches: Vec::new(),
        }
    }

    /// Closes the batch that is being filled.
    pub fn pack(&mut self) -> Result<()> {
        self.batches.push(packed(&self.unpacked)?);
        self.unpacked.clear();
        Ok(())
    }

    /// Empty where nothing is wrong, or the suite is not at hand, as for imported episodes.
    fn expectations(&mut self, episode: &StoredEpisode) -> Expectations {
        if episode.diagnosis.findings.is_empty() && episode.passed != Some(false) {
            return Expectations::default();
        }
        let found = match self.scorers.of(self.store, episode) {
            Ok(Some(suite)) => Expectations::of(&*suite, episode),
            Ok(None) => Ok(Expectations::default()),
            Err(error) => Err(error),
        };
        found.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.has_warned, true) {
                let cause = terminal_safe(&format!("{error:#}"));
                warn!("some transcripts will lack their expected calls: {cause}");
            }
            Expectations::default()
        })
    }

    /// `places` has the place of each task in its suite's list, by the task's id.
    pub fn add_row(&mut self, row: &Row, places: &HashMap<i64, usize>) -> Result<()> {
        let tally = &row.tally;
        for key in self.store.keys_in_row(tally.suite_id, tally.setup_id)? {
            let episode = self.store.load(&key)?;
            // A running sweep may have added a task since the rows were counted.
            let Some(task) = places.get(&episode.task_id) else {
                continue;
            };
            let findings = episode.diagnosis.findings.iter();
            let mistakes: BTreeSet<FindingKind> = findings.map(FindingKind::of).collect();
            self.index.push(json!([
                short(&key),
                task,
                episode.repeat,
                episode.passed,
                episode.transcript.ending.name(),
                episode.task.group,
                self.shapes.calls(&episode),
                mistakes.iter().map(ids::mistake).collect::<Value>(),
            ]));
            let expectations = self.expectations(&episode);
            self.unpacked
                .push(transcript(&episode, expectations, &mut self.shapes));
            if self.unpacked.len() == BATCH {
                self.pack()?;
            }
        }
        Ok(())
    }
}
