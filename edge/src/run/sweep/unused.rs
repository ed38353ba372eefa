//! Settings that were asked for and that a model does not take.

use std::collections::BTreeSet;

use anyhow::Result;
use edgeval_models::{Identity, Model, Origin};
use tracing::warn;

use super::Arm;
use crate::text::terminal_safe;

/// Says which of the flags given play no part in some of this model's rows.
pub fn warn_of_unused(model: &dyn Model, arms: &[Arm]) -> Result<()> {
    let Identity { name, origin } = model.identity();
    let mut unused = BTreeSet::new();
    // A local model takes every filter, and leaves out only those that change nothing.
    let is_served = matches!(origin, Origin::Remote { .. });
    if origin.is_scripted() {
        return Ok(());
    }
    for Arm { model: asked, .. } in arms {
        let used = model.resolve_settings(asked)?;
        let flags = [
            (
                "--temperature",
                asked.temperature.is_some(),
                used.temperature.is_some(),
            ),
            (
                "--thinking",
                asked.thinking.is_some(),
                used.thinking.is_some() || used.effort.is_some(),
            ),
            (
                "--effort",
                asked.effort.is_some(),
                used.effort.is_some() || (is_served && used.thinking == Some(false)),
            ),
            (
                "--decoding constrained",
                asked.constrained,
                used.constrained,
            ),
            (
                "--top-k",
                is_served && asked.top_k.is_some(),
                used.top_k.is_some(),
            ),
            (
                "--top-p",
                is_served && asked.top_p.is_some(),
                used.top_p.is_some(),
            ),
            (
                "--min-p",
                is_served && asked.min_p.is_some(),
                used.min_p.is_some(),
            ),
        ];
        unused.extend(
            flags
                .into_iter()
                .filter(|(_, is_asked, is_used)| *is_asked && !is_used)
                .map(|(flag, ..)| flag),
        );
    }
    for flag in unused {
        warn!(
            "{} does not take {flag} as given, so those rows have its default",
            terminal_safe(name)
        );
    }
    Ok(())
}
