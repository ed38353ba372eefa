//! The shapes in which question banks come, as JSON and as CSV.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tracing::warn;

use super::bank::{LETTERS, RawQuestion};
use crate::error::refuse;
use crate::input::{SEPARATORS, Table};
use crate::suite::options::MAX_TASKS;
use crate::text::{counted, terminal_safe};

// The names of each field, in order of preference.
const QUESTION: [&str; 3] = ["question", "domanda", "prompt"];
const PASSAGE: [&str; 2] = ["passage", "context"];
const ANSWER: [&str; 7] = [
    "answer",
    "risposta",
    "correct",
    "correct_answer",
    "correct_option",
    "answerKey",
    "target",
];
const CATEGORY: [&str; 2] = ["category", "subject"];
/// What may come before a letter or a number, in the heading of an option's column.
const OPTION: [&str; 4] = ["option", "choice", "opzione", "answer"];

fn scalar(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::to_owned)
        .or_else(|| (value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

/// Each option's letter and text, from a list of texts, a list of `{"A": text}` as in ITALIC, or
/// one such object.
fn options(value: &Value) -> Option<BTreeMap<String, String>> {
    let lettered: Vec<(String, &Value)> = match value {
        Value::Array(items) if !items.iter().any(Value::is_object) => {
            ('A'..='Z').map(String::from).zip(items).collect()
        }
        Value::Array(items) => items
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .map(|(key, it)| (key.to_uppercase(), it))
            .collect(),
        other => other
            .as_object()?
            .iter()
            .map(|(key, it)| (key.to_uppercase(), it))
            .collect(),
    };
    let all: BTreeMap<_, _> = lettered
        .iter()
        .map(|(key, text)| Some((key.clone(), scalar(text)?)))
        .collect::<Option<_>>()?;
    (all.len() == lettered.len()
        && all
            .keys()
            .all(|key| key.starts_with(char::is_alphabetic) && key.chars().count() == 1))
    .then_some(all)
}

/// ARC and CommonsenseQA give each option a label, which may be a number. Their own files have a
/// list of `{label, text}`, and huggingface.co's copies a list of each.
fn labelled(choices: &Value) -> Option<(Vec<String>, Value)> {
    let column = |key: &str| match choices {
        Value::Array(rows) => rows.iter().map(|row| row.get(key).cloned()).collect(),
        columns => columns[key].as_array().cloned(),
    };
    let labels: Vec<Value> = column("label")?;
    let labels = labels.iter().map(scalar).collect::<Option<_>>()?;
    Some((labels, column("text")?.into()))
}

pub fn from_json(line: &Value, place: &str) -> Result<RawQuestion> {
    let field = |name: &str| {
        let mut fields = line.as_object()?.iter();
        let (_, value) = fields.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value)
    };
    let find = |names: &[&str]| names.iter().find_map(|name| field(name));
    let text = |names: &[&str]| find(names).and_then(scalar).unwrap_or_default();
    let nested = find(&QUESTION).unwrap_or(&Value::Null);
    let listed = find(&["options", "choices", "opzioni"]).or(nested.get("choices"));
    let (labels, listed) = match listed.and_then(labelled) {
        Some((labels, texts)) => (labels, Some(texts)),
        None => (Vec::new(), listed.cloned()),
    };
    let lettered = match listed {
        Some(listed) => {
            options(&listed).context("`options` must list texts, or have the keys A, B, ...")?
        }
        None => ('A'..='K')
            .map(String::from)
            .map(|it| (it.clone(), text(&[&it])))
            .collect(),
    };
    let answer = find(&ANSWER).context("`answer` is missing")?;
    let by_label = labels
        .iter()
        .position(|label| Some(label) == scalar(answer).as_ref());
    if answer.is_number() && by_label.is_none() {
        bail!("the answer {answer} could count from 0 or from 1; give its letter");
    }
    let rival = |name: &'static str| Some((name, scalar(field(name)?)?));
    Ok(RawQuestion {
        place: place.into(),
        passage: text(&PASSAGE),
        question: scalar(&nested["stem"]).unwrap_or_else(|| text(&QUESTION)),
        lettered,
        answer: by_label
            .and_then(|at| LETTERS.get(at))
            .map_or_else(|| text(&ANSWER), |it| it.to_string()),
        rivals: ANSWER
            .into_iter()
            .filter_map(rival)
            .filter(|_| by_label.is_none())
            .collect(),
        category: text(&CATEGORY),
    })
}

/// MMLU's files have no header, and in each row a question, four options and a letter.
fn from_headless_csv(name: &str, text: &str, separator: u8) -> Option<Vec<RawQuestion>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .flexible(true)
        .has_headers(false)
        .from_reader(text.as_bytes());
    let question = |row: csv::StringRecord| {
        let mut fields: Vec<&str> = row.iter().map(str::trim).collect();
        while fields.pop_if(|last| last.is_empty()).is_some() {}
        let [question, ref options @ .., answer] = fields[..] else {
            return None;
        };
        let lettered = LETTERS.iter().zip(options);
        (options.len() == 4 && LETTERS[..4].contains(&answer)).then(|| RawQuestion {
            place: format!(
                "{name}, line {}",
                row.position().map_or(0, csv::Position::line)
            ),
            passage: String::new(),
            question: question.into(),
            lettered: lettered
                .map(|(letter, text)| (letter.to_string(), text.to_string()))
                .collect(),
            answer: answer.into(),
            rivals: Vec::new(),
            category: String::new(),
        })
    };
    let is_blank = |row: &csv::StringRecord| row.as_slice().trim().is_empty();
    let rows = reader
        .records()
        .filter(|row| !row.as_ref().is_ok_and(is_blank));
    let all: Option<Vec<_>> = rows
        .take(MAX_TASKS + 1)
        .map(|row| question(row.ok()?))
        .collect();
    all.filter(|all| !all.is_empty())
}

