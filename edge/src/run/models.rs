//! Opening the models that a user names.

use std::path::{Path, PathBuf};

use anyhow::Result;
use edgeval_models::engine::{DeviceName, Options, Placement};
use edgeval_models::remote::RetryPolicy;
use edgeval_models::weights::{Checkpoint, Quant};
use edgeval_models::{Error, Model, SCRIPTED, Spec, files};

use super::scripted::Scripted;
use super::sweep::Sweep;
use crate::error::refuse;
use crate::store::Store;

/// How models are opened, whichever they are.
#[derive(Clone)]
pub struct ModelOptions {
    pub engine: Options,
    pub device: DeviceName,
    pub retry_policy: RetryPolicy,
    /// Whether downloads are forbidden.
    pub offline: bool,
}

/// A model that is to label episodes.
pub struct OpenJudge {
    pub model: Box<dyn Model>,
    /// The memory that it will need.
    pub bytes: u64,
}

impl ModelOptions {
    /// The engine's options, at a quantisation.
    pub fn at(&self, quant: Option<Quant>) -> Options {
        Options {
            quant,
            ..self.engine.clone()
        }
    }

    /// Each model at each quantisation, once. `reserve` is the memory to leave for a judge.
    pub fn open_all(
        &self,
        names: &[String],
        quants: &[Quant],
        sweep: &Sweep,
        store: &Path,
        reserve: u64,
    ) -> Result<Vec<Box<dyn Model>>> {
        // A store or a setting that is at fault gets its own message, once the sweep starts.
        let stored = |model: &dyn Model| {
            Store::read(store)
                .and_then(|store| sweep.episodes_in_rows(&store, model))
                .unwrap_or(0)
        };
        let context = sweep.arms.iter().filter_map(|arm| arm.model.context).max();
        let placement = Placement::new(self.device)
            .context(context)
            .reserve(reserve)
            .continuing(&stored);
        // Every name is checked before anything is downloaded.
        let mut specs = Vec::new();
        for name in names {
            specs.push(if SCRIPTED.contains(&name.as_str()) {
                None
            } else {
                Some(Spec::parse(name)?)
            });
        }
        let quants = if quants.is_empty() {
            vec![None]
        } else {
            quants.iter().copied().map(Some).collect()
        };
        let mut models: Vec<Box<dyn Model>> = Vec::new();
        for (name, spec) in names.iter().zip(specs) {
            for quant in &quants {
                let model = match &spec {
                    Some(spec) => {
                        spec.open_on(&self.at(*quant), placement, self.retry_policy, self.offline)?
                    }
                    None if name == "oracle" => Box::new(Scripted::oracle(sweep.suites.clone())),
                    None => Box::new(Scripted::lazy()),
                };
                if models
                    .iter()
                    .all(|known| known.identity().origin != model.identity().origin)
                {
                    models.push(model);
                }
            }
        }
        Ok(models)
    }

    /// With `needs_key`, a served judge that has none is refused now, and not after the sweep.
    pub fn open_judge(&self, name: &str, needs_key: bool) -> Result<OpenJudge> {
        let spec = Spec::parse(name)?;
        if spec.is_local() {
            let model =
                spec.open_local_on(&self.engine, Placement::new(self.device), self.offline)?;
            return Ok(OpenJudge {
                bytes: model.planned_bytes(),
                model: Box::new(model),
            });
        }
        let model = spec.open(&self.engine, self.retry_policy, self.offline)?;
        if needs_key {
            model
                .prepare(None)
                .map_err(|error| error.within("the judge"))?;
        }
        Ok(OpenJudge { model, bytes: 0 })
    }
}

/// The names, with each local model followed by that model under each adapter.
pub fn with_adapters(names: &[String], adapters: &[PathBuf]) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for name in names {
        all.push(name.clone());
        if adapters.is_empty() || SCRIPTED.contains(&name.as_str()) {
            continue;
        }
        let spec = Spec::parse(name)?;
        for adapter in adapters.iter().filter(|_| spec.is_local()) {
            all.push(spec.clone().with_adapter(adapter)?.name);
        }
    }
    if !adapters.is_empty() && all.len() == names.len() {
        refuse!("--lora needs a local model, and none of these is one");
    }
    Ok(all)
}

/// Copies a model out of the cache, whose files are links, and gives the path to run it by.
pub fn copy_out(model: &Path, folder: &Path) -> Result<PathBuf> {
    let files = if model.is_dir() {
        std::fs::read_dir(model)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<_>>()?
    } else {
        Checkpoint::open(model)?.files().to_vec()
    };
    for file in files.iter().filter(|file| file.is_file()) {
        let copy = folder.join(file.file_name().unwrap_or_default());
        files::create(&copy, |out| {
            std::fs::File::open(file)
                .and_then(|mut file| std::io::copy(&mut file, out))
                .map(drop)
                .map_err(|error| Error::writing(&copy, error))
        })?;
    }
    Ok(match model.file_name() {
        Some(name) if model.is_file() => folder.join(name),
        _ => folder.to_owned(),
    })
}
