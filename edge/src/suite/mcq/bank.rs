//! Question banks: the built-in ones, and CSV or JSON files, ITALIC's among them.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use edgeval_models::weights::sha256;
use edgeval_prompts::mcq;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::input::{Table, is_json, parse_records, read_text};
use crate::refuse;
use crate::suite::options::MOST_TASKS;

pub const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];
const QUESTION: [&str; 3] = ["question", "domanda", "prompt"];
const ANSWER: [&str; 5] = ["answer", "risposta", "correct", "correct_answer", "target"];
/// What may come before a letter, in the heading of an option's column.
const OPTION: [&str; 4] = ["", "option", "choice", "opzione"];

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

/// How a bank gives its answers. One way holds for the whole file, since an option's text may be `C`.
#[derive(Clone, Copy, PartialEq)]
enum Keyed {
    ByLetter,
    ByText,
}

fn clean(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}

impl Question {
    /// `answer` is a key of `lettered`, or an option's text. Where the keys skip a letter, the options move up.
    fn new(
        question: &str,
        mut lettered: BTreeMap<String, String>,
        answer: &str,
        category: &str,
        keyed: Keyed,
    ) -> Result<Self> {
        lettered.retain(|_, option| !option.trim().is_empty());
        let (question, options): (_, Vec<String>) =
            (clean(question), lettered.values().map(|option| clean(option)).collect());
        if question.is_empty() || !(2..=LETTERS.len()).contains(&options.len()) {
            bail!("a question needs its text, and 2 to {} options", LETTERS.len());
        }
        let answer = clean(answer);
        let by_letter =
            lettered.keys().position(|letter| answer.trim_matches(['(', ')', '.']).eq_ignore_ascii_case(letter));
        let by_text = options.iter().position(|option| *option == answer);
        let Some(right) = (if keyed == Keyed::ByLetter { by_letter } else { by_text }) else {
            bail!(
                "the answer `{answer}` is not the {} of an option",
                if keyed == Keyed::ByLetter { "letter" } else { "text" }
            );
        };
        let id = format!("q{}", &sha256(json!([question, options, right]).to_string())[..10]);
        Ok(Self {
            id,
            question,
            options,
            answer: LETTERS[right].into(),
            category: Some(clean(category)).filter(|it| !it.is_empty()),
        })
    }

    pub fn right(&self) -> usize {
        LETTERS.iter().position(|letter| *letter == self.answer).unwrap_or(0)
    }

    pub fn text(&self) -> String {
        let options = LETTERS.iter().zip(&self.options).map(|(letter, option)| format!("\n{letter}) {option}"));
        format!("{}\n{}", self.question, options.collect::<String>())
    }
}

fn scalar(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| (value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

/// Each option's letter and text, from a list of texts, a list of `{"A": text}` as in ITALIC, or one such object.
fn options(value: &Value) -> Option<BTreeMap<String, String>> {
    let lettered: Vec<(String, &Value)> = match value {
        Value::Array(items) if !items.iter().any(Value::is_object) => ('A'..).map(String::from).zip(items).collect(),
        Value::Array(items) => {
            items.iter().filter_map(Value::as_object).flatten().map(|(key, it)| (key.to_uppercase(), it)).collect()
        }
        other => other.as_object()?.iter().map(|(key, it)| (key.to_uppercase(), it)).collect(),
    };
    let all: BTreeMap<_, _> =
        lettered.iter().map(|(key, text)| Some((key.clone(), scalar(text)?))).collect::<Option<_>>()?;
    (all.len() == lettered.len()
        && all.keys().all(|key| key.starts_with(char::is_alphabetic) && key.chars().count() == 1))
    .then_some(all)
}

fn from_json(line: &Value, keyed: Keyed) -> Result<Question> {
    let find = |names: &[&str]| {
        line.as_object()?.iter().find(|(key, _)| names.contains(&key.to_lowercase().as_str())).map(|it| it.1)
    };
    let columns = || {
        LETTERS
            .iter()
            .filter_map(|letter| Some((letter.to_string(), scalar(find(&[&letter.to_lowercase()])?)?)))
            .collect()
    };
    let listed = find(&["options", "choices", "opzioni"])
        .map(|it| options(it).context("`options` must list texts, or have the keys A, B, ..."));
    let (options, answer) =
        (listed.transpose()?.unwrap_or_else(columns), find(&ANSWER).context("`answer` is missing")?);
    if answer.is_number() {
        bail!("the answer {answer} could count from 0 or from 1; give its letter");
    }
    let text = |value: Option<&Value>| value.and_then(scalar).unwrap_or_default();
    Question::new(&text(find(&QUESTION)), options, &text(Some(answer)), &text(find(&["category", "subject"])), keyed)
}

fn from_csv(name: &str, text: &str, keyed: Keyed) -> Result<Vec<Question>> {
    let open = |heading: &&str| Table::open(name, text.as_bytes(), &[heading]);
    let mut table = QUESTION.iter().map(open).find(Result::is_ok).unwrap_or_else(|| open(&QUESTION[0]))?;
    let [question, answer, category] =
        [&QUESTION[..], &ANSWER, &["category", "subject"]].map(|names| table.first_of(names));
    let lettered = |prefix: &str| -> Vec<_> {
        LETTERS.iter().filter_map(|letter| Some((letter, table.named(&format!("{prefix}{letter}"))?))).collect()
    };
    let Some(columns) =
        OPTION.into_iter().map(lettered).find(|columns| columns.len() > 1).filter(|_| answer.is_present())
    else {
        refuse!("{name} needs the columns question, A, B, ... and answer");
    };
    let mut questions = Vec::new();
    while let Some(row) = table.next_row()? {
        let options = columns.iter().map(|(letter, column)| (letter.to_string(), row.text(*column).into())).collect();
        questions.push(
            Question::new(&row.text(question), options, &row.text(answer), &row.text(category), keyed)
                .map_err(|it| row.error(it))?,
        );
    }
    Ok(questions)
}

/// A question that comes twice is asked once.
fn parse(name: &str, text: &str) -> Result<Vec<Question>> {
    let read = |keyed| match is_json(text) {
        true => parse_records(name, text)?.iter().map(|record| record.read(|line| from_json(line, keyed))).collect(),
        false => from_csv(name, text, keyed),
    };
    let mut questions: Vec<Question> = read(Keyed::ByLetter).or_else(|error| read(Keyed::ByText).or(Err(error)))?;
    let mut seen = HashSet::new();
    questions.retain(|question| seen.insert(question.id.clone()));
    if !(1..=MOST_TASKS).contains(&questions.len()) {
        refuse!("{name} has {} questions, and a bank must have 1 to {MOST_TASKS}", questions.len());
    }
    Ok(questions)
}

pub fn built_in(language: &str) -> Result<Vec<Question>> {
    parse("the built-in bank", if language == "it" { mcq::ITALIAN } else { mcq::ENGLISH })
}

/// `path` may be ITALIC's folder.
pub fn read(path: &Path) -> Result<Vec<Question>> {
    let path = if path.is_dir() { path.join("italic.jsonl") } else { path.to_owned() };
    parse(&path.display().to_string(), &read_text(&path)?)
}
