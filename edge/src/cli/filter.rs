//! The flags that narrow a command to some of a store's rows.

use clap::Args;

use crate::analysis::Filter;

#[derive(Args)]
pub struct FilterFlags {
    /// Only this suite; may be repeated
    #[arg(long)]
    suite: Vec<String>,
    /// Only this model, as the table names it; may be repeated
    #[arg(long, value_name = "M")]
    model: Vec<String>,
}

impl FilterFlags {
    pub fn filter(&self) -> Filter {
        Filter {
            suites: self.suite.clone(),
            models: self.model.clone(),
        }
    }
}
