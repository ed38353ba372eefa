//! Probes the wrong values in a store, one model after another.

use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::engine::Local;
use edgeval_models::progress;
use tracing::info;

use super::models::ModelOptions;
use super::probe::{Probed, Prober, wrong_values};
use super::subjects::{Opened, Selection, Subject};
use crate::error::refuse;
use crate::store::{Store, StoredEpisode};
use crate::text::{short, terminal_safe};

pub struct ProbeRun<'a> {
    pub selection: Selection,
    pub models: ModelOptions,
    /// Empty for the default ones.
    pub temperatures: &'a [f64],
    /// Only the first so many wrong values of each model.
    pub limit: Option<usize>,
}

#[derive(Default)]
pub struct ProbeOutcome {
    pub probed: Vec<Probed>,
    /// The wrong values that could not be probed.
    pub failures: usize,
}

impl ProbeRun<'_> {
    /// An episode of an edited task is probed only if it is named.
    fn values_in(&self, episode: &StoredEpisode) -> usize {
        let is_current = !episode.superseded || !self.selection.episodes.is_empty();
        if episode.setup.is_local() && is_current {
            wrong_values(&episode.diagnosis).count()
        } else {
            0
        }
    }

    pub fn probe(&self, store: &Path) -> Result<ProbeOutcome> {
        for &temperature in self.temperatures {
            Settings {
                temperature: Some(temperature),
                ..Settings::default()
            }
            .check()?;
        }
        let store = Store::read(store)?;
        let subjects = self
            .selection
            .subjects(&store, |episode| Ok(self.values_in(episode)))?;
        let mut outcome = ProbeOutcome::default();
        if subjects.is_empty() {
            info!(
                "no local model wrote a wrong value whose right one is known, so there is \
                 nothing to probe"
            );
            return Ok(outcome);
        }
        let mut has_opened_any = false;
        for subject in &subjects {
            match self.selection.open(subject, &self.models)? {
                Opened::Model(model) => {
                    has_opened_any = true;
                    self.probe_subject(&store, subject, &model, &mut outcome)?;
                }
                Opened::NotChosen => {}
                Opened::Missing(why) => {
                    let name = self.selection.name(subject);
                    info!(
                        "{}",
                        terminal_safe(&format!(
                            "cannot probe {name}: {why}; see --model and --template"
                        ))
                    );
                    outcome.failures += subject.work;
                }
            }
        }
        if !has_opened_any && let Some(name) = &self.selection.model {
            refuse!("none of the wrong values was written with the weights and template of {name}");
        }
        Ok(outcome)
    }

    fn probe_subject(
        &self,
        store: &Store,
        subject: &Subject,
        model: &Local,
        outcome: &mut ProbeOutcome,
    ) -> Result<()> {
        let mut left = subject.work.min(self.limit.unwrap_or(usize::MAX));
        info!(
            "{}: probing {left} wrong values",
            terminal_safe(self.selection.name(subject))
        );
        let mut prober = Prober::new(model, subject.context, self.temperatures)?;
        let bar = progress::bar(Some(left as u64));
        for key in &subject.keys {
            let episode = store.load(key)?;
            for wrong in wrong_values(&episode.diagnosis).take(left) {
                match prober.probe_value(&episode, wrong) {
                    Ok(probed) => outcome.probed.push(probed),
                    Err(error) => {
                        info!(
                            "episode {}: {}",
                            short(key),
                            terminal_safe(&format!("{error:#}"))
                        );
                        outcome.failures += 1;
                    }
                }
                left -= 1;
                bar.inc(1);
            }
        }
        Ok(())
    }
}
