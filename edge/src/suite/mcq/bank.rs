//! Question banks: the built-in ones, and CSV or JSON files, ITALIC's among them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use edgeval_models::digest::sha256;
use edgeval_prompts::mcq;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::warn;

use super::bank_files::{from_csv, from_json};
use crate::error::refuse;
use crate::input::{Record, is_json, parse_records, read_text};
use crate::suite::options::MAX_TASKS;
use crate::text::terminal_safe;

pub const LETTERS: [&str; 10] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];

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
pub struct RawQuestion {
    pub place: String,
    pub passage: String,
    pub question: String,
    pub lettered: BTreeMap<String, String>,
    pub answer: String,
    /// Each of the file's fields that could be the answer, after its name. The first is `answer`.
    pub rivals: Vec<(&'static str, String)>,
    pub category: String,
}

fn clean(text: &str) -> String {
    text.trim().replace("\r\n", "\n")
}

impl RawQuestion {
    pub fn options(&self) -> impl Iterator<Item = (&String, String)> {
        self.lettered
            .iter()
            .map(|(letter, text)| (letter, clean(text)))
            .filter(|(_, text)| !text.is_empty())
    }

    fn by_letter(&self) -> Option<usize> {
        self.with_letter(&self.answer)
    }

    fn with_letter(&self, answer: &str) -> Option<usize> {
        self.options().position(|(letter, _)| {
            answer
                .trim()
                .trim_matches(['(', ')', '.'])
                .eq_ignore_ascii_case(letter)
        })
    }

    fn by_text(&self) -> Option<usize> {
        self.with_text(&self.answer)
    }

    fn with_text(&self, answer: &str) -> Option<usize> {
        let answer = clean(answer);
        let find = |spell: fn(&str) -> String| {
            self.options()
                .position(|(_, text)| spell(&text) == spell(&answer))
        };
        find(str::to_owned).or_else(|| find(str::to_lowercase))
    }

    /// Refuses a question that has two answers. One of them is probably some model's.
    fn check_rivals(&self, right: usize) -> Result<()> {
        let names_another = |(_, answer): &&(&str, String)| {
            let named = [self.with_letter(answer), self.with_text(answer)];
            named != [None, None] && !named.contains(&Some(right))
        };
        if let Some((other, _)) = self.rivals.iter().find(names_another) {
            let (first, _) = self.rivals[0];
            refuse!(
                "{}: `{first}` and `{other}` name different options; remove the one that is not \
                 the right answer",
                self.place
            );
        }
        Ok(())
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
        self.check_rivals(right)?;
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
