//! Text that suits its field's name, and fits its format, pattern and length.

use chrono::{Days, NaiveDate};
use regex::Regex;
use serde_json::Value;

use super::patterns::Pattern;
use super::vocabulary::{Draws, Hint, VOCABULARY};
use crate::schema::{Node, Schema};

const MAX_LENGTH: usize = 4096;
const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(2027, 1, 1).unwrap();

/// Each format's template, in the notation of `vocabulary.toml`.
const FORMATS: [(&str, &str); 13] = [
    ("date", "<date>"),
    ("date-time", "<date>T<time>:00Z"),
    ("time", "<time>:00Z"),
    ("duration", "PT#H%#M"),
    ("email", "<word>@example.org"),
    ("hostname", "<word>.example.org"),
    ("ipv4", "192.0.2.#%"),
    ("ipv6", "2001:db8::#~~~"),
    ("json", "{\"name\": \"<word>\"}"),
    ("uri", "https://example.org/<word>"),
    ("uri-reference", "/docs/<word>"),
    ("url", "https://example.org/<word>"),
    ("uuid", "~~~~~~~~-~~~~-4~~~-8~~~-~~~~~~~~~~~~"),
];

/// Formats as descriptions name them.
const DESCRIBED: [(&str, &str); 5] = [
    ("yyyy-mm-ddt", "<date>T<time>:00Z"),
    ("yyyy-mm-dd", "<date>"),
    ("iso 8601", "<date>T<time>:00Z"),
    ("hh:mm:ss", "<time>:00"),
    ("hh:mm", "<time>"),
];

fn placeholder(draws: &mut Draws, name: &str) -> String {
    match name {
        "date" => {
            draws.day += 1 + draws.random.below(20) as u64;
            (FIRST_DAY + Days::new(draws.day)).to_string()
        }
        "time" => {
            let hour = 6 + draws.random.below(16);
            format!("{hour:02}:{:02}", 5 * draws.random.below(12))
        }
        _ => draws.word(&VOCABULARY.words).into(),
    }
}

fn fill(draws: &mut Draws, template: &str) -> String {
    let mut text = String::new();
    let mut characters = template.chars();
    while let Some(character) = characters.next() {
        let choices: &[u8] = match character {
            '#' => b"123456789",
            '%' => b"0123456789",
            '~' => b"0123456789abcdef",
            '<' => {
                let name: String = characters.by_ref().take_while(|it| *it != '>').collect();
                text += &placeholder(draws, &name);
                continue;
            }
            _ => {
                text.push(character);
                continue;
            }
        };
        text.extend(draws.random.pick(choices).map(|it| char::from(*it)));
    }
    text
}

fn suiting(draws: &mut Draws, node: Node, hint: &Hint) -> String {
    let format = node.keyword("format").and_then(Value::as_str);
    let stated = FORMATS.iter().find(|(name, _)| Some(*name) == format);
    let described = DESCRIBED.iter().find(|it| hint.description.contains(it.0));
    let named = hint.find(&VOCABULARY.texts, |it| &it.names);
    let template = match (stated.or(described), named) {
        (Some((_, template)), _) => template,
        (None, Some(texts)) => draws.word(&texts.values),
        (None, None) => "<word>",
    };
    let text = fill(draws, template);
    // A call may need more values than a list has.
    if draws.has(&text) && !template.contains(['#', '%', '~', '<']) {
        return fill(draws, "<word>-#%");
    }
    text
}

fn fitted(draws: &mut Draws, mut text: String, [least, most]: [usize; 2]) -> String {
    while text.chars().count() < least {
        text += &fill(draws, "-<word>");
    }
    let cut: String = text.chars().take(most).collect();
    cut.replace(' ', if cut.ends_with(' ') { "-" } else { " " })
}

pub fn draw(draws: &mut Draws, node: Node, hint: &Hint) -> Option<Value> {
    let length = |keyword| Some(node.keyword(keyword)?.as_u64()? as usize);
    let least = length("minLength").unwrap_or(0);
    let most = length("maxLength").unwrap_or(usize::MAX);
    if least > MAX_LENGTH {
        return None;
    }
    let pattern = node.keyword("pattern").and_then(Value::as_str);
    let matcher = pattern.and_then(|pattern| Regex::new(pattern).ok());
    let generator = pattern.and_then(Pattern::new);
    draws.distinct(node, |draws| {
        let likely = suiting(draws, node, hint);
        let likely = fitted(draws, likely, [least, most]);
        let fits = matcher.as_ref().is_some_and(|it| it.is_match(&likely));
        let text = match &generator {
            Some(generator) if !fits => generator.draw(&mut draws.random, least)?,
            _ => likely,
        };
        let has_its_length = (least..=most).contains(&text.chars().count());
        has_its_length.then(|| text.into())
    })
}

/// A key for a map.
pub fn draw_key(draws: &mut Draws) -> Option<String> {
    let key = draws.distinct(Schema::any(), |it| Some(it.word(&VOCABULARY.keys).into()))?;
    key.as_str().map(String::from)
}
