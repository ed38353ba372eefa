//! The ways to name a model, and opening what they name.

mod mistakes;
mod prompter;

use std::path::{Path, PathBuf};

use crate::engine::{Local, Options, Placement};
use crate::hub::Repository;
use crate::weights::{Checkpoint, Quant};
use crate::{Error, Model, Result, bad_input, catalog, ollama_store, remote};

/// Names that the harness keeps for its own stand-ins.
pub const SCRIPTED: [&str; 2] = ["oracle", "lazy"];

/// What stands between a model and its adapter in a name.
const ADAPTER_MARK: &str = "+lora:";

/// A model as the command line names it.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The name for tables.
    pub name: String,
    place: Place,
    /// The quantisation that comes with the name.
    quant: Option<Quant>,
    adapter: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Place {
    Path(PathBuf),
    Hub(Repository),
    Remote {
        provider: &'static remote::Provider,
        model: String,
    },
}

impl Spec {
    /// Reads a name, a path, `hf:OWNER/REPO`, `ollama:NAME` or `PROVIDER:MODEL`. A local one may
    /// end in `+lora:PATH`.
    pub fn parse(text: &str) -> Result<Self> {
        match text.rsplit_once(ADAPTER_MARK) {
            Some((base, adapter)) if !Path::new(text).exists() => {
                Self::parse_base(base)?.with_adapter(adapter.as_ref())
            }
            _ => Self::parse_base(text),
        }
    }

    fn parse_base(text: &str) -> Result<Self> {
        let named = |place, quant| {
            Result::Ok(Self {
                name: text.to_owned(),
                place,
                quant,
                adapter: None,
            })
        };
        if let Some(repository) = text.strip_prefix("hf:") {
            let repository = Repository::parse(repository)?;
            return named(Place::Hub(repository), None);
        }
        if let Some((prefix, model)) = text.split_once(':')
            && let Some(provider) = remote::ALL
                .iter()
                .copied()
                .find(|provider| provider.name == prefix)
        {
            return named(
                Place::Remote {
                    provider,
                    model: model.to_owned(),
                },
                None,
            );
        }
        // A folder that is there wins, so that one copied to an offline board can keep its name.
        if Path::new(text).exists() {
            return named(Place::Path(text.into()), None);
        }
        if let Some(name) = text.strip_prefix("ollama:") {
            let blobs = ollama_store::find(name)?;
            return Ok(Self {
                adapter: blobs.adapter,
                ..named(Place::Path(blobs.weights), None)?
            });
        }
        if let Some(entry) = catalog::find(text) {
            let quant = Some(entry.quant.parse()?);
            return Ok(Self {
                name: entry.name.clone(),
                place: Place::Hub(Repository::parse(&entry.repository)?),
                quant,
                adapter: None,
            });
        }
        Err(mistakes::no_such_model(text))
    }

    /// The same local model with a LoRA adapter. Its name reads back as this.
    pub fn with_adapter(self, adapter: &Path) -> Result<Self> {
        let name = &self.name;
        if !self.is_local() {
            return Err(bad_input!("{name} is a served model, and takes no adapter"));
        }
        if self.adapter.is_some() {
            return Err(bad_input!("{name} has an adapter already"));
        }
        if !adapter.exists() {
            return Err(bad_input!(
                "there is no adapter at `{}`; give a PEFT folder or a GGUF file",
                adapter.display()
            ));
        }
        Ok(Self {
            name: format!("{name}{ADAPTER_MARK}{}", adapter.display()),
            adapter: Some(adapter.to_owned()),
            ..self
        })
    }

    /// Whether it runs on this machine.
    pub fn is_local(&self) -> bool {
        !matches!(self.place, Place::Remote { .. })
    }

    /// The model's file or folder, if it needs no download.
    pub fn on_disk(&self) -> Option<PathBuf> {
        match &self.place {
            Place::Path(path) => Some(path.clone()),
            Place::Hub(repository) => repository.cached(),
            Place::Remote { .. } => None,
        }
    }

