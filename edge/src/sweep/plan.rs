//! Which episodes a sweep consists of, and in what order.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
use edgeval_models::chat::{SchemaLoss, Settings};
use edgeval_models::{Identity, Model, Origin};
use tracing::{info, warn};

use super::Sweep;
use crate::store::{Known, Setup, Slot, Store};
use crate::suite::{About, Suite, Task};
use crate::text::terminal_safe;

const LOSSES_SHOWN: usize = 10;

/// The tasks of one suite that the sweep asks.
pub struct Selection<'a> {
    suite: &'a dyn Suite,
    suite_id: i64,
    tasks: Vec<(&'a Task, Known)>,
}

impl<'a> Selection<'a> {
    pub fn new(sweep: &Sweep, suite: &'a dyn Suite, store: &mut Store) -> Result<Self> {
        let (part, parts) = sweep.shard;
        let tasks: Vec<(usize, &Task)> = suite
            .tasks()
            .iter()
            .enumerate()
            .take(sweep.limit.unwrap_or(usize::MAX))
            .skip(part - 1)
            .step_by(parts)
            .collect();
        let (suite_id, known) = store.add_suite(suite, &tasks)?;
        Ok(Self { suite, suite_id, tasks: tasks.into_iter().map(|(_, task)| task).zip(known).collect() })
    }
}

struct Arm {
    setup: Setup,
    known: Known,
    /// `None` where every repeat would be the same, so that there is only one.
    seed: Option<u64>,
}

/// One model on one suite.
struct Part<'a> {
    selection: &'a Selection<'a>,
    arms: Vec<Arm>,
    /// For each task.
    schema_losses: Vec<Rc<[SchemaLoss]>>,
    repeats: u32,
}

/// All the episodes of one model.
pub struct Plan<'a> {
    parts: Vec<Part<'a>>,
}

/// The size of one row's part of a sweep.
pub struct Count {
    pub suite: About,
    pub setup: Setup,
    pub episodes: usize,
    /// Those that the store has no score for.
    pub missing: usize,
}

pub struct Planned<'a> {
    pub slot: Slot,
    pub suite: &'a dyn Suite,
    pub task: &'a Task,
    pub setup: &'a Setup,
    pub schema_losses: &'a [SchemaLoss],
}

impl<'a> Part<'a> {
    fn new(sweep: &Sweep, model: &dyn Model, selection: &'a Selection, store: &Store) -> Result<Self> {
        let mut arms: Vec<Arm> = Vec::new();
        for asked in &sweep.settings {
            let setup = sweep.setup(model, selection.suite, asked)?;
            // Settings that a model ignores can make two combinations one.
            if arms.iter().all(|arm| arm.setup != setup) {
                let seed = (!model.is_deterministic(&setup.settings)).then_some(sweep.seed);
                arms.push(Arm { known: store.add_setup(&setup)?, setup, seed });
            }
        }
        let mut schema_losses = Vec::new();
        for alike in selection.tasks.chunk_by(|a, b| a.0.tools == b.0.tools) {
            schema_losses.extend(std::iter::repeat_n(Rc::from(model.schema_losses(&alike[0].0.tools)?), alike.len()));
        }
        Ok(Self { selection, arms, schema_losses, repeats: sweep.repeats.unwrap_or(selection.suite.about().repeats()) })
    }

    /// A task's episodes come together, and one repeat's temperatures side by side, because those
    /// share the most tokens.
    fn episodes(&self) -> impl Iterator<Item = Planned<'_>> {
        self.selection.tasks.iter().zip(&self.schema_losses).flat_map(move |((task, known), schema_losses)| {
            (0..self.repeats).flat_map(move |repeat| {
                self.arms.iter().filter(move |arm| repeat == 0 || arm.seed.is_some()).map(move |arm| Planned {
                    slot: Slot { task: known.clone(), setup: arm.known.clone(), seed: arm.seed, repeat },
                    suite: self.selection.suite,
                    task,
                    setup: &arm.setup,
                    schema_losses,
                })
            })
        })
    }
}

