//! `edgeval errors`: which fields go wrong, how, and how often.

use std::cmp::Reverse;
use std::collections::HashMap;

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::analysis::{
    FindingKind, KindCounts, NestingCounts, Rates, Row, Tally, brief_fields_and, rows,
};
use crate::report::Grid;
use crate::report::grid::{Section, cells};
use crate::report::numbers::percent;
use crate::text::short;
use crate::types::{Blame, Ratio};

const PATH_FIELDS: &str = "tool path class count calls out_of unit rate family depth detail \
    blame first_attempts recovered misfiled episodes";

/// What each line of `edgeval errors` counts.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum By {
    /// Each class of mistake at each path of each tool
    Path,
    /// Each class of mistake, over all tools
    Class,
    /// Calls of each tool
    Tool,
    /// Calls whose tool reaches each depth
    Depth,
    /// Calls of flat tools, and of nested ones
    Nesting,
    /// First attempts, and retries after an error
    Attempt,
    /// The model's errors, and the template's
    Blame,
}

/// The commonest first.
pub(super) fn kinds(rates: &Rates) -> Vec<(&FindingKind, &KindCounts)> {
    let mut kinds: Vec<_> = rates.kinds.iter().collect();
    kinds.sort_by_key(|(_, counts)| Reverse((counts.count, counts.misfiled)));
    kinds
}

/// The mistakes at one path of one tool, the commonest first.
pub(super) struct FieldMistakes<'a> {
    pub kinds: Vec<(&'a FindingKind, &'a KindCounts)>,
}

impl FieldMistakes<'_> {
    pub fn total(&self) -> u64 {
        self.kinds.iter().map(|(_, counts)| counts.count).sum()
    }
}

/// Those with the most mistakes first, whatever their classes.
pub(super) fn worst_fields(rates: &Rates) -> Vec<FieldMistakes<'_>> {
    let mut places = HashMap::new();
    let mut fields = Vec::new();
    for (kind, counts) in kinds(rates) {
        let place = places.entry((&kind.tool, &kind.path)).or_insert_with(|| {
            fields.push(FieldMistakes { kinds: Vec::new() });
            fields.len() - 1
        });
        fields[*place].kinds.push((kind, counts));
    }
    fields.sort_by_key(|field| Reverse(field.total()));
    fields
}

/// The commonest wording, and its count.
fn detail(counts: &KindCounts) -> (&str, u64) {
    counts
        .details
        .iter()
        .rev()
        .max_by_key(|(_, count)| **count)
        .map_or(("", 0), |(detail, count)| (detail, *count))
}

pub(super) fn unit(kind: &FindingKind) -> &'static str {
    if kind.omitted { "episodes" } else { "calls" }
}

fn examples(counts: &KindCounts) -> Vec<&str> {
    counts.episodes.iter().map(|key| short(key)).collect()
}

/// One kind of mistake, without its row.
pub(super) fn fields(row: &Row, kind: &FindingKind, counts: &KindCounts) -> Value {
    let rates = &row.tally.rates;
    let share = row.tally.rates.share(kind, counts);
    json!({
        "tool": kind.tool,
        "path": kind.path,
        "class": kind.class,
        "count": counts.count,
        "calls": rates.calls_of(&kind.tool),
        "out_of": share.out_of,
        "unit": unit(kind),
        "rate": share.rate(),
        "family": kind.class.family(),
        "depth": kind.depth,
        "detail": detail(counts).0,
        "blame": kind.blame,
        "first_attempts": counts.first_attempts,
        "recovered": counts.recovered,
        "misfiled": counts.misfiled,
        "episodes": examples(counts),
    })
}

fn line(row: &Row, kind: &FindingKind, counts: &KindCounts) -> Vec<String> {
    let unless_zero = |count: u64| {
        if count == 0 {
            String::new()
        } else {
            count.to_string()
        }
    };
    vec![
        row.name.clone(),
        kind.tool.clone(),
        kind.path.clone(),
        kind.class.to_string(),
        format!("{} {}", row.tally.rates.share(kind, counts), unit(kind)),
        match kind.blame {
            Blame::Model => "",
            Blame::Template => "template",
            Blame::Limit => "token limit",
        }
        .into(),
        unless_zero(counts.count - counts.first_attempts),
        unless_zero(counts.recovered),
        examples(counts).join(" "),
    ]
}

