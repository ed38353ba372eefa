//! Finds the stored rows that a sweep asks for, without running it.
//!
//! A row is known by its key where the model is at hand. But a store is often read far from the
//! board that filled it, and a server may have dropped a setting. So a row also counts if its model
//! is the same, as far as can be told, and it was filled by a run that asked for these settings.

use std::path::Path;

use anyhow::Result;
use edgeval_models::chat::Settings;
use edgeval_models::weights::Quant;
use edgeval_models::{Model, Origin};
use serde_json::json;

use super::sweep::{Arm, Sweep};
use crate::analysis::Tally;
use crate::store::Store;
use crate::types::{Setup, Suite};

/// A model as a study names it.
pub struct Wanted<'a> {
    pub name: &'a str,
    pub quants: &'a [Quant],
    /// It at each quantisation; none where it cannot be opened here.
    pub opened: Vec<Box<dyn Model>>,
}

/// A path is written from wherever the command was run.
fn is_same_name(one: &str, other: &str) -> bool {
    let [own, others] = [one, other].map(|name| Path::new(name).file_name());
    one == other || (!one.contains(':') && !other.contains(':') && own == others)
}

fn is_same_on_any_device(one: &Origin, other: &Origin) -> bool {
    let [one, other] = [one, other].map(|origin| {
        let mut origin = origin.clone();
        if let Origin::Local {
            device,
            kv_cache,
            engine_revision,
            ..
        } = &mut origin
        {
            device.clear();
            kv_cache.clear();
            *engine_revision = 0;
        }
        origin
    });
    one == other
}

/// Whether a model that was asked for the one may have used the other.
fn may_follow_from(asked: &Settings, used: &Settings) -> bool {
    let [asked, used] = [asked, used].map(|settings| json!(settings));
    let mut each = asked.as_object().into_iter().flatten();
    each.all(|(name, value)| value.is_null() || used[name].is_null() || used[name] == *value)
}

impl Wanted<'_> {
    fn is_model_of(&self, row: &Tally) -> bool {
        let stored = &row.setup.model;
        if !self.opened.is_empty() {
            let mut origins = self.opened.iter().map(|it| &it.identity().origin);
            return origins.any(|origin| is_same_on_any_device(origin, &stored.origin));
        }
        let Origin::Local { quant, .. } = &stored.origin else {
            return false;
        };
        let is_asked = self.quants.iter().any(|asked| asked.to_string() == *quant);
        is_same_name(self.name, &stored.name) && (is_asked || self.quants.is_empty())
    }

    fn rows_of<'t>(
        &self,
        suite: &dyn Suite,
        arm: &Arm,
        store: &Store,
        all: &'t [Tally],
    ) -> Result<Vec<&'t Tally>> {
        let about = suite.about();
        let mut harness = arm.harness_for(suite);
        let mut rows = Vec::new();
        for row in all.iter().filter(|row| self.is_model_of(row)) {
            harness.served_as.clone_from(&row.setup.harness.served_as);
            let as_asked = Setup {
                harness: harness.clone(),
                ..row.setup.clone()
            };
            let is_of_suite =
                (row.suite.label(), row.suite.version) == (about.label(), about.version);
            if is_of_suite && as_asked.hash() == row.setup.hash() {
                rows.push(row);
            }
        }
        let used = self
            .opened
            .iter()
            .filter_map(|it| it.resolve_settings(&arm.model).ok());
        let used: Vec<Settings> = used.collect();
        if rows.iter().any(|row| used.contains(&row.setup.settings)) {
            rows.retain(|row| used.contains(&row.setup.settings));
            return Ok(rows);
        }
        let mut likely = Vec::new();
        for row in rows {
            let was_asked = store
                .settings_asked(row.suite_id, row.setup_id)?
                .contains(&arm.model);
            if was_asked && may_follow_from(&arm.model, &row.setup.settings) {
                likely.push(row);
            }
        }
        Ok(likely)
    }

    /// The ids of the model's rows, and how many of those that the sweep asks for are not there.
    pub fn rows(
        &self,
        sweep: &Sweep,
        store: &Store,
        all: &[Tally],
    ) -> Result<(Vec<(i64, i64)>, usize)> {
        let mut ids = Vec::new();
        let mut missing = 0;
        for suite in &sweep.suites {
            for arm in &sweep.arms {
                let rows = self.rows_of(&**suite, arm, store, all)?;
                missing += usize::from(rows.is_empty());
                ids.extend(rows.into_iter().map(Tally::ids));
            }
        }
        Ok((ids, missing))
    }
}