impl<'a> Plan<'a> {
    pub fn new(sweep: &Sweep, model: &dyn Model, selections: &'a [Selection], store: &Store) -> Result<Self> {
        let parts = selections.iter().map(|selection| Part::new(sweep, model, selection, store));
        Ok(Self { parts: parts.collect::<Result<_>>()? })
    }

    /// Made as they are needed, so a larger sweep takes no more memory.
    pub fn episodes(&self) -> impl Iterator<Item = Planned<'_>> {
        self.parts.iter().flat_map(Part::episodes)
    }

    pub fn count(&self, store: &Store) -> Result<Vec<Count>> {
        let mut counts = Vec::new();
        for part in &self.parts {
            let (first, suite) = (counts.len(), part.selection.suite.about());
            counts.extend(part.arms.iter().map(|arm| Count {
                suite: suite.clone(),
                setup: arm.setup.clone(),
                episodes: 0,
                missing: 0,
            }));
            for planned in part.episodes() {
                let count = &mut counts
                    [first + part.arms.iter().take_while(|arm| arm.known.id != planned.slot.setup.id).count()];
                (count.episodes, count.missing) =
                    (count.episodes + 1, count.missing + usize::from(!store.has(&planned.slot)?));
            }
        }
        Ok(counts)
    }

    pub fn rows(&self) -> impl Iterator<Item = (i64, i64)> {
        self.parts.iter().flat_map(|part| part.arms.iter().map(|arm| (part.selection.suite_id, arm.known.id)))
    }

    fn setups(&self) -> impl Iterator<Item = &Setup> {
        self.parts.iter().flat_map(|part| &part.arms).map(|arm| &arm.setup)
    }

    pub fn is_local(&self) -> bool {
        self.setups().any(Setup::is_local)
    }

    pub fn longest_context(&self) -> Option<usize> {
        self.setups().filter_map(|setup| setup.settings.context).max()
    }

    pub fn episodes_in_a_task(&self) -> usize {
        self.parts.iter().map(|part| part.arms.len().saturating_mul(part.repeats as usize)).max().unwrap_or(0)
    }

    pub fn warn_of_schema_losses(&self, model: &str) {
        let losses = self.parts.iter().flat_map(|part| &part.schema_losses).flat_map(|losses| losses.iter());
        // Whole properties first, since they matter most.
        let losses: BTreeSet<(bool, String)> = losses.map(|loss| (loss.keyword.is_some(), loss.to_string())).collect();
        if !losses.is_empty() {
            warn!("the template of {model} never shows it {} parts of the tools' schemas:", losses.len());
            losses.iter().take(LOSSES_SHOWN).for_each(|(_, loss)| info!("  {}", terminal_safe(loss)));
            info!("  Errors there are the template's. Each episode records the full list.");
        }
    }
}

/// Says which of the flags given play no part in some of this model's rows.
pub fn warn_of_unused(model: &dyn Model, all: &[Settings]) -> Result<()> {
    let (Identity { name, origin }, mut unused) = (model.identity(), BTreeSet::new());
    // A local model takes every filter, and leaves out only those that change nothing.
    let is_served = matches!(origin, Origin::Remote { .. });
    for asked in all.iter().filter(|_| !origin.is_scripted()) {
        let used = model.resolve_settings(asked)?;
        let flags = [
            ("--temperature", asked.temperature.is_some(), used.temperature.is_some()),
            ("--thinking", asked.thinking.is_some(), used.thinking.is_some() || used.effort.is_some()),
            ("--effort", asked.effort.is_some(), used.effort.is_some() || (is_served && used.thinking == Some(false))),
            ("--top-k", is_served && asked.top_k.is_some(), used.top_k.is_some()),
            ("--top-p", is_served && asked.top_p.is_some(), used.top_p.is_some()),
            ("--min-p", is_served && asked.min_p.is_some(), used.min_p.is_some()),
        ];
        unused.extend(flags.into_iter().filter(|(_, is_asked, is_used)| *is_asked && !is_used).map(|(flag, ..)| flag));
    }
    for flag in unused {
        warn!("{} does not take {flag} as given, so those rows have its default", terminal_safe(name));
    }
    Ok(())
}