/// A row's commonest mistake, how the flat tools compare, and what misfiling cost.
fn headline(row: &Row) -> Vec<String> {
    let rates = &row.tally.rates;
    let Some(&(kind, counts)) = kinds(rates).first() else {
        let said = if rates.episodes == 0 {
            "no episode was scored".into()
        } else {
            format!(
                "no errors in {} calls, and {} of {} episodes passed",
                rates.calls.out_of, row.tally.passes.count, rates.episodes
            )
        };
        return vec![format!("{}: {said}", row.name)];
    };
    let tool = if kind.tool.is_empty() {
        "a tool".into()
    } else {
        format!("`{}`", kind.tool)
    };
    let path = if kind.path == "$" {
        String::new()
    } else {
        format!(" `{}`", kind.path)
    };
    let (detail, count) = detail(counts);
    let out_of = rates.share(kind, counts).out_of;
    let blame = if kind.blame == Blame::Template {
        ", which is the template's fault"
    } else {
        ""
    };
    let flat = match rates.flat {
        _ if rates.flat.out_of == 0 || rates.nested.out_of == 0 || kind.blame == Blame::Limit => {
            String::new()
        }
        Ratio { count: 0, .. } => "; the flat tools have no errors".into(),
        Ratio { count, out_of } => format!(
            "; the flat tools have errors in {count} of {out_of} calls, and the nested in {} of {}",
            rates.nested.count, rates.nested.out_of
        ),
    };
    let mut lines = vec![
        format!("{}:", row.name),
        format!(
            "  {tool}{path} {detail} in {count} of {out_of} {}{blame}{flat}",
            unit(kind)
        ),
        format!("  to see one: edgeval show {}", examples(counts)[0]),
    ];
    // Also report the commonest class over all tools, since each may have only a few calls.
    let habits = rates
        .calls_by_class
        .iter()
        .rev()
        .max_by_key(|(_, split)| split.all)
        .filter(|(_, split)| split.all > counts.count);
    if let Some((class, NestingCounts { flat, nested, .. })) =
        habits.filter(|(_, split)| split.flat + split.nested > 0)
    {
        let sides = [
            (nested, rates.nested.out_of, "nested"),
            (flat, rates.flat.out_of, "flat"),
        ]
        .into_iter()
        .filter(|side| side.1 > 0);
        let sides: Vec<String> = sides
            .map(|(count, out_of, side)| format!("{count} of {out_of} {side} calls"))
            .collect();
        lines.insert(
            1,
            format!("  over all tools, {class} in {}", sides.join(" and ")),
        );
    }
    if rates.misfiled > 0 {
        let misfiled = rates.misfiled;
        let failed = rates.episodes - row.tally.passes.count;
        lines.push(format!(
            "  knew it, filed it wrong: {misfiled} of {failed} failed episodes \
            would have passed but for one misfiled field"
        ));
    }
    lines
}

/// The parts into which `by` divides a row's calls.
fn parts(rates: &Rates, by: By) -> Vec<(Value, Ratio)> {
    match by {
        By::Path => Vec::new(),
        By::Class => rates
            .calls_by_class
            .iter()
            .map(|(class, split)| {
                (
                    json!(class),
                    Ratio {
                        count: split.all,
                        ..rates.calls
                    },
                )
            })
            .collect(),
        By::Tool => rates
            .by_tool
            .iter()
            .map(|(tool, share)| (json!(tool), *share))
            .collect(),
        By::Depth => rates
            .by_depth
            .iter()
            .map(|(depth, share)| (json!(depth), *share))
            .collect(),
        By::Nesting => vec![(json!("flat"), rates.flat), (json!("nested"), rates.nested)],
        By::Attempt => vec![
            (json!("first"), rates.first_attempts),
            (json!("retry"), rates.retries),
        ],
        By::Blame => vec![
            (json!("model"), rates.calls),
            (json!("template"), rates.template),
        ],
    }
}

