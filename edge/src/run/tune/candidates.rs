//! The forms of the tools, and the decodings, that are worth trying.

use std::fmt;

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::{Rewritten, Settings, Tool, ToolCall};
use edgeval_models::schema::Rewrite;

use crate::run::sweep::Arm;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub rewrite: Rewrite,
    pub is_constrained: bool,
}

impl Candidate {
    pub fn decoding(self) -> &'static str {
        if self.is_constrained {
            "constrained"
        } else {
            "free"
        }
    }

    pub fn arm(self, base: &Arm) -> Arm {
        let mut arm = base.clone();
        arm.harness.schema = self.rewrite;
        arm.model.constrained = self.is_constrained;
        arm
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.rewrite)?;
        if self.is_constrained {
            write!(f, " with constrained decoding")?;
        }
        Ok(())
    }
}

fn show_the_same(tools: &[&Tool], a: Rewrite, b: Rewrite) -> bool {
    let is_same = |tool: &&Tool| Rewritten::of(tool, a).shown() == Rewritten::of(tool, b).shown();
    a == b || tools.iter().all(is_same)
}

/// Each rewrite alone, and every combination on top of `clean`. Each goes by the shortest name that
/// gives the same tools.
fn useful_rewrites(tools: &[&Tool]) -> Vec<Rewrite> {
    let mut all: Vec<Rewrite> = Rewrite::all().collect();
    all.sort_by_key(|it| it.names().count());
    let is_useful = |it: &&Rewrite| it.names().count() == 1 || it.names().any(|it| it == "clean");
    let shortest = |rewrite: &Rewrite| {
        let mut others = all.iter().copied();
        others.find(|other| show_the_same(tools, *other, *rewrite))
    };
    all.iter().filter(is_useful).filter_map(shortest).collect()
}

/// Whether a model could write these calls so that they are mapped back to just what they are.
pub fn can_express(rewrite: Rewrite, tools: &[Tool], calls: &[ToolCall]) -> bool {
    calls.iter().all(|call| {
        let tool = tools.iter().find(|tool| tool.name == call.name);
        let rewritten = tool.map(|tool| Rewritten::of(tool, rewrite));
        let restored = rewritten.and_then(|it| Some(it.back(&it.forward(&call.arguments)?)));
        restored.is_none_or(|it| it.arguments == call.arguments)
    })
}

pub fn can_constrain(model: &dyn Model, base: &Arm) -> Result<bool> {
    let asked = Settings {
        constrained: true,
        ..base.model.clone()
    };
    Ok(model.resolve_settings(&asked)?.constrained)
}

/// The baseline, then the others from the simplest. With no `rewrites`, the useful ones are taken.
/// No two show the same tools under the same decoding.
pub fn candidates(tools: &[&Tool], rewrites: &[Rewrite], decodings: &[bool]) -> Vec<Candidate> {
    let asked = match rewrites {
        [] => useful_rewrites(tools),
        _ => rewrites.to_vec(),
    };
    let mut distinct = vec![Rewrite::default()];
    for rewrite in asked {
        if !distinct.iter().any(|it| show_the_same(tools, *it, rewrite)) {
            distinct.push(rewrite);
        }
    }
    distinct.sort_by_key(|it| it.names().count());
    let mut all = vec![Candidate::default()];
    for rewrite in distinct {
        for is_constrained in [false, true]
            .into_iter()
            .filter(|it| decodings.contains(it))
        {
            let candidate = Candidate {
                rewrite,
                is_constrained,
            };
            all.extend(Some(candidate).filter(|it| *it != Candidate::default()));
        }
    }
    all
}
