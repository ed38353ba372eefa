//! The paths, names and types of earlier releases, which older programs still use.
//!
//! Each module here is re-exported under its old path, as deprecated and hidden. Nothing else in
//! the crate may name this one. A struct whose fields were all public can never gain one, so it is
//! kept here as it was, and converts to and from the private type that has taken its place.

#![allow(deprecated, missing_docs)]

pub mod compare;
pub mod diagnose;
mod methods;
pub mod report;
mod rows;
pub mod stats;
pub mod store;
pub mod sweep;
mod tally;

pub mod check {
    pub use crate::run::check::{CheckReport as Report, CheckResult as Finding, check, play};
}

pub mod episode {
    pub use crate::run::episode::{Episode, Played, SUB_AGENT_TURNS as ERRAND_TURNS, run};
}

pub mod import {
    use std::path::Path;

    use super::store::Stored;
    pub use crate::exchange::{Choices, number, renamed};

    pub fn read(path: &Path, choices: &Choices) -> anyhow::Result<Vec<Stored>> {
        Ok(crate::exchange::read(path, choices)?
            .into_iter()
            .map(Stored::released)
            .collect())
    }
}

pub mod judge {
    pub use crate::run::judge::Judge;
}

pub mod probe {
    use super::store::Stored;
    pub use crate::run::probe::{Probed, Prober, Verdict, WrongValue};

    pub fn wrong_values(episode: &Stored) -> impl Iterator<Item = WrongValue<'_>> {
        crate::run::probe::wrong_values(&episode.diagnosis)
    }
}

pub mod scripted {
    pub use crate::run::scripted::Scripted;
    pub use crate::types::replies::{Script, call, in_turn, say};
}

pub mod suite {
    pub use crate::run::registry::{open, restore};
    pub use crate::suite::SuiteEntry as Entry;
    use crate::suite::{bfcl, commuter, mcq, nesting, overclaim, shortcuts};
    pub use crate::types::{
        Behaviour, Exposure, Metric as Figure, MetricValue as Amount, Score,
        ScoredEpisode as Marked, SubAgentTask as Errand, Suite, SuiteInfo as About,
        SuiteMetrics as Columns, Task, ToolError, Toolbox,
    };

    /// The length is part of the type, so later suites are not here.
    pub static BUILT_IN: [Entry; 7] = [
        commuter::ENTRY,
        nesting::ENTRY,
        bfcl::ENTRY,
        mcq::MCQ,
        mcq::SYCOPHANCY,
        overclaim::ENTRY,
        shortcuts::ENTRY,
    ];
}

pub mod transcript {
    pub use crate::types::{Ending, Judgement, Transcript, Turn};
}
