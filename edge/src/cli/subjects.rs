//! The flags with which `probe` and `replay` choose episodes.

use clap::Args;

use crate::run::subjects::Selection;

#[derive(Args)]
pub struct SubjectFlags {
    /// Only these episodes, by the start of their ids
    episodes: Vec<String>,
    /// Only this suite
    #[arg(long)]
    suite: Option<String>,
    /// Only this model; it is known by its weights, so this also names one that has moved
    #[arg(long, value_name = "M")]
    model: Option<String>,
}

impl SubjectFlags {
    pub fn selection(&self) -> Selection {
        Selection {
            episodes: self.episodes.clone(),
            suite: self.suite.clone(),
            model: self.model.clone(),
        }
    }
}
