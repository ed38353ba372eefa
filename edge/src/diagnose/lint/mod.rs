//! What is likely to go wrong with a tool, found before any model runs.

mod cost;
mod look_alikes;
mod rules;
mod shapes;
mod template;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use edgeval_models::chat::{Rewritten, Tool};
use edgeval_models::format::Prompter;
use edgeval_models::schema::{Path, Rewrite};

use self::rules::{INVALID_SCHEMA, NOT_REWRITTEN, STRICT_REFUSES};
pub use self::rules::{Rule, Severity, TOKENS};

/// What the tools are meant for, as far as that is known.
#[derive(Default)]
pub struct Target {
    pub prompter: Option<Prompter>,
    /// Whether the prompter has a model's tokenizer, and not just a template.
    pub has_tokenizer: bool,
    /// The prefix in `PROVIDER:MODEL`.
    pub provider: Option<&'static str>,
}

/// One rule at one place of one tool.
#[derive(Debug)]
pub struct Lint {
    pub tool: String,
    pub path: String,
    pub rule: &'static Rule,
    pub severity: Severity,
    pub message: String,
    /// The `--schema` value that addresses it, if any does.
    pub rewrite: Option<&'static str>,
    pub tokens: Option<usize>,
}

/// The findings of one tool, as they are made.
struct Lints<'a> {
    tool: &'a Tool,
    found: Vec<Lint>,
}

impl Lints<'_> {
    fn add(
        &mut self,
        rule: &'static Rule,
        severity: Severity,
        path: &Path,
        message: impl Into<String>,
    ) -> &mut Lint {
        let index = self.found.len();
        self.found.push(Lint {
            tool: self.tool.name.clone(),
            path: path.to_string(),
            rule,
            severity,
            message: message.into(),
            rewrite: rule.rewrite,
            tokens: None,
        });
        &mut self.found[index]
    }

    fn rewritten(&self, rewrite: &str) -> Arc<Rewritten> {
        Rewritten::of(self.tool, rewrite.parse().unwrap_or_default())
    }
}

/// It is a warning only for the provider that the tools are meant for.
fn strict_modes(lints: &mut Lints, target: &Target) {
    let mut refused: BTreeMap<(Path, &str), Vec<String>> = BTreeMap::new();
    for refusal in lints.tool.schema().strict_refusals() {
        let place = (refusal.path, refusal.provider);
        refused.entry(place).or_default().push(refusal.what);
    }
    for ((path, provider), what) in refused {
        let severity = match target.provider == Some(provider) {
            true => Severity::Warning,
            false => Severity::Info,
        };
        let message = format!("{provider} refuses {}", what.join(", and "));
        lints.add(&STRICT_REFUSES, severity, &path, message);
    }
}

fn obstacles(lints: &mut Lints) {
    for rewrite in Rewrite::all().filter(|it| it.names().count() == 1) {
        for obstacle in Rewritten::of(lints.tool, rewrite).obstacles() {
            let message = format!("`{rewrite}` leaves it as it is: {}", obstacle.reason);
            lints.add(&NOT_REWRITTEN, Severity::Info, &obstacle.path, message);
        }
    }
}

fn lint_tool(tool: &Tool, target: &Target) -> Vec<Lint> {
    let mut lints = Lints {
        tool,
        found: Vec::new(),
    };
    if let Err(error) = tool.schema().check() {
        let message = error.to_string();
        lints.add(&INVALID_SCHEMA, Severity::Error, &Path::root(), message);
        return lints.found;
    }
    if let Some(prompter) = &target.prompter {
        template::check(&mut lints, prompter);
    }
    cost::check(&mut lints, target);
    shapes::check(&mut lints);
    strict_modes(&mut lints, target);
    obstacles(&mut lints);
    lints.found.sort_by_key(|it| std::cmp::Reverse(it.severity));
    lints.found
}

/// Each tool's findings in turn, the worst first.
pub fn lint<'a>(tools: impl Iterator<Item = &'a Tool>, target: &Target) -> Vec<Lint> {
    let mut seen = HashSet::new();
    // The branches of a union can have one path, and a suite one tool in several forms.
    let is_new = |it: &Lint| seen.insert([&it.tool, &it.path, &it.message].map(String::clone));
    let all = tools.flat_map(|tool| lint_tool(tool, target));
    all.filter(is_new).collect()
}
