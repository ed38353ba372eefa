//! Text that suits its field's name, and fits its format, pattern and length.

use chrono::{Days, NaiveDate};
use serde_json::{Value, json};

use super::patterns::Pattern;
use super::vocabulary::{Draws, Hint, VOCABULARY};
use crate::schema::{Node, Path, Schema};

const MAX_LENGTH: usize = 4096;
const FIRST_DAY: NaiveDate = NaiveDate::from_ymd_opt(2027, 1, 1).unwrap();

/// The template of each format, JSON Schema's own and those that Pydantic, Zod and OpenAPI write. It
/// is in the notation of `vocabulary.toml`.
const FORMATS: [(&str, &str); 23] = [
    ("date", "<date>"),
    ("date-time", "<date>T<time>:00Z"),
    ("time", "<time>:00Z"),
    ("duration", "PT#H%#M"),
    ("email idn-email name-email", "<word>@example.org"),
    ("hostname idn-hostname", "<word>.example.org"),
    ("ipv4 ipvanyaddress", "192.0.2.#%"),
    ("ipv4network ipvanynetwork cidrv4", "10.#%.#%.0/24"),
    ("ipv4interface ipvanyinterface", "192.0.2.#%/24"),
    ("ipv6", "2001:db8::#~~~"),
    ("ipv6network ipv6interface cidrv6", "2001:db8:#~~~::/48"),
    ("json json-string", "{\"name\": \"<word>\"}"),
    ("json-pointer", "/<word>/#"),
    ("uri url iri", "https://example.org/<word>"),
    (
        "uri-reference iri-reference path directory-path",
        "/docs/<word>",
    ),
    ("file-path", "/docs/<word>.txt"),
    ("base64 base64url byte", "QU~~Zm~~b3~~"),
    ("int32 int64 uint32 uint64", "#%%%"),
    ("uuid uuid4 guid", "~~~~~~~~-~~~~-4~~~-8~~~-~~~~~~~~~~~~"),
    ("uuid1", "~~~~~~~~-~~~~-1~~~-8~~~-~~~~~~~~~~~~"),
    ("uuid3", "~~~~~~~~-~~~~-3~~~-8~~~-~~~~~~~~~~~~"),
    ("uuid5", "~~~~~~~~-~~~~-5~~~-8~~~-~~~~~~~~~~~~"),
    ("uuid7", "~~~~~~~~-~~~~-7~~~-8~~~-~~~~~~~~~~~~"),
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
    let stated = FORMATS
        .iter()
        .find(|(names, _)| names.split(' ').any(|it| Some(it) == format));
    let described = DESCRIBED.iter().find(|it| hint.description.contains(it.0));
    let named = hint.find(&VOCABULARY.texts, |it| &it.names);
    let template = match (stated.or(described), named) {
        (Some((_, template)), _) => template,
        (None, Some(texts)) => draws.word(&texts.values),
        // Such as a price, which Pydantic's `Decimal` takes as text too.
        (None, None) => match hint.find(&VOCABULARY.numbers, |it| &it.names) {
            Some(numbers) if numbers.decimals > 0 => "#%.%#",
            Some(_) => "#%",
            None => "<word>",
        },
    };
    let text = fill(draws, template);
    // A call may need more values than a list has.
    if draws.has(&text) && !template.contains(['#', '%', '~', '<']) {
        let unused = named.and_then(|texts| draws.unused_word(&texts.values));
        return fill(draws, unused.unwrap_or("<word>-#%"));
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
    // The validator reads a pattern as JavaScript does, look-aheads included.
    let matcher = pattern.map(|it| Schema::of(&json!({"properties": {"text": {"pattern": it}}})));
    let generator = pattern.and_then(Pattern::new);
    draws.distinct(node, |draws| {
        let likely = suiting(draws, node, hint);
        let likely = fitted(draws, likely, [least, most]);
        let fits = |text: &str| {
            let call = json!({"text": text});
            matcher.iter().all(|it| it.accepts(&call).unwrap_or(true))
        };
        let text = match &generator {
            Some(generator) if !fits(&likely) => generator.draw(&mut draws.random, least)?,
            _ => likely,
        };
        let has_its_length = (least..=most).contains(&text.chars().count());
        (has_its_length && fits(&text)).then(|| text.into())
    })
}

/// A key for a map, whose keys must fit this node.
pub fn draw_key(draws: &mut Draws, keys: Node) -> Option<String> {
    let is_shaped = ["pattern", "format", "minLength", "maxLength"].map(|it| keys.keyword(it));
    let key = match keys.choices() {
        Some(choices) => draws.distinct(keys, |it| it.random.pick(choices).cloned())?,
        None if is_shaped != [None; 4] => draw(draws, keys, &Hint::of(&Path::root(), keys))?,
        None => draws.distinct(keys, |it| Some(it.word(&VOCABULARY.keys).into()))?,
    };
    key.as_str().map(String::from)
}
