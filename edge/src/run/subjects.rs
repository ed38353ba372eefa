//! Choosing stored episodes, and opening the models that made them.

use anyhow::Result;
use edgeval_models::engine::{DeviceName, Local, Options, Placement};
use edgeval_models::weights::{Checkpoint, Quant};
use edgeval_models::{Identity, Origin, Spec, format};
use tracing::warn;

use super::models::ModelOptions;
use crate::analysis::Filter;
use crate::store::{Store, StoredEpisode};

/// Which stored episodes to take.
pub struct Selection {
    /// The starts of their keys; empty for all.
    pub episodes: Vec<String>,
    pub suite: Option<String>,
    /// A model, which is known by its weights.
    pub model: Option<String>,
}

/// A stored model, and its episodes that have work in them.
pub struct Subject {
    pub identity: Identity,
    pub context: Option<usize>,
    pub keys: Vec<String>,
    pub work: usize,
}

pub enum Opened {
    Model(Box<Local>),
    /// `--model` names other weights.
    NotChosen,
    /// With the reason.
    Missing(String),
}

impl Selection {
    /// `work` says how much there is to do in an episode. Those with none are left out.
    pub fn subjects(
        &self,
        store: &Store,
        work: impl Fn(&StoredEpisode) -> Result<usize>,
    ) -> Result<Vec<Subject>> {
        Filter::of_suite(self.suite.as_ref()).check(store)?;
        let named = self
            .episodes
            .iter()
            .map(|prefix| Ok(store.load_by_prefix(prefix)?.key))
            .collect::<Result<Vec<_>>>()?;
        let mut episodes = Vec::new();
        for key in if named.is_empty() {
            store.keys("")?
        } else {
            named
        } {
            let episode = store.load(&key)?;
            let work = work(&episode)?;
            if work > 0
                && self
                    .suite
                    .as_ref()
                    .is_none_or(|suite| *suite == episode.suite.name)
            {
                episodes.push((
                    (episode.suite_id, episode.task.id),
                    key,
                    episode.setup,
                    work,
                ));
            }
        }
        // A task's episodes go together, so that its prompt is computed once.
        episodes.sort_by(|a, b| a.0.cmp(&b.0));
        let mut subjects: Vec<Subject> = Vec::new();
        for (_, key, setup, work) in episodes {
            let context = setup.settings.context;
            match subjects
                .iter_mut()
                .find(|subject| subject.identity.origin == setup.model.origin)
            {
                Some(subject) => {
                    subject.context = subject.context.max(context);
                    subject.keys.push(key);
                    subject.work += work;
                }
                None => subjects.push(Subject {
                    identity: setup.model,
                    context,
                    keys: vec![key],
                    work,
                }),
            }
        }
        Ok(subjects)
    }

    /// Where the subject's model is to be looked for.
    pub fn name<'a>(&'a self, subject: &'a Subject) -> &'a str {
        self.model.as_ref().unwrap_or(&subject.identity.name)
    }

    pub fn open(&self, subject: &Subject, models: &ModelOptions) -> Result<Opened> {
        open_stored(
            &subject.identity,
            subject.context,
            self.model.as_deref(),
            models,
        )
    }
}

/// Opens the model that made some stored episodes. `moved_to` names it, if its own name no longer
/// does.
pub fn open_stored(
    identity: &Identity,
    context: Option<usize>,
    moved_to: Option<&str>,
    models: &ModelOptions,
) -> Result<Opened> {
    let name = moved_to.unwrap_or(&identity.name);
    Ok(match find(name, &identity.origin, models) {
        Ok(Some((checkpoint, options))) => {
            let model = Local::from_checkpoint(
                name,
                checkpoint,
                options,
                Placement::new(models.device).context(context),
            )?;
            if !model.has_the_bits_of(&identity.origin) {
                warn!(
                    "these episodes were run on kernels that round otherwise, so tokens may \
                         rightly differ"
                );
            }
            Opened::Model(Box::new(model))
        }
        Ok(None) if moved_to.is_some() => Opened::NotChosen,
        Err(error) if moved_to.is_some() => return Err(error),
        Ok(None) => Opened::Missing("its weights or template are not those of the run".into()),
        Err(error) => Opened::Missing(format!("{error:#}")),
    })
}

/// The files and options with which a stored result was made, if the name leads to those weights
/// and that template.
fn find(
    name: &str,
    stored: &Origin,
    models: &ModelOptions,
) -> Result<Option<(Checkpoint, Options)>> {
    let Origin::Local {
        quant, call_format, ..
    } = stored
    else {
        return Ok(None);
    };
    let spec = Spec::parse(name)?;
    let path = spec.locate(models.offline)?;
    let call_format = Some(format::by_name(call_format)?);
    let attempt = |quant| -> Result<Option<(Checkpoint, Options)>> {
        let options = Options {
            call_format,
            ..models.at(quant)
        };
        let model = Local::from_checkpoint(
            name,
            spec.checkpoint_at(&path)?,
            options.clone(),
            Placement::new(DeviceName::Cpu),
        )?;
        if !model.is_model_of(stored) {
            return Ok(None);
        }
        Ok(Some((spec.checkpoint_at(&path)?, options)))
    };
    // The store has the type of the weights, which may come from --quant or be the file's own.
    for quant in [quant.parse().ok(), Some(Quant::None)] {
        if let Ok(Some(found)) = attempt(quant) {
            return Ok(Some(found));
        }
    }
    // If the file does not open even as it is, that is the error to give.
    attempt(None)
}
