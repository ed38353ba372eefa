//! The worst field, and any commoner mistake in calls as a whole.

use super::{Conclusion, Evidence, highest};
use crate::analysis::Row;
use crate::report::views::errors::{self, FieldMistakes};
use crate::types::Blame;

fn conclusion<'a>(row: &'a Row, field: &FieldMistakes<'a>) -> Conclusion<'a> {
    let (kind, counts) = field.kinds[0];
    let rate = row.tally.rates.share(kind, counts);
    let tool = match kind.tool.as_str() {
        "" => "a tool",
        tool => tool,
    };
    let place = match kind.path.as_str() {
        "$" => format!("The commonest mistakes are in calls of {tool} as a whole"),
        path => format!("The worst field is {path} of {tool}"),
    };
    let in_all = match field.kinds.len() {
        1 => String::new(),
        _ => format!(" Other classes bring that to {} mistakes.", field.total()),
    };
    let blame = match kind.blame {
        Blame::Model => "",
        Blame::Template => " That is the chat template's fault.",
        Blame::Limit => " That is due to a limit on the reply.",
    };
    let text = format!(
        "{place}: {} in {} of {} {}, for {}.{blame}{in_all}",
        kind.class,
        rate.count,
        rate.out_of,
        errors::unit(kind),
        row.name
    );
    Conclusion {
        text,
        evidence: Evidence::Mistake(row, kind),
    }
}

pub fn conclusions<'a>(models: &[&'a Row]) -> Vec<Conclusion<'a>> {
    let all = models.iter().flat_map(|&row| {
        let fields = errors::worst_fields(&row.tally.rates).into_iter();
        fields.map(move |field| (row, field))
    });
    let (calls, fields): (Vec<_>, Vec<_>) = all.partition(|(_, it)| it.kinds[0].0.path == "$");
    let [in_call, in_field] = [calls, fields].map(|all| highest(all, |(_, it)| it.total() as f64));
    let to_beat = in_field.as_ref().map_or(0, |(_, it)| it.total());
    let in_call = in_call.filter(|(_, it)| it.total() > to_beat);
    let chosen = in_call.into_iter().chain(in_field);
    chosen.map(|(row, field)| conclusion(row, &field)).collect()
}
