//! What `edgeval tune` prints.

use std::collections::BTreeMap;

use edgeval_models::json::joined;
use serde_json::{Value, json};

use crate::report::grid::{Grid, Section, cells};
use crate::report::numbers::{chance, percent, points};
use crate::run::tune::{ErrorKind, HeldOut, Standing, Tuned};
use crate::text::counted;

const FIELDS: &str = "suite model recommended decoding confirmed finished tasks difference low \
    high p_value tasks_needed";
/// Errors shown to people, of those that went and of those that came.
const MAX_ERRORS: usize = 8;

/// An error, with how many held-out episodes had it as-is and under the choice.
type Change<'a> = (&'a ErrorKind, [u64; 2]);

/// The errors that became rarer and those that became commoner, each from the largest change.
fn changes(held_out: &HeldOut) -> [Vec<Change<'_>>; 2] {
    let mut counts: BTreeMap<&ErrorKind, [u64; 2]> = BTreeMap::new();
    for (side, measured) in [&held_out.baseline, &held_out.choice].iter().enumerate() {
        for (kind, count) in measured.errors() {
            counts.entry(kind).or_default()[side] = count;
        }
    }
    let mut all = Vec::from_iter(counts);
    all.retain(|(_, [before, after])| before != after);
    all.sort_by_key(|(_, [before, after])| std::cmp::Reverse(before.abs_diff(*after)));
    let (went, came) = all.iter().partition(|(_, [before, after])| after < before);
    [went, came]
}

/// The size of a whole suite that would settle it, unless a gain or a loss is clear already.
fn tasks_needed(tuned: &Tuned) -> Option<usize> {
    let confirmation = &tuned.held_out.as_ref()?.confirmation;
    let needed = confirmation.tasks_needed() as f64 / tuned.held_out_share;
    let is_settled = confirmation.is_confirmed() || confirmation.difference.high < 0.0;
    (!is_settled).then_some(needed.ceil() as usize)
}

fn held_out_record(held_out: Option<&HeldOut>) -> Value {
    let confirmation = held_out.map(|it| &it.confirmation);
    json!({
        "tasks": confirmation.map_or(0, |it| it.tasks),
        "difference": confirmation.map(|it| it.difference.mean),
        "low": confirmation.map(|it| it.difference.low),
        "high": confirmation.map(|it| it.difference.high),
        "p_value": confirmation.map(|it| it.test.p),
        "as_is_score": held_out.map(|it| it.baseline.passes().rate()),
        "choice_score": held_out.map(|it| it.choice.passes().rate()),
        "unpaired": held_out.map_or(0, |it| it.unpaired),
    })
}

fn candidate_record(standing: &Standing) -> Value {
    json!({
        "schema": standing.candidate.rewrite,
        "decoding": standing.candidate.decoding(),
        "tasks": standing.tasks,
        "score": standing.passes.rate(),
        "dropped": standing.is_dropped,
    })
}

/// The result for programs.
pub fn record(tuned: &Tuned, suite: &str, model: &str) -> Value {
    let held_out = tuned.held_out.as_ref();
    let change = |((tool, path, class), [before, after]): Change| json!({"tool": tool, "path": path, "class": class, "as_is": before, "choice": after});
    let changes = held_out.map(changes).unwrap_or_default();
    let [went, came] = changes.map(|all| Value::from_iter(all.into_iter().map(change)));
    let tokens = held_out.map(|it| {
        let [as_is, choice] = [&it.baseline, &it.choice].map(|side| {
            let [input, output] = side.mean_tokens();
            json!({"input": input, "output": output})
        });
        json!({"as_is": as_is, "choice": choice})
    });
    json!({
        "suite": suite,
        "model": model,
        "recommended": tuned.recommended().rewrite,
        "decoding": tuned.recommended().decoding(),
        "confirmed": tuned.is_confirmed(),
        "finished": tuned.is_finished(),
        "choice": tuned.choice.map(|it| json!({"schema": it.rewrite, "decoding": it.decoding()})),
        "held_out": held_out_record(held_out),
        "tasks_needed": tasks_needed(tuned),
        "errors_gone": went,
        "errors_come": came,
        "tokens": tokens,
        "candidates": tuned.standings.iter().map(candidate_record).collect::<Value>(),
        "dollars": tuned.outcome.dollars,
    })
}

