//! Question banks: the built-in ones, and CSV or JSON files, ITALIC's among them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, bail};
use edgeval_models::digest::sha256;
use edgeval_prompts::mcq;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing::warn;

use crate::error::refuse;
use crate::input::{Record, Table, is_json, parse_records, read_text};
use crate::suite::options::MAX_TASKS;
use crate::text::terminal_safe;

pub const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];
const QUESTION: [&str; 3] = ["question", "domanda", "prompt"];
const PASSAGE: [&str; 2] = ["passage", "context"];
const ANSWER: [&str; 6] = [
    "answer",
    "risposta",
    "correct",
    "correct_answer",
    "correct_option",
    "target",
];
const CATEGORY: [&str; 2] = ["category", "subject"];
/// What may come before a letter or a number, in the heading of an option's column.
const OPTION: [&str; 4] = ["option", "choice", "opzione", "answer"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    /// From its content, so that it is the same in any file and at any place.
    #[serde(skip)]
    pub id: String,
    pub question: String,
    pub options: Vec<String>,
    /// A letter.
    pub answer: String,
    pub category: Option<String>,
}

/// A question as its file has it.
struct RawQuestion {
    place: String,
    passage: String,
    question: String,
    lettered: BTreeMap<String, String>,
    answer: String,
    category: String,
}

fn clean(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}

impl RawQuestion {
    fn options(&self) -> impl Iterator<Item = (&String, String)> {
        self.lettered
            .iter()
            .map(|(letter, text)| (letter, clean(text)))
            .filter(|(_, text)| !text.is_empty())
    }

    fn by_letter(&self) -> Option<usize> {
        self.options().position(|(letter, _)| {
            self.answer
                .trim()
                .trim_matches(['(', ')', '.'])
                .eq_ignore_ascii_case(letter)
        })
    }

    fn by_text(&self) -> Option<usize> {
        let answer = clean(&self.answer);
        let find = |spell: fn(&str) -> String| {
            self.options()
                .position(|(_, text)| spell(&text) == spell(&answer))
        };
        find(str::to_owned).or_else(|| find(str::to_lowercase))
    }

    fn could_be_a_position(&self) -> bool {
        self.answer
            .trim()
            .parse()
            .is_ok_and(|number: usize| number <= self.options().count())
    }

    /// Validates the question. Options are relettered from A, closing any gap in the letters.
    fn question(&self, by_letter: bool) -> Result<Question> {
        let place = &self.place;
        let options = self.options().map(|(_, text)| text).collect::<Vec<_>>();
        if self.question.trim().is_empty() || !(2..=LETTERS.len()).contains(&options.len()) {
            refuse!(
                "{place}: a question needs its text, and 2 to {} options",
                LETTERS.len()
            );
        }
        let Some(right) = (if by_letter {
            self.by_letter()
        } else {
            self.by_text()
        }) else {
            let way = if by_letter { "letter" } else { "text" };
            refuse!(
                "{place}: the answer `{}` is not the {way} of an option",
                self.answer
            );
        };
        if self
            .options()
            .zip(LETTERS)
            .any(|((letter, _), default)| letter != default)
        {
            warn!(
                "{}: the options skip a letter, so the later ones move up",
                terminal_safe(place)
            );
        }
        let question = clean(&format!(
            "{}\n\n{}",
            clean(&self.passage),
            clean(&self.question)
        ));
        let id = format!(
            "q{}",
            &sha256(json!([question, options, right]).to_string())[..10]
        );
        let category = Some(clean(&self.category)).filter(|it| !it.is_empty());
        Ok(Question {
            id,
            question,
            options,
            answer: LETTERS[right].into(),
            category,
        })
    }
}

impl Question {
    pub fn right(&self) -> usize {
        LETTERS
            .iter()
            .position(|letter| *letter == self.answer)
            .unwrap_or(0)
    }

    pub fn text(&self) -> String {
        let options = LETTERS
            .iter()
            .zip(&self.options)
            .map(|(letter, option)| format!("\n{letter}) {option}"));
        format!("{}\n{}", self.question, options.collect::<String>())
    }
}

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