    /// Downloads the model's newest revision.
    pub fn pull(&self, offline: bool) -> Result<PathBuf> {
        match &self.place {
            Place::Hub(repository) if !offline => repository.pull(),
            Place::Remote { .. } => Err(bad_input!(
                "{} is a served model, and this needs a local one",
                self.name
            )),
            _ => self
                .on_disk()
                .or_else(|| self.best_cached())
                .ok_or_else(|| {
                    bad_input!(
                        "{0} is not in the cache, and downloads are off; run `edgeval model \
                    pull {0} --to DIR` where there is a network, and copy DIR here",
                        self.name
                    )
                }),
        }
    }

    /// The model's file or folder. It connects only if the model is not on disk.
    pub fn locate(&self, offline: bool) -> Result<PathBuf> {
        if let Some(path) = self.on_disk() {
            return Ok(path);
        }
        self.pull(offline).or_else(|error| match error {
            Error::Outage(_) => self.best_cached().ok_or(error),
            other => Err(other),
        })
    }

    /// A cached file that may not be the one that the hub's list would lead to.
    fn best_cached(&self) -> Option<PathBuf> {
        let Place::Hub(repository) = &self.place else {
            return None;
        };
        let path = repository.best_cached()?;
        tracing::warn!(
            "without the hub, {} is taken to be the cached {}; add :QUANT to name a file",
            self.name,
            path.file_name()?.display()
        );
        Some(path)
    }

    /// The options, with the quantisation that the name implies for the files at `path`.
    pub fn options_for(&self, path: &Path, options: &Options) -> Result<Options> {
        let tagged = match &self.place {
            // For a repository of safetensors, the tag can only mean quantising them.
            Place::Hub(Repository { tag: Some(tag), .. }) if path.is_dir() => Some(tag.parse()?),
            _ => None,
        };
        Ok(Options {
            quant: options.quant.or(tagged).or(self.quant),
            ..options.clone()
        })
    }

    /// Opens the files at `path`, where [`Self::locate`] found them, with any adapter.
    pub fn checkpoint_at(&self, path: &Path) -> Result<Checkpoint> {
        let checkpoint = Checkpoint::open(path)?;
        match &self.adapter {
            Some(adapter) => checkpoint.with_adapter(adapter),
            None => Ok(checkpoint),
        }
    }

    /// Opens a local model, downloading it unless `offline`.
    pub fn open_local(&self, options: &Options, offline: bool) -> Result<Local> {
        self.open_local_on(options, Placement::new(options.device.into()), offline)
    }

    /// The same, on the device that `placement` leads to.
    pub fn open_local_on(
        &self,
        options: &Options,
        placement: Placement,
        offline: bool,
    ) -> Result<Local> {
        let path = self.locate(offline)?;
        Local::from_checkpoint(
            &self.name,
            self.checkpoint_at(&path)?,
            self.options_for(&path, options)?,
            placement,
        )
    }

    /// Opens a local or a served model.
    pub fn open(
        &self,
        options: &Options,
        retry_policy: remote::RetryPolicy,
        offline: bool,
    ) -> Result<Box<dyn Model>> {
        self.open_on(
            options,
            Placement::new(options.device.into()),
            retry_policy,
            offline,
        )
    }

    /// The same, with a local model on the device that `placement` leads to.
    pub fn open_on(
        &self,
        options: &Options,
        placement: Placement,
        retry_policy: remote::RetryPolicy,
        offline: bool,
    ) -> Result<Box<dyn Model>> {
        match &self.place {
            Place::Remote { provider, model } => Ok(Box::new(remote::Remote::open(
                provider,
                model,
                retry_policy,
            )?)),
            _ => Ok(Box::new(self.open_local_on(options, placement, offline)?)),
        }
    }
}
