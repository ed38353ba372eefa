//! How a kind of suite is named, opened and restored.

use std::sync::Arc;

use anyhow::Result;

use super::Options;
use crate::types::{Exposure, Suite, SuiteInfo, SuiteMetrics};

/// A kind of suite, as the registry lists it.
pub struct SuiteEntry {
    /// What the command line calls it.
    pub name: &'static str,
    /// One line for `edgeval suite list`.
    pub summary: &'static str,
    /// See [`SuiteInfo::version`].
    pub version: u32,
    /// How likely its answers are to be in training data.
    pub exposure: Exposure,
    /// Each `--set` key, and what it does.
    pub options: &'static [(&'static str, &'static str)],
    /// Makes its tasks.
    pub open: fn(&Options) -> Result<Arc<dyn Suite>>,
    /// A suite that can score, from what [`Suite::save`] gave.
    pub restore: fn(&str) -> Result<Arc<dyn Suite>>,
    /// Its own columns in the table, if it has any.
    pub columns: Option<SuiteMetrics>,
    /// The default of `--repeats`.
    pub repeats: u32,
}

impl SuiteEntry {
    pub(super) fn about(&self, variant: String) -> SuiteInfo {
        let name = self.name.to_owned();
        let version = self.version;
        let exposure = self.exposure;
        SuiteInfo {
            kind: name.clone(),
            name,
            version,
            variant,
            exposure,
            max_turns: None,
            baseline: None,
        }
    }
}
