//! The rows that every report has: one for each suite variant, model and setting.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::identity::RowIdentity;
use super::tally::Tally;

/// Fields that are shown only to tell apart rows that would otherwise look the same.
const DISAMBIGUATING_FIELDS: [&str; 10] = [
    "served",
    "max_turns",
    "max_tokens",
    "context",
    "top_k",
    "top_p",
    "min_p",
    "call_format",
    "suite_version",
    "details",
];

/// When a label is part of a row's name.
#[derive(Clone, Copy)]
enum InName {
    Always,
    /// Where the rows are not all of one suite.
    IfAnyRowDiffers,
    /// Where the rows of its own model differ in it.
    IfModelDiffers,
}

/// A column that says what a row is.
pub struct Label {
    pub heading: &'static str,
    cell: fn(&RowIdentity) -> String,
    in_name: InName,
    /// Whether a name has the heading before the cell, as in `temp 0.6`.
    is_headed: bool,
}

const fn label(heading: &'static str, in_name: InName, cell: fn(&RowIdentity) -> String) -> Label {
    Label {
        heading,
        cell,
        in_name,
        is_headed: false,
    }
}

const fn headed(heading: &'static str, in_name: InName, cell: fn(&RowIdentity) -> String) -> Label {
    Label {
        heading,
        cell,
        in_name,
        is_headed: true,
    }
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

const DECODING: &str = "decoding";
const DEFAULT: &str = "default";

pub const LABELS: &[Label] = &[
    label("suite", InName::IfAnyRowDiffers, |row| {
        row.suite_label.clone()
    }),
    label("model", InName::Always, |row| row.setup.model.clone()),
    label("label", InName::Always, |row| {
        text(row.setup.label.as_ref())
    }),
    label("where", InName::IfModelDiffers, |row| {
        row.setup.place.clone()
    }),
    label("quant", InName::IfModelDiffers, |row| {
        text(row.setup.quant.as_ref())
    }),
    label("calls", InName::IfModelDiffers, |row| text(row.setup.calls)),
    headed("thinking", InName::IfModelDiffers, |row| {
        text(row.setup.thinking.map(|on| if on { "on" } else { "off" }))
    }),
    headed("effort", InName::Always, |row| text(row.setup.effort)),
    label(DECODING, InName::IfModelDiffers, |row| {
        text(row.setup.decoding)
    }),
    label("schema", InName::IfModelDiffers, |row| {
        text(row.shows_schema.then_some(row.setup.schema))
    }),
    headed("system", InName::Always, |row| {
        text(row.setup.system.as_ref())
    }),
    headed("temp", InName::Always, |row| {
        row.setup
            .temperature
            .map_or(DEFAULT.into(), |it| it.to_string())
    }),
];

#[derive(Clone)]
pub struct Row {
    pub tally: Tally,
    pub identity: RowIdentity,
    /// Whether any row is constrained. If none is, decoding goes without saying.
    pub shows_decoding: bool,
    /// What sets it apart from other rows with the same labels.
    pub differs_by: String,
    /// The model, the temperature, and whatever else differs among the rows.
    pub name: String,
    /// A letter for its tasks, where rows of its suite and variant are not all on the same ones.
    pub set: Option<String>,
}

/// The cells under [`LABELS`].
pub fn label_cells(identity: &RowIdentity, shows_decoding: bool) -> Vec<String> {
    let cell = |label: &Label| {
        if label.heading == DECODING && !shows_decoding {
            String::new()
        } else {
            (label.cell)(identity)
        }
    };
    LABELS.iter().map(cell).collect()
}

impl Row {
    pub fn suite_label(&self) -> &str {
        &self.identity.suite_label
    }

    /// Whether it is no script, such as `oracle`.
    pub fn is_model(&self) -> bool {
        !self.tally.setup.model.origin.is_scripted()
    }

    pub fn label_cells(&self) -> Vec<String> {
        label_cells(&self.identity, self.shows_decoding)
    }

    /// Its name among `all`, as if decoding were the same in all of them.
    pub fn name_without_decoding(&self, all: &[Self]) -> String {
        self.name_among(all, false)
    }

    fn name_among(&self, all: &[Self], shows_decoding: bool) -> String {
        self.name_without("", all, shows_decoding)
    }

    fn name_without(&self, heading: &str, all: &[Self], shows_decoding: bool) -> String {
        let mut parts = Vec::new();
        for (label, cell) in LABELS
            .iter()
            .zip(label_cells(&self.identity, shows_decoding))
        {
            if label.heading != heading && self.is_named_by(label, &cell, all) {
                parts.push(if label.is_headed {
                    format!("{} {cell}", label.heading)
                } else {
                    cell
                });
            }
        }
        if !self.differs_by.is_empty() {
            parts.push(self.differs_by.clone());
        }
        parts.join(", ")
    }

    fn is_named_by(&self, label: &Label, cell: &str, all: &[Self]) -> bool {
        let differs = |other: &Self| (label.cell)(&other.identity) != cell;
        let mut same_model = all
            .iter()
            .filter(|other| other.identity.setup.model == self.identity.setup.model);
        match (label.heading, cell) {
            (_, "") | ("temp", DEFAULT) => false,
            // Neither may pass for a model that was run here.
            ("where", "scripted" | "imported") => true,
            _ => match label.in_name {
                InName::Always => true,
                InName::IfAnyRowDiffers => all.iter().any(differs),
                InName::IfModelDiffers => same_model.any(differs),
            },
        }
    }
}

/// Rows with no score at all are on no tasks, and get no letter.
fn letter_sets(rows: &mut [Row]) {
    let letter = |index: usize| {
        ('A'..='Z')
            .nth(index)
            .map_or((index + 1).to_string(), String::from)
    };
    for rows in rows.chunk_by_mut(|a, b| a.suite_label() == b.suite_label()) {
        let scored = rows.iter().filter(|row| row.tally.scored() > 0);
        let sets: BTreeSet<_> = scored
            .map(|row| {
                (
                    Reverse(row.tally.tasks_scored()),
                    row.tally.task_set.clone(),
                )
            })
            .collect();
        if sets.len() < 2 {
            continue;
        }
        for row in rows {
            row.set = sets
                .iter()
                .position(|(_, set)| *set == row.tally.task_set)
                .map(letter);
        }
    }
}

/// The fields in which a row differs from its `twins`, which have the same labels.
fn differences(own: &RowIdentity, twins: &[&RowIdentity]) -> String {
    let own = json!(own);
    let twins: Vec<Value> = twins.iter().map(|twin| json!(twin)).collect();
    let mut fields = DISAMBIGUATING_FIELDS.to_vec();
    // An older row has no name from its server, and is not of another model for that.
    let differs = |field: &str, twin: &Value| {
        twin[field] != own[field] && (field != "served" || twin["served_as"] != own["served_as"])
    };
    fields.retain(|field| twins.iter().any(|twin| differs(field, twin)));
    if twins
        .iter()
        .any(|twin| fields.iter().all(|field| twin[field] == own[field]))
    {
        fields.push("setup");
    }
    let shown = |field: &&str| format!("{field}={}", own[field].to_string().trim_matches('"'));
    fields.iter().map(shown).collect::<Vec<_>>().join(" ")
}

fn tell_twins_apart(rows: &mut [Row]) {
    let labels: Vec<Vec<String>> = rows.iter().map(Row::label_cells).collect();
    for index in 0..rows.len() {
        let own = &rows[index].identity;
        let alike = rows
            .iter()
            .zip(&labels)
            .filter(|(_, cells)| **cells == labels[index]);
        let twins: Vec<&RowIdentity> = alike
            .map(|(row, _)| &row.identity)
            .filter(|other| *other != own)
            .collect();
        rows[index].differs_by = differences(own, &twins);
    }
}

/// Names each row among these alone, for a view that shows only them.
pub fn names(rows: &[Row]) -> Vec<String> {
    rows.iter()
        .map(|row| row.name_among(rows, row.shows_decoding))
        .collect()
}

/// Names each row without its suite, so that one model and setting has one name in all of them.
pub fn names_across_suites(rows: &[Row]) -> Vec<String> {
    rows.iter()
        .map(|row| row.name_without("suite", rows, row.shows_decoding))
        .collect()
}

fn identity(tally: &Tally, shows_schema: bool) -> RowIdentity {
    let mut identity = RowIdentity::of(&tally.suite, &tally.setup);
    identity.shows_schema = shows_schema;
    if identity.served.is_none() && tally.served_models.len() == 1 {
        identity.served = tally.served_models.keys().next().cloned();
    }
    identity
}

/// The rows, in the order in which they are shown.
pub fn rows(mut tallies: Vec<Tally>) -> Vec<Row> {
    tallies.sort_by_cached_key(|tally| {
        let suite = &tally.suite;
        let settings = &tally.setup.settings;
        let harness = &tally.setup.harness;
        let model = (
            tally.setup.model.name.clone(),
            harness.label.clone(),
            json!(tally.setup.model.origin).to_string(),
        );
        // The bits of a number that is not negative sort as the number does.
        let settings = (
            settings.thinking,
            settings.effort,
            settings.constrained,
            harness.schema,
            harness.system.as_ref().map(|it| it.name.clone()),
            settings.temperature.map(f64::to_bits),
            tally.setup.hash(),
        );
        (
            suite.name.clone(),
            suite.variant.clone(),
            suite.version,
            model,
            settings,
        )
    });
    let shows_decoding = tallies.iter().any(|tally| tally.setup.settings.constrained);
    let shows_schema = (tallies.iter()).any(|tally| !tally.setup.harness.schema.is_as_is());
    let row = |tally: Tally| Row {
        identity: identity(&tally, shows_schema),
        tally,
        shows_decoding,
        differs_by: String::new(),
        name: String::new(),
        set: None,
    };
    let mut rows: Vec<Row> = tallies.into_iter().map(row).collect();
    letter_sets(&mut rows);
    tell_twins_apart(&mut rows);
    let names = names(&rows);
    rows.into_iter()
        .zip(names)
        .map(|(row, name)| Row { name, ..row })
        .collect()
}
