//! What follows from a task's tools for one model and arm, and what a user is told of it.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::{Rewritten, SchemaLoss, Tool};
use edgeval_models::schema::{Path, Rewrite};
use tracing::{info, warn};

use crate::text::{counted, terminal_safe};
use crate::types::Setup;

const MAX_LISTED: usize = 10;

/// The tools under one rewrite, which several arms may share.
struct Shown<'a> {
    tools: Cow<'a, [Tool]>,
    losses: Arc<[SchemaLoss]>,
    obstacles: Arc<[String]>,
}

pub struct ToolFacts {
    /// With the original's paths, as findings have.
    pub losses: Arc<[SchemaLoss]>,
    /// The schema revision that a stored episode must have.
    pub revision: u32,
    /// The names of those that a constrained arm leaves free.
    unconstrained: Vec<String>,
    /// What the rewrite had to leave as it is, in words.
    obstacles: Arc<[String]>,
}

impl<'a> Shown<'a> {
    fn new(model: &dyn Model, tools: &'a [Tool], rewrite: Rewrite) -> Result<Self> {
        if rewrite.is_as_is() {
            return Ok(Self {
                tools: tools.into(),
                losses: model.schema_losses(tools)?.into(),
                obstacles: Arc::default(),
            });
        }
        let rewritten: Vec<_> = tools.iter().map(|it| Rewritten::of(it, rewrite)).collect();
        let tools: Vec<Tool> = rewritten.iter().map(|it| it.shown().clone()).collect();
        let mut losses = model.schema_losses(&tools)?;
        let mut obstacles = Vec::new();
        for tool in &rewritten {
            let name = &tool.shown().name;
            for loss in losses.iter_mut().filter(|loss| loss.tool == *name) {
                loss.path = tool.original_path(&Path::parse(&loss.path)).to_string();
            }
            let own = tool.obstacles().iter();
            obstacles.extend(own.map(|it| format!("{name} {}: {}", it.path, it.reason)));
        }
        Ok(Self {
            tools: tools.into(),
            losses: losses.into(),
            obstacles: obstacles.into(),
        })
    }
}

impl ToolFacts {
    pub fn of_arms<'a>(
        model: &dyn Model,
        tools: &[Tool],
        arms: impl Iterator<Item = &'a Setup>,
    ) -> Result<Vec<Self>> {
        let mut by_rewrite = HashMap::new();
        let mut all = Vec::new();
        for Setup {
            settings, harness, ..
        } in arms
        {
            let shown = match by_rewrite.entry(harness.schema) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(Shown::new(model, tools, harness.schema)?),
            };
            let free = match settings.constrained {
                true => model.unconstrained_tools(&shown.tools),
                false => Vec::new(),
            };
            all.push(Self {
                losses: shown.losses.clone(),
                revision: model.schema_revision(&shown.tools, settings),
                unconstrained: free.iter().map(|tool| tool.name.clone()).collect(),
                obstacles: shown.obstacles.clone(),
            });
        }
        Ok(all)
    }
}

/// `culprit` is the template or the server.
pub fn warn_of_losses(facts: &[&ToolFacts], model: &str, culprit: &str) {
    let losses = facts.iter().flat_map(|facts| facts.losses.iter());
    let losses: BTreeSet<(usize, String)> =
        losses.map(|loss| (loss.rank(), loss.to_string())).collect();
    if losses.is_empty() {
        return;
    }
    warn!(
        "the {culprit} of {model} never shows it {} parts of the tools' schemas:",
        losses.len()
    );
    for (_, loss) in losses.iter().take(MAX_LISTED) {
        info!("  {}", terminal_safe(loss));
    }
    info!(
        "  The worst come first. Errors there are the {culprit}'s, and each episode records the full list."
    );
}

pub fn warn_of_unconstrained(facts: &[&ToolFacts], model: &str) {
    let names: BTreeSet<&String> = facts.iter().flat_map(|it| &it.unconstrained).collect();
    if let Some(first) = names.first() {
        let tools = counted(names.len(), "tool");
        warn!(
            "the strict mode of {model} may limit recursion and size, and has no maps, so it is \
             off for {tools}, such as `{}`",
            terminal_safe(first)
        );
    }
}

pub fn tell_of_obstacles(facts: &[&ToolFacts]) {
    let obstacles: BTreeSet<&String> = facts.iter().flat_map(|it| it.obstacles.iter()).collect();
    if obstacles.is_empty() {
        return;
    }
    let parts = counted(obstacles.len(), "part");
    info!("the rewrites cannot lift or change {parts} of the tools; `edgeval lint` has them all:");
    for obstacle in obstacles.iter().take(MAX_LISTED) {
        info!("  {}", terminal_safe(obstacle));
    }
}