fn from_json(line: &Value, place: &str) -> Result<RawQuestion> {
    let find = |names: &[&str]| {
        line.as_object()?
            .iter()
            .find(|(key, _)| names.contains(&key.to_lowercase().as_str()))
            .map(|it| it.1)
    };
    let text = |names: &[&str]| find(names).and_then(scalar).unwrap_or_default();
    let columns = || {
        ('A'..='K')
            .map(|letter| {
                (
                    letter.into(),
                    text(&[&letter.to_ascii_lowercase().to_string()]),
                )
            })
            .collect()
    };
    let listed = find(&["options", "choices", "opzioni"])
        .map(|it| options(it).context("`options` must list texts, or have the keys A, B, ..."));
    let lettered = listed.transpose()?.unwrap_or_else(columns);
    let answer = find(&ANSWER).context("`answer` is missing")?;
    if answer.is_number() {
        bail!("the answer {answer} could count from 0 or from 1; give its letter");
    }
    let [passage, question, answer, category] =
        [&PASSAGE[..], &QUESTION, &ANSWER, &CATEGORY].map(text);
    Ok(RawQuestion {
        place: place.into(),
        passage,
        question,
        lettered,
        answer,
        category,
    })
}

fn from_csv(name: &str, text: &str) -> Result<Vec<RawQuestion>> {
    let mut table = Table::open_with_any(name, text.as_bytes(), &[&QUESTION, &ANSWER])?;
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
            category,
        });
        if all.len() > MAX_TASKS {
            break;
        }
    }
    Ok(all)
}

/// Whether the answers are letters, or else texts. One way holds for the whole file, since an
/// option's text may be `C`.
fn is_keyed_by_letter(all: &[RawQuestion]) -> Result<bool> {
    let fitting = |read: fn(&RawQuestion) -> Option<usize>| all.iter().filter_map(read).count();
    let letters = fitting(RawQuestion::by_letter);
    let texts = fitting(RawQuestion::by_text);
    if let Some(RawQuestion { place, answer, .. }) =
        all.iter().find(|it| it.by_letter() != it.by_text())
    {
        if letters == all.len() && texts == all.len() {
            refuse!(
                "{place}: the answer `{answer}` is one option's letter and another's text; \
                 reword the options"
            );
        }
        if all.iter().all(RawQuestion::could_be_a_position) {
            refuse!(
                "{place}: the answer `{answer}` could be a position, counted from 0 or from 1; \
                 give its letter"
            );
        }
    }
    Ok(letters >= texts)
}

/// A question that comes twice is asked once.
fn parse(name: &str, text: &str) -> Result<Vec<Question>> {
    let from_record = |record: &Record| record.read(|line| from_json(line, &record.place));
    let all: Vec<RawQuestion> = match is_json(text) {
        true => parse_records(name, text)?
            .iter()
            .map(from_record)
            .collect::<Result<_>>()?,
        false => from_csv(name, text)?,
    };
    if !(1..=MAX_TASKS).contains(&all.len()) {
        refuse!("{name} must have 1 to {MAX_TASKS} questions");
    }
    let by_letter = is_keyed_by_letter(&all)?;
    let mut questions = Vec::new();
    let mut answers = HashMap::<_, Vec<_>>::new();
    for written in &all {
        let question = written.question(by_letter)?;
        let earlier = answers.entry(question.text()).or_default();
        if !earlier.contains(&question.answer) {
            if !earlier.is_empty() {
                warn!(
                    "{}: this question came earlier with another answer",
                    terminal_safe(&written.place)
                );
            }
            earlier.push(question.answer.clone());
            questions.push(question);
        }
    }
    Ok(questions)
}

pub fn built_in(language: &str) -> Result<Vec<Question>> {
    parse(
        "the built-in bank",
        if language == "it" {
            mcq::ITALIAN
        } else {
            mcq::ENGLISH
        },
    )
}

/// `path` may be ITALIC's folder.
pub fn read(path: &Path) -> Result<Vec<Question>> {
    let path = if path.is_dir() {
        path.join("italic.jsonl")
    } else {
        path.to_owned()
    };
    parse(&path.display().to_string(), &read_text(&path)?)
}
