//! Text that a regular expression matches.

use regex_syntax::hir::{Class, Hir, HirKind};

use crate::random::Random;

const MAX_BYTES: usize = 4096;
/// The most repeats beyond the least, where `stretch` asks for no more.
const USUAL_STRETCH: u32 = 6;

/// The characters that a class is drawn from: the first of these sets that it has any of.
const PREFERRED: [fn(&char) -> bool; 3] = [
    |it| it.is_ascii_lowercase() || it.is_ascii_digit(),
    char::is_ascii_alphanumeric,
    |it| it.is_ascii() && !it.is_control(),
];

/// A look-ahead often asks for one character of each kind, as in a password.
const MIXED: fn(&char) -> bool = |it| it.is_ascii_alphanumeric() || "!@#$%&*".contains(*it);

pub struct Pattern {
    plain: Hir,
    wants_a_mix: bool,
}

#[derive(Clone, Copy)]
struct Style {
    /// The most repeats beyond the least.
    stretch: u32,
    is_mixed: bool,
}

impl Pattern {
    /// A look-ahead only narrows what matches, so it is left for the validator to check.
    pub fn new(pattern: &str) -> Option<Self> {
        let mut plain = pattern.to_owned();
        while let Some(start) = ["(?=", "(?!", "(?<=", "(?<!"]
            .iter()
            .find_map(|opener| plain.find(opener))
        {
            let end = start + group_length(&plain[start..])?;
            plain.replace_range(start..end, "");
        }
        Some(Self {
            plain: regex_syntax::parse(&plain).ok()?,
            wants_a_mix: pattern.contains("(?="),
        })
    }

    /// `min_length` lets repeats run longer.
    pub fn draw(&self, random: &mut Random, min_length: usize) -> Option<String> {
        let stretch = USUAL_STRETCH + min_length.min(MAX_BYTES) as u32 * 2;
        let style = Style {
            stretch,
            is_mixed: self.wants_a_mix,
        };
        let mut text = String::new();
        write(&self.plain, random, style, &mut text, &mut 0)?;
        Some(text)
    }
}

/// The length of the group in brackets that the text starts with.
fn group_length(text: &str) -> Option<usize> {
    let mut depth = 0;
    let mut is_in_class = false;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '[' | ']' => is_in_class = character == '[',
            '(' if !is_in_class => depth += 1,
            ')' if !is_in_class && depth == 1 => return Some(at + 1),
            ')' if !is_in_class => depth -= 1,
            _ => {}
        }
    }
    None
}

fn character(class: &Class, random: &mut Random, style: Style) -> Option<char> {
    let Class::Unicode(class) = class else {
        return None;
    };
    let ranges = class.ranges();
    let ascii = ranges
        .iter()
        .flat_map(|it| it.start()..=it.end().min('\u{7f}'));
    for is_preferred in style.is_mixed.then_some(MIXED).into_iter().chain(PREFERRED) {
        let own: Vec<char> = ascii.clone().filter(is_preferred).collect();
        if let Some(character) = random.pick(&own) {
            return Some(*character);
        }
    }
    ranges.first().map(|range| range.start())
}

fn write(
    part: &Hir,
    random: &mut Random,
    style: Style,
    text: &mut String,
    steps: &mut usize,
) -> Option<()> {
    *steps += 1;
    if text.len() > MAX_BYTES || *steps > 8 * MAX_BYTES {
        return None;
    }
    match part.kind() {
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => *text += std::str::from_utf8(&literal.0).ok()?,
        HirKind::Class(class) => text.push(character(class, random, style)?),
        HirKind::Capture(group) => write(&group.sub, random, style, text, steps)?,
        HirKind::Alternation(options) => write(random.pick(options)?, random, style, text, steps)?,
        HirKind::Concat(parts) => {
            for part in parts {
                write(part, random, style, text, steps)?;
            }
        }
        HirKind::Repetition(repeat) => {
            let most = repeat.max.unwrap_or(u32::MAX);
            // One character alone would be found all over a request.
            let least = if most > 2 {
                repeat.min.max(3)
            } else {
                repeat.min
            };
            let spare = (most - least).min(style.stretch) as usize;
            for _ in 0..least as usize + random.below(spare + 1) {
                write(&repeat.sub, random, style, text, steps)?;
            }
        }
    }
    Some(())
}