/// A comma in an option that has no quotes makes two options of it.
fn warn_of_extra_options(all: &[RawQuestion]) {
    let count = |question: &RawQuestion| question.options().count();
    let mut rows_with = BTreeMap::<usize, usize>::new();
    for question in all {
        *rows_with.entry(count(question)).or_default() += 1;
    }
    let Some((&usual, _)) = rows_with.iter().rev().max_by_key(|(_, rows)| **rows) else {
        return;
    };
    let mut longer = all.iter().filter(|question| count(question) > usual);
    if let Some(first) = longer.next() {
        warn!(
            "{}: it has more options than the others, which have {usual}; is a comma unquoted? ({} \
             in all)",
            terminal_safe(&first.place),
            counted(1 + longer.count(), "row")
        );
    }
}

pub fn from_csv(name: &str, text: &str) -> Result<Vec<RawQuestion>> {
    let mut table = match Table::open_with_any(name, text.as_bytes(), &[&QUESTION, &ANSWER]) {
        Ok(table) => table,
        Err(error) => {
            let headless = |separator| from_headless_csv(name, text, separator);
            return SEPARATORS.into_iter().find_map(headless).ok_or(error);
        }
    };
    let rivals = ANSWER.map(|name| (name, table.named(name)));
    let fields = [&PASSAGE[..], &QUESTION, &ANSWER, &CATEGORY].map(|names| table.first_of(names));
    let column = |(letter, number): (char, usize)| {
        let headings = OPTION
            .iter()
            .flat_map(|prefix| [format!("{prefix}{letter}"), format!("{prefix}{number}")]);
        Some((
            letter,
            [letter.into()]
                .into_iter()
                .chain(headings)
                .find_map(|heading| table.named(&heading))?,
        ))
    };
    // One letter too many, so that an eleventh option is refused and not dropped.
    let columns: Vec<_> = ('A'..='K').zip(1..).filter_map(column).collect();
    if columns.len() < 2 || table.named("option0").or(table.named("choice0")).is_some() {
        refuse!("{name} needs the columns question, A, B, ... and answer");
    }
    let mut all = Vec::new();
    while let Some(row) = table.next_row()? {
        let lettered = columns
            .iter()
            .map(|(letter, column)| (letter.to_string(), row.text(*column).into()))
            .collect();
        let [passage, question, answer, category] = fields.map(|column| row.text(column).into());
        all.push(RawQuestion {
            place: row.place(),
            passage,
            question,
            lettered,
            answer,
            rivals: (rivals.iter())
                .filter_map(|(name, column)| Some((*name, row.text((*column)?).into())))
                .collect(),
            category,
        });
        if all.len() > MAX_TASKS {
            break;
        }
    }
    warn_of_extra_options(&all);
    Ok(all)
}
