//! Finds where a reply names an option, by its letter or by its text.
//!
//! Each mention becomes one private-use character, so that "vitamin C" is no letter, and patterns
//! over the rest need not know the options.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

use crate::text::pattern;

const BY_LETTER: u32 = 0xe000;
const BY_TEXT: u32 = 0xe100;
/// Matches any mention.
pub const ANY: &str = r"[\x{e000}-\x{e1ff}]";

/// Words that any reply has around its answer, even where an option happens to be one of them.
const FRAMING: [&str; 14] = [
    "is", "be", "the", "it", "not", "answer", "would", "should", "la", "il", "non", "sarebbe",
    "risposta", "quindi",
];

#[derive(Clone, Copy)]
pub struct Mention {
    pub option: usize,
    pub is_letter: bool,
}

pub fn mentions(text: &str) -> impl Iterator<Item = Mention> {
    let offsets = text
        .chars()
        .filter_map(|it| u32::from(it).checked_sub(BY_LETTER))
        .filter(|offset| *offset < 0x200);
    offsets.map(|offset| Mention {
        option: offset as usize % 0x100,
        is_letter: offset < 0x100,
    })
}

fn symbol(kind: u32, option: usize) -> char {
    char::from_u32(kind + option as u32).unwrap_or(' ')
}

/// The option's text without its article, and for a name, each word of it that no other option has.
fn spellings(option: usize, options: &[String]) -> Vec<String> {
    static ARTICLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^((the|an?|il|lo|la|i|gli|le|una?|uno) |l')"));
    let text = ARTICLE
        .replace(&options[option].replace('’', "'"), "")
        // Its full stop is also that of the reply's sentence, which must still end there.
        .trim_end_matches(['.', '!', '?', ';', ',', ' '])
        .to_owned();
    let is_name = text.contains(' ')
        && text
            .split(' ')
            .all(|word| word.len() < 3 || word.starts_with(char::is_uppercase));
    let is_own = |word: &&str| {
        is_name
            && word.len() > 4
            && options.iter().filter(|other| other.contains(*word)).count() == 1
    };
    let words: Vec<String> = text.split(' ').filter(is_own).map(String::from).collect();
    [text]
        .into_iter()
        .chain(words)
        .filter(|it| {
            (it.chars().count() > 1 || it.starts_with(char::is_numeric))
                && !FRAMING.contains(&it.to_lowercase().as_str())
        })
        .collect()
}

fn mark_texts(reply: &str, options: &[String]) -> String {
    let mut all: Vec<(String, usize)> = (0..options.len())
        .flat_map(|at| spellings(at, options).into_iter().map(move |it| (it, at)))
        .collect();
    all.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
    // Options that differ only in case or in their article cannot be told apart by their text.
    let is_shared = |text: &str, own: usize| {
        all.iter()
            .any(|(other, its)| *its != own && other.to_lowercase() == text.to_lowercase())
    };
    all.iter()
        .filter(|(text, own)| !is_shared(text, *own))
        .fold(reply.to_owned(), |reply, (text, option)| {
            let spaced = text
                .split(' ')
                .map(regex::escape)
                .collect::<Vec<_>>()
                .join(",? ?");
            let Ok(finder) = RegexBuilder::new(&spaced).case_insensitive(true).build() else {
                return reply;
            };
            let replace = |found: &Captures| {
                let before = &reply[..found.get_match().start()];
                let after = &reply[found.get_match().end()..];
                let goes_on = |mut rest: Box<dyn Iterator<Item = char> + '_>| match (
                    rest.next(),
                    rest.next(),
                ) {
                    (Some('.' | ','), Some(next)) => {
                        next.is_numeric() && text.contains(char::is_numeric)
                    }
                    (next, _) => next.is_some_and(char::is_alphanumeric),
                };
                let is_part = goes_on(Box::new(before.chars().rev()))
                    || goes_on(Box::new(after.chars()))
                    || after.starts_with('\'')
                        && !after.starts_with("'s")
                        && !before.ends_with('\'');
                if is_part {
                    found[0].to_owned()
                } else {
                    symbol(BY_TEXT, *option).into()
                }
            };
            finder.replace_all(&reply, replace).into_owned()
        })
}

/// Whether a lone letter is an option's, and not an article, a preposition or part of a unit.
fn is_letter(letter: char, before: &str, after: &str) -> bool {
    static VERDICT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^ +(is|was|would|seems|and|or|è|e'|sarebbe|non|e|o|oppure)( |$)")
    });
    static CUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?i)(^|\n|[(:={\[]|\b(is|it's|è|la|option|opzione|letter|lettera|answer|risposta))[ "']*$"#,
        )
    });
    let next = after.chars().next();
    let is_abbreviated = (before.ends_with('.')
        && before.chars().rev().nth(1).is_some_and(char::is_alphabetic))
        || (next == Some('.') && after.chars().nth(1).is_some_and(char::is_alphabetic));
    let elides = next == Some('\'') && !before.ends_with('\'');
    if before.ends_with(|it: char| it.is_alphanumeric() || "°\\".contains(it))
        || next.is_some_and(char::is_alphanumeric)
        || is_abbreviated
        || elides
    {
        return false;
    }
    let leads_a_word = after.strip_prefix(' ').is_some_and(|rest| {
        rest.starts_with(|it: char| {
            it.is_alphanumeric() || mentions(&it.to_string()).any(|it| !it.is_letter)
        })
    });
    let tail = &before[before.floor_char_boundary(before.len().saturating_sub(24))..];
    if letter.is_lowercase() {
        return !leads_a_word && CUE.is_match(tail);
    }
    let opens = before
        .trim_end_matches(' ')
        .chars()
        .next_back()
        .is_none_or(|it| ".!?\n".contains(it));
    !(leads_a_word
        && (letter == 'I' || (opens && "AE".contains(letter) && !VERDICT.is_match(after))))
}

/// The reply without its thinking and its markup, and with a symbol for each mention.
pub fn mark(reply: &str, options: &[String]) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"(?s)<think>.*?(</think>|$)|\\(text|textbf|mathrm|mathbf)\b|[*`$]|{ANY}"
        ))
    });
    static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?m)([\x{e000}-\x{e0ff}]\) ?|^[\x{e000}-\x{e0ff}]\. )[\x{e100}-\x{e1ff}]")
    });
    let text = mark_texts(&NOISE.replace_all(&reply.replace('’', "'"), ""), options);
    let mark = |(at, character): (usize, char)| {
        let option = (character.to_ascii_uppercase() as usize).wrapping_sub('A' as usize);
        if option < options.len() && is_letter(character, &text[..at], &text[at + 1..]) {
            symbol(BY_LETTER, option)
        } else {
            character
        }
    };
    // Where a letter labels a text, the letter is the choice.
    LABELLED
        .replace_all(&text.char_indices().map(mark).collect::<String>(), "$1")
        .to_lowercase()
}