fn summary(rows: &[Row]) -> Section {
    let deepest = rows
        .iter()
        .filter_map(|row| row.tally.rates.by_depth.keys().max())
        .max()
        .map_or(0, |depth| *depth);
    let line = |Row { name, tally, .. }: &Row| {
        let Rates {
            flat,
            nested,
            first_attempts,
            retries,
            template,
            by_depth,
            ..
        } = &tally.rates;
        let depths = (0..=deepest).map(|depth| by_depth.get(&depth).copied().unwrap_or_default());
        let template = if template.count > 0 {
            *template
        } else {
            Ratio::default()
        };
        let shares =
            [*flat, *nested]
                .into_iter()
                .chain(depths)
                .chain([*first_attempts, *retries, template]);
        [name.clone()]
            .into_iter()
            .chain(shares.map(|share| share.to_string()))
            .collect()
    };
    let depths: Vec<String> = (1..=deepest)
        .map(|depth| format!("depth {depth}"))
        .collect();
    let headings = ["row", "flat tools", "nested tools", "whole call"]
        .into_iter()
        .chain(depths.iter().map(String::as_str));
    let cells = cells(
        headings.chain(["first attempts", "retries", "template's"]),
        rows.iter().map(line),
    );
    Section {
        title: "Calls with an argument error".into(),
        cells,
    }
}

fn classes(rows: &[Row]) -> Option<Section> {
    let lines = rows.iter().flat_map(|Row { name, tally, .. }| {
        tally
            .rates
            .calls_by_class
            .iter()
            .map(move |(class, split)| {
                let sides = [
                    (split.flat, tally.rates.flat),
                    (split.nested, tally.rates.nested),
                    (split.all, tally.rates.calls),
                ];
                [name.clone(), class.to_string()]
                    .into_iter()
                    .chain(sides.map(|(count, all)| Ratio { count, ..all }.to_string()))
                    .collect()
            })
    });
    let cells = cells(["row", "class", "flat tools", "nested tools", "all"], lines);
    (cells.len() > 1).then(|| Section {
        title: "Calls with each class of mistake".into(),
        cells,
    })
}

pub(super) fn by_path(rows: &[Row], top: usize) -> Grid {
    let all = |most: usize| {
        rows.iter().flat_map(move |row| {
            kinds(&row.tally.rates)
                .into_iter()
                .take(most)
                .map(move |it| (row, it))
        })
    };
    let headings = [
        "row",
        "tool",
        "path",
        "class",
        "in",
        "fault of",
        "in retries",
        "recovered",
        "episodes",
    ];
    let hidden: usize = rows
        .iter()
        .map(|row| row.tally.rates.kinds.len().saturating_sub(top))
        .sum();
    let lines: Vec<_> = all(top)
        .map(|(row, (kind, counts))| line(row, kind, counts))
        .collect();
    Grid {
        lead: rows.iter().flat_map(headline).collect(),
        records: all(usize::MAX)
            .map(|(row, (kind, counts))| joined(row.identity.brief(), fields(row, kind, counts)))
            .collect(),
        fields: brief_fields_and(PATH_FIELDS),
        cells: if lines.is_empty() {
            Vec::new()
        } else {
            cells(headings, lines)
        },
        sections: classes(rows).into_iter().chain([summary(rows)]).collect(),
        notes: (hidden > 0)
            .then(|| {
                format!(
                    "{hidden} rarer kinds are left out; --top N shows more, and CSV and \
                JSON have all."
                )
            })
            .into_iter()
            .collect(),
    }
}

/// People are shown the `top` commonest kinds of each row.
pub fn errors(tallies: Vec<Tally>, by: By, top: usize) -> Grid {
    let rows = rows(tallies);
    if by == By::Path {
        return by_path(&rows, top);
    }
    let key = format!("{by:?}").to_lowercase();
    let all = || {
        rows.iter().flat_map(|row| {
            parts(&row.tally.rates, by)
                .into_iter()
                .map(move |part| (row, part))
        })
    };
    let record = |(row, (part, share)): (&Row, (Value, Ratio))| {
        joined(
            row.identity.brief(),
            json!({&key: part, "count": share.count, "calls": share.out_of, "rate": share.rate()}),
        )
    };
    let line = |(row, (part, ratio)): (&Row, (Value, Ratio))| {
        let part = part.as_str().map_or(part.to_string(), str::to_owned);
        vec![
            row.name.clone(),
            part,
            format!("{}/{}", ratio.count, ratio.out_of),
            percent(ratio),
        ]
    };
    Grid {
        records: all().map(record).collect(),
        fields: brief_fields_and(&format!("{key} count calls rate")),
        cells: cells(
            [
                "row",
                &key,
                if by == By::Class {
                    "calls"
                } else {
                    "calls with an argument error"
                },
                "rate",
            ],
            all().map(line),
        ),
        ..Grid::default()
    }
}
