//! Expected calls that their own tool's schema would refuse.

use edgeval_models::chat::Tool;

use super::finding::{Class, Finding, Place, within};
use super::grounding::Context;
use super::{Want, arguments, schema};

/// How many of an expectation's alternatives are tried.
const VARIANTS: usize = 8;

/// The paths at which an example is only one of the values allowed, and whether any at all is.
fn wildcards(want: &Want, place: &Place, all: &mut Vec<(String, bool)>) {
    for option in want.options() {
        match option {
            Want::Any | Want::Like(_) => all.push((place.path.clone(), *option == Want::Any)),
            Want::Object(fields) => fields.iter().for_each(|(name, want)| wildcards(want, &place.key(name), all)),
            Want::Array { items, .. } => items.iter().for_each(|item| wildcards(item, &place.item(0, 0), all)),
            _ => {}
        }
    }
}

/// What is wrong with a call that `want` accepts, if the schema finds fault with one.
pub fn conflict(tool: &Tool, want: &Want) -> Option<Finding> {
    let (plain, mut open) = (schema::plain(tool), Vec::new());
    wildcards(want, &Place::root(), &mut open);
    let is_certain = |finding: &Finding| {
        let excuses =
            |(path, any): &(String, bool)| within(&finding.path, path) && (*any || finding.class == Class::Constraint);
        finding.class != Class::Ungrounded && !open.iter().any(excuses)
    };
    let mut examples: Vec<_> = (0..VARIANTS).filter_map(|number| want.variant(&plain, number)).collect();
    examples.dedup();
    examples
        .iter()
        .flat_map(|example| arguments::check(tool, &plain, None, example, &Context::default()).findings)
        .find(is_certain)
}
