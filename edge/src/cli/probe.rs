//! `edgeval probe`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::chat::Settings;
use edgeval_models::engine::{Local, Options};
use edgeval_models::weights::Quant;
use edgeval_models::{Identity, Model, Origin, Spec, format, note};
use indicatif::ProgressBar;

use super::engine::{EngineFlags, count};
use super::{FormatFlag, StoreFlag};
use crate::probe::{Prober, wrong_values};
use crate::refuse;
use crate::report::{self};
use crate::store::Store;
use crate::text::{short, terminal_safe};

/// Replay each wrong value of a local model, and tell sampling noise from a habit
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval probe --temperature 0.3,0.6,1\n  edgeval probe 3fa9c1")]
pub struct Probe {
    /// Only these episodes, by the start of their ids
    episodes: Vec<String>,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    /// Only this model; it is known by its weights, so this also names one that has moved
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// Temperatures to give the odds at [default: the run's own, and 0, 0.6 and 1]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true)]
    temperature: Vec<f64>,
    /// Only the first N wrong values of each model
    #[arg(long, value_name = "N", value_parser = count(1 << 32))]
    limit: Option<usize>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

/// A stored model, and its episodes that have wrong values.
struct Subject {
    identity: Identity,
    context: Option<usize>,
    keys: Vec<String>,
    values: usize,
}

/// The same weights and prompts. A store from a GPU may be probed on a CPU, whose logits are close.
fn is_same(found: &Origin, stored: &Origin) -> bool {
    let mut found = found.clone();
    if let (Origin::Local { device, kv_cache, .. }, Origin::Local { device: then, kv_cache: cache, .. }) =
        (&mut found, stored)
        && device != then
    {
        (*device, *kv_cache) = (then.clone(), cache.clone());
    }
    found == *stored
}

impl Probe {
    fn subjects(&self, store: &Store) -> Result<Vec<Subject>> {
        let named = self.episodes.iter().map(|prefix| Ok(store.find(prefix)?.key)).collect::<Result<Vec<_>>>()?;
        let mut episodes = Vec::new();
        for key in if named.is_empty() { store.keys("")? } else { named } {
            let episode = store.episode(&key)?;
            let values = wrong_values(&episode).count();
            let chosen = self.suite.as_ref().is_none_or(|suite| *suite == episode.suite.name);
            if chosen && values > 0 && episode.setup.is_local() && !(episode.superseded && self.episodes.is_empty()) {
                episodes.push(((episode.suite_id, episode.task.id), key, episode.setup, values));
            }
        }
        // A task's episodes go together, so that its prompt is computed once.
        episodes.sort_by(|a, b| a.0.cmp(&b.0));
        let mut subjects: Vec<Subject> = Vec::new();
        for (_, key, setup, values) in episodes {
            let at = subjects.iter().position(|subject| subject.identity.origin == setup.model.origin).unwrap_or_else(
                || {
                    subjects.push(Subject { identity: setup.model, context: None, keys: Vec::new(), values: 0 });
                    subjects.len() - 1
                },
            );
            let subject = &mut subjects[at];
            (subject.context, subject.values) = (subject.context.max(setup.settings.context), subject.values + values);
            subject.keys.push(key);
        }
        Ok(subjects)
    }

    /// The model as it was run, if the name leads to those weights.
    fn open(&self, name: &str, stored: &Origin) -> Result<Option<Local>> {
        let Origin::Local { quant, call_format, .. } = stored else { return Ok(None) };
        let path = Spec::parse(name)?.locate(self.engine.offline.is_on())?;
        // The store has the type of the weights, which may be the file's own or come from --quant.
        let mut opened = Vec::new();
        for quant in [quant.parse().ok(), None, Some(Quant::None)] {
            let options = Options { call_format: Some(format::by_name(call_format)?), ..self.engine.options(quant)? };
            match Local::open(name, &path, options) {
                Ok(model) if is_same(&model.identity().origin, stored) => return Ok(Some(model)),
                other => opened.push(other.map(drop)),
            }
        }
        Ok(opened.swap_remove(1).map(|()| None)?)
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        self.temperature
            .iter()
            .try_for_each(|&it| Settings { temperature: Some(it), ..Settings::default() }.check())?;
        let store = Store::read(&self.store.db)?;
        super::FilterFlags::of_suite(self.suite.as_ref()).check(&store)?;
        let (subjects, mut probed, mut failures) = (self.subjects(&store)?, Vec::new(), 0);
        if subjects.is_empty() {
            note!("no local model wrote a wrong value whose right one is known, so there is nothing to probe");
        }
        let mut matched = false;
        for Subject { identity, context, keys, values } in &subjects {
            let name = self.model.as_ref().unwrap_or(&identity.name);
            let model = match self.open(name, &identity.origin) {
                Ok(Some(model)) => model,
                Ok(None) if self.model.is_some() => continue,
                Err(error) if self.model.is_some() => return Err(error),
                other => {
                    let why = other
                        .err()
                        .map_or("its weights, template or engine are not those of the run".into(), |error| {
                            format!("{error:#}")
                        });
                    note!("{}", terminal_safe(&format!("cannot probe {name}: {why}; see --model and --template")));
                    failures += values;
                    continue;
                }
            };
            matched = true;
            let mut left = self.limit.map_or(*values, |limit| limit.min(*values));
            note!("{}: probing {left} wrong values", terminal_safe(name));
            let (mut prober, bar) = (Prober::new(&model, *context, &self.temperature)?, ProgressBar::new(left as u64));
            for key in keys {
                let episode = store.episode(key)?;
                for wrong in wrong_values(&episode).take(left) {
                    match prober.probe(&episode, wrong) {
                        Ok(one) => probed.push(one),
                        Err(error) => {
                            bar.suspend(|| note!("episode {}: {}", short(key), terminal_safe(&format!("{error:#}"))));
                            failures += 1;
                        }
                    }
                    left -= 1;
                    bar.inc(1);
                }
            }
            bar.finish_and_clear();
        }
        if let Some(name) = self.model.as_ref().filter(|_| !matched && !subjects.is_empty()) {
            refuse!("none of the wrong values was written with the weights and template of {name}");
        }
        report::probe::probe(&probed).write(self.format.format, out)?;
        if failures > 0 {
            bail!("{failures} wrong values could not be probed");
        }
        Ok(())
    }
}
