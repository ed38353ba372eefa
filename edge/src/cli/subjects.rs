//! What `probe` and `replay` share: choosing stored episodes, and opening the models that made them.

use anyhow::Result;
use clap::Args;
use edgeval_models::engine::{DeviceName, Local, Options, Placement};
use edgeval_models::weights::Quant;
use edgeval_models::{Identity, Origin, Spec, format};
use tracing::warn;

use super::FilterFlags;
use super::engine::EngineFlags;
use crate::store::{Store, Stored};

#[derive(Args)]
pub struct SubjectFlags {
    /// Only these episodes, by the start of their ids
    pub episodes: Vec<String>,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    /// Only this model; it is known by its weights, so this also names one that has moved
    #[arg(long, value_name = "M")]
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

impl SubjectFlags {
    /// `work` says how much there is to do in an episode. Those with none are left out.
    pub fn subjects(&self, store: &Store, work: impl Fn(&Stored) -> Result<usize>) -> Result<Vec<Subject>> {
        FilterFlags::of_suite(self.suite.as_ref()).check(store)?;
        let named = self.episodes.iter().map(|prefix| Ok(store.find(prefix)?.key)).collect::<Result<Vec<_>>>()?;
        let mut episodes = Vec::new();
        for key in if named.is_empty() { store.keys("")? } else { named } {
            let episode = store.episode(&key)?;
            let work = work(&episode)?;
            if work > 0 && self.suite.as_ref().is_none_or(|suite| *suite == episode.suite.name) {
                episodes.push(((episode.suite_id, episode.task.id), key, episode.setup, work));
            }
        }
        // A task's episodes go together, so that its prompt is computed once.
        episodes.sort_by(|a, b| a.0.cmp(&b.0));
        let mut subjects: Vec<Subject> = Vec::new();
        for (_, key, setup, work) in episodes {
            let context = setup.settings.context;
            match subjects.iter_mut().find(|subject| subject.identity.origin == setup.model.origin) {
                Some(subject) => {
                    subject.context = subject.context.max(context);
                    subject.keys.push(key);
                    subject.work += work;
                }
                None => subjects.push(Subject { identity: setup.model, context, keys: vec![key], work }),
            }
        }
        Ok(subjects)
    }

    /// Where the subject's model is to be looked for.
    pub fn name<'a>(&'a self, subject: &'a Subject) -> &'a str {
        self.model.as_ref().unwrap_or(&subject.identity.name)
    }

    pub fn open(&self, subject: &Subject, engine: &EngineFlags) -> Result<Opened> {
        let name = self.name(subject);
        Ok(match find(name, &subject.identity.origin, engine) {
            Ok(Some((path, options))) => {
                let model = Local::open_on(name, &path, options, engine.placement(subject.context))?;
                if !model.has_the_bits_of(&subject.identity.origin) {
                    warn!("these episodes were run on kernels that round otherwise, so tokens may rightly differ");
                }
                Opened::Model(Box::new(model))
            }
            Ok(None) if self.model.is_some() => Opened::NotChosen,
            Err(error) if self.model.is_some() => return Err(error),
            Ok(None) => Opened::Missing("its weights or template are not those of the run".into()),
            Err(error) => Opened::Missing(format!("{error:#}")),
        })
    }
}

/// The files and options with which a stored result was made, if the name leads to those weights and that template.
fn find(name: &str, stored: &Origin, engine: &EngineFlags) -> Result<Option<(std::path::PathBuf, Options)>> {
    let Origin::Local { quant, call_format, .. } = stored else { return Ok(None) };
    let path = Spec::parse(name)?.locate(engine.offline.is_on())?;
    // The store has the type of the weights, which may be the file's own or come from --quant.
    let mut opened = Vec::new();
    for quant in [quant.parse().ok(), None, Some(Quant::None)] {
        let options = Options { call_format: Some(format::by_name(call_format)?), ..engine.options(quant)? };
        match Local::open_on(name, &path, options.clone(), Placement::new(DeviceName::Cpu)) {
            Ok(model) if model.is_model_of(stored) => return Ok(Some((path, options))),
            other => opened.push(other.map(drop)),
        }
    }
    Ok(opened.swap_remove(1).map(|()| None)?)
}
