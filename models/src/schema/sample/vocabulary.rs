//! What a field's name suggests, and drawing values that cannot be taken for each other.

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

use crate::random::Random;
use crate::schema::{Node, Path, Step};

/// How often a value is drawn, in search of one that is like no other.
const REDRAWS: usize = 24;
/// Of each list of words, every so many are kept for examples.
const EXAMPLE_SHARE: usize = 4;

#[derive(Deserialize)]
pub struct Vocabulary {
    /// For a field whose name suggests nothing.
    pub words: Vec<String>,
    pub keys: Vec<String>,
    pub texts: Vec<Texts>,
    pub numbers: Vec<Numbers>,
}

#[derive(Deserialize)]
pub struct Texts {
    pub names: String,
    pub values: Vec<String>,
}

#[derive(Deserialize)]
pub struct Numbers {
    pub names: String,
    pub range: [f64; 2],
    #[serde(default)]
    pub decimals: i32,
}

pub static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    toml::from_str(include_str!("vocabulary.toml")).expect("a fixed file, which the tests read")
});

/// The words of a name, in lower case, whether it is `pullNumber`, `pull_number` or `HTTPStatus`.
pub fn words_of(name: &str) -> Vec<String> {
    let characters: Vec<char> = name.chars().collect();
    let mut spaced = String::new();
    for (at, character) in characters.iter().enumerate() {
        let is_lower = |at: Option<usize>| {
            let neighbour = at.and_then(|at| characters.get(at));
            neighbour.is_some_and(|it| it.is_lowercase())
        };
        // The `s` of `IDs` starts no word.
        let starts_a_word =
            is_lower(at.checked_sub(1)) || (is_lower(Some(at + 1)) && is_lower(Some(at + 2)));
        if character.is_uppercase() && starts_a_word {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase());
    }
    let words = spaced.split(|it: char| !it.is_alphanumeric());
    words
        .filter(|it| !it.is_empty())
        .map(String::from)
        .collect()
}

/// What is known of a value's meaning.
pub struct Hint {
    /// Those of its field's name, then those of the fields around it; the most telling first.
    words: Vec<String>,
    pub description: String,
}

impl Hint {
    pub fn of(path: &Path, node: Node) -> Self {
        let keys = path.steps().iter().rev().filter_map(|step| match step {
            Step::Key(key) => Some(key),
            _ => None,
        });
        let mut words = Vec::new();
        for key in keys.take(2) {
            words.extend(words_of(key).into_iter().rev());
        }
        // `city_name` is a city, and not a person.
        words.sort_by_key(|word| word == "name" || word == "names");
        Self {
            words,
            description: node.description().to_lowercase(),
        }
    }

    /// The entry whose `names` has the most telling of its words, in the singular or the plural.
    pub fn find<'a, T>(&self, entries: &'a [T], names: fn(&T) -> &str) -> Option<&'a T> {
        self.words.iter().find_map(|word| {
            let is_word = |name: &str| matches!(word.strip_prefix(name), Some("" | "s" | "es"));
            let has_word = |entry: &&T| names(entry).split(' ').any(is_word);
            entries.iter().find(has_word)
        })
    }
}

/// An example shares no word with a generated task, so it cannot give an answer away.
#[derive(Clone, Copy, PartialEq)]
pub enum Pool {
    Tasks,
    Examples,
}

/// The randomness of one call, and the values that it has so far.
pub struct Draws {
    pub random: Random,
    pool: Pool,
    used: Vec<String>,
    /// Days since the start of 2027. It only grows, so that an end comes after its start.
    pub day: u64,
}

fn spelling(value: &Value) -> String {
    let text = value.as_str().map_or(value.to_string(), String::from);
    text.to_lowercase()
}

impl Draws {
    pub fn new(seed: u64, pool: Pool) -> Self {
        let mut random = Random::new(seed);
        Self {
            day: random.below(300) as u64,
            random,
            pool,
            used: Vec::new(),
        }
    }

    /// The words in this call's pool. A list too short to share out is in both.
    fn own<'a>(&self, words: &'a [String]) -> Vec<&'a str> {
        let is_in_pool = |(index, _): &(usize, _)| {
            let is_for_examples = index % EXAMPLE_SHARE == 0;
            words.len() < EXAMPLE_SHARE || is_for_examples == (self.pool == Pool::Examples)
        };
        let own = words.iter().enumerate().filter(is_in_pool);
        own.map(|(_, word)| word.as_str()).collect()
    }

    pub fn word<'a>(&mut self, words: &'a [String]) -> &'a str {
        let own = self.own(words);
        self.random.pick(&own).copied().unwrap_or_default()
    }

    /// One that the call does not have yet, if any is left.
    pub fn unused_word<'a>(&mut self, words: &'a [String]) -> Option<&'a str> {
        let mut own = self.own(words);
        own.retain(|word| !self.has(word));
        self.random.pick(&own).copied()
    }

    /// A value that is no part of an earlier one, nor has one in it; failing that, one that merely
    /// differs. It is not the field's default either, which a model could rightly leave out.
    pub fn distinct(
        &mut self,
        node: Node,
        mut draw: impl FnMut(&mut Self) -> Option<Value>,
    ) -> Option<Value> {
        let default = node.default().map(spelling);
        let mut best: Option<(usize, Value)> = None;
        for _ in 0..REDRAWS {
            let Some(value) = draw(self) else { continue };
            let text = spelling(&value);
            let overlaps = |used: &String| used.contains(&text) || text.contains(used.as_str());
            let demerit = match &default {
                Some(default) if *default == text => 3,
                _ if self.used.contains(&text) => 2,
                _ => usize::from(self.used.iter().any(overlaps)),
            };
            if best.as_ref().is_none_or(|(least, _)| demerit < *least) {
                best = Some((demerit, value));
            }
            if demerit == 0 {
                break;
            }
        }
        let (_, value) = best?;
        self.used.push(spelling(&value));
        Some(value)
    }

    /// Whether the call has this value already.
    pub fn has(&self, text: &str) -> bool {
        self.used.contains(&text.to_lowercase())
    }
}
