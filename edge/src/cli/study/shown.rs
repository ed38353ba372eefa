//! The rows that `table`, `errors` and `report` show: a whole store's, or only one study's.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{ArgMatches, Args};
use tracing::subscriber::NoSubscriber;
use tracing::warn;

use super::{Job, Study, keys, layers, paths};
use crate::analysis::{Tally, tallies};
use crate::cli::results::warn_of_outdated;
use crate::cli::{FilterFlags, StoreFlag};
use crate::error::refuse;
use crate::input::study::StudyFile;
use crate::run::models::with_adapters;
use crate::run::study_rows::Wanted;
use crate::store::Store;
use crate::text::counted;

#[derive(Args)]
pub struct StudyFlag {
    /// Only the rows of this study, from its own store and under its own names
    #[arg(value_name = "STUDY")]
    study: Option<PathBuf>,
}

pub struct Shown {
    pub store_flag: StoreFlag,
    pub store: Store,
    pub tallies: Vec<Tally>,
    pub title: Option<String>,
}

impl Job {
    /// Each model, and each under each adapter, even where their files are on another machine.
    fn model_names(&self) -> Vec<String> {
        let run = &self.run;
        with_adapters(&run.models, &run.adapters).unwrap_or_else(|_| {
            let mut names = run.models.clone();
            for adapter in &run.adapters {
                let mark = format!("{}{}", paths::ADAPTER_MARK, adapter.display());
                names.extend(run.models.iter().map(|name| format!("{name}{mark}")));
            }
            names
        })
    }
}

impl Study {
    fn tallies(&self, store: &Store) -> Result<Vec<Tally>> {
        let mut all = tallies(store)?;
        let mut names = HashMap::new();
        let mut missing = 0;
        for (index, job) in self.jobs.iter().enumerate() {
            let run = &job.run;
            let sweep = self.sweep(index, true)?;
            let mut options = run.model_options()?;
            options.offline = true;
            // Nothing will be loaded, so no model is too large.
            options.engine.ignore_memory = true;
            for name in job.model_names() {
                let alone = std::slice::from_ref(&name);
                let open = || options.open_all(alone, &run.quant, &sweep, &run.store.db, 0);
                // Notes on the device are of no use where nothing will be run.
                let opened = tracing::subscriber::with_default(NoSubscriber::new(), open);
                let wanted = Wanted {
                    name: &name,
                    quants: &run.quant,
                    opened: opened.unwrap_or_default(),
                };
                let (found, absent) = wanted.rows(&sweep, store, &all)?;
                names.extend(found.into_iter().map(|ids| (ids, self.display_name(&name))));
                missing += absent;
            }
        }
        if missing > 0 {
            warn!(
                "the store has nothing yet for {} of this study",
                counted(missing, "row")
            );
        }
        all.retain_mut(|tally| {
            let name = names.remove(&tally.ids());
            name.map(|name| tally.setup.model.name = name).is_some()
        });
        Ok(all)
    }
}

fn read(path: &Path, given: &ArgMatches) -> Result<Study> {
    let Some(file) = StudyFile::read(path)? else {
        refuse!(
            "there is no study at {}; that is a .toml file with [[run]] tables, and --db names a store",
            path.display()
        );
    };
    let mut typed = keys::on_command_line(given);
    typed.retain(|setting| setting.flag == "db");
    layers::study(&file, typed)
}

impl StudyFlag {
    pub fn open(
        &self,
        store: &StoreFlag,
        filter: &FilterFlags,
        given: &ArgMatches,
    ) -> Result<Shown> {
        let study = self
            .study
            .as_deref()
            .map(|path| read(path, given))
            .transpose()?;
        let db = study
            .as_ref()
            .map_or(&store.db, |it| &it.common().store.db)
            .clone();
        let store = Store::read(&db)?;
        let tallies = match &study {
            Some(study) => study.tallies(&store)?,
            None => tallies(&store)?,
        };
        let tallies = filter.filter().narrow(tallies)?;
        warn_of_outdated(&tallies);
        Ok(Shown {
            store_flag: StoreFlag { db },
            store,
            tallies,
            title: study.and_then(|it| it.title),
        })
    }
}