pub fn verdict(tuned: &Tuned) -> Vec<String> {
    let (Some(choice), Some(held_out)) = (tuned.choice, &tuned.held_out) else {
        return vec![
            match tuned.choice {
                _ if !tuned.is_finished() => {
                    "It stopped before a verdict; the same command goes on."
                }
                None => "Keep the tools as-is: there was nothing else to try.",
                Some(_) => "Keep the tools as-is: no held-out task has a score on both sides.",
            }
            .into(),
        ];
    };
    let confirmation = &held_out.confirmation;
    let mut lines = vec![match confirmation.is_confirmed() {
        true => format!("Use {choice}: its gain is confirmed."),
        false => format!(
            "Keep the tools as-is: no gain is confirmed for {choice}, the best of the others."
        ),
    }];
    lines.push(format!(
        "On {}, its score less that of as-is, in points, is {}; the p-value is {}.",
        counted(confirmation.tasks, "held-out task"),
        points(confirmation.difference),
        chance(confirmation.test.p)
    ));
    lines.extend(tasks_needed(tuned).map(|needed| {
        let gain = 100.0 * confirmation.gain_to_settle();
        format!("A suite of about {needed} tasks would settle whether it gains {gain:.0} points.")
    }));
    if tuned.recommended().is_constrained {
        let how = "Constrained decoding is no part of the tools: give `serve` or `run` --decoding \
            constrained, or turn on your provider's strict mode.";
        lines.push(how.into());
    }
    if held_out.unpaired > 0 {
        lines.push(format!(
            "Left out, for an outage or a prompt too long for --context on either side: {}.",
            counted(held_out.unpaired, "held-out task")
        ));
    }
    lines
}

fn sides(tuned: &Tuned, held_out: &HeldOut) -> Vec<Vec<String>> {
    let choice = tuned.choice.unwrap_or_default().to_string();
    let sides = [("as-is", &held_out.baseline), (&choice, &held_out.choice)];
    let rows = sides.map(|(name, side)| {
        let [input, output] = side.mean_tokens().map(|it| format!("{it:.0}"));
        vec![name.into(), percent(side.passes()), input, output]
    });
    cells(
        ["held out", "score", "mean tokens in", "mean tokens out"],
        rows,
    )
}

fn error_sections(held_out: &HeldOut) -> impl Iterator<Item = Section> {
    let row = |((tool, path, class), [before, after]): &Change| {
        let cells: [&dyn ToString; 5] = [tool, path, class, before, after];
        cells.map(ToString::to_string).to_vec()
    };
    let both = ["went", "came"].into_iter().zip(changes(held_out));
    both.filter(|(_, all)| !all.is_empty())
        .map(move |(verb, all)| {
            let part = match all.len() {
                ..=MAX_ERRORS => String::new(),
                count => format!(" ({MAX_ERRORS} of {count} kinds)"),
            };
            let headings = ["tool", "path", "error", "as-is", "choice"];
            Section {
                title: format!("Errors that {verb}, in held-out episodes{part}"),
                cells: cells(headings, all.iter().take(MAX_ERRORS).map(row)),
            }
        })
}

fn standings(tuned: &Tuned) -> Section {
    let row = |standing: &Standing| {
        let fate = match standing.is_dropped {
            true => "dropped",
            false if Some(standing.candidate) == tuned.choice => "chosen",
            false => "",
        };
        vec![
            standing.candidate.rewrite.to_string(),
            standing.candidate.decoding().into(),
            standing.tasks.to_string(),
            percent(standing.passes),
            fate.into(),
        ]
    };
    let headings = ["schema", "decoding", "tasks", "score", "outcome"];
    Section {
        title: "The choice was made on other tasks, where the best score flatters itself".into(),
        cells: cells(headings, tuned.standings.iter().map(row)),
    }
}

/// `record` is that of the same result. The CSV has its main fields as one row.
pub fn tune(tuned: &Tuned, record: &Value) -> Grid {
    let held_out = tuned.held_out.as_ref();
    let errors = held_out.into_iter().flat_map(error_sections);
    Grid {
        records: vec![joined(record.clone(), record["held_out"].clone())],
        fields: FIELDS.split(' ').map(String::from).collect(),
        lead: verdict(tuned),
        cells: held_out.map(|it| sides(tuned, it)).unwrap_or_default(),
        sections: errors.chain([standings(tuned)]).collect(),
        notes: Vec::new(),
    }
}
