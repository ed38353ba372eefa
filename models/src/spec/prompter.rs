//! How a model is prompted, found without downloading or loading its weights.

use super::{Place, Spec};
use crate::engine::Options;
use crate::format::{ChatFiles, Prompter};
use crate::{Result, bad_input};

impl Spec {
    /// The prompter of a local model. Of one that is not on disk, only the files that hold its
    /// template and its tokenizer are fetched.
    pub fn open_prompter(&self, options: &Options, offline: bool) -> Result<Prompter> {
        let path = match (self.on_disk(), &self.place) {
            (Some(path), _) => path,
            (None, Place::Hub(repository)) => match repository.cached_chat_files() {
                Some(path) => path,
                None if offline => self.locate(offline)?,
                None => repository.pull_chat_files()?,
            },
            (None, _) => return Err(bad_input!("{} has no template of its own", self.name)),
        };
        // An adapter or the model's family may bring a template, which only a checkpoint knows.
        let files = match self.checkpoint_at(&path) {
            Ok(checkpoint) => checkpoint.chat_files()?,
            Err(_) => ChatFiles::without_weights(&path)?,
        };
        Ok(options.prompter_from(files)?.0)
    }

    /// The prefix in `PROVIDER:MODEL`, for a served model.
    pub fn provider(&self) -> Option<&'static str> {
        match &self.place {
            Place::Remote { provider, .. } => Some(provider.name),
            _ => None,
        }
    }
}
