//! The number that a free-text answer gives.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::text::pattern;
use crate::types::expected::is_near;

#[derive(Clone, Debug)]
pub struct Number {
    /// As it was written, or else in its plain form.
    pub written: String,
    value: f64,
    /// The digits of an integer, with any sign, since a float may not hold them all.
    integer: Option<String>,
}

/// Each pattern and what takes its place, in turn. They leave one way to write each thing.
const PLAIN_FORMS: [(&str, &str); 9] = [
    ("[−–]", "-"),
    // LaTeX's separators, and its fractions.
    (r"\{([,.])\}|\\[,!]", "$1"),
    (
        r"(-?[0-9]*) *\\[dt]?frac\{ *(-?[0-9.]+) *\}\{ *([0-9.]+) *\}",
        " $1 $2/$3",
    ),
    (r" - ([0-9.]+/)", " -$1"),
    (r"\^\{ *([-+]?[0-9]+) *\}", "^$1"),
    (
        r"([0-9]) *(?:[x×*·]|\\times|\\cdot) *10\^([-+]?[0-9]+)",
        "${1}e$2",
    ),
    // The power of a unit, as in m^2.
    (r"([A-Za-z}])\^-?[0-9]+", "$1"),
    (r"\b[A-Z]{3}([0-9])", " $1"),
    (r"-[$€£]", "-"),
];

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
        (?<sign>-)?
        (?: (?<whole>[0-9]+) \x20 (?<part>[0-9]+) / (?<parts>[1-9][0-9]*)
          | (?: (?<commas>[1-9][0-9]{0,2} (?:,[0-9]{2,3})* ,[0-9]{3} (?:\.[0-9]+)?)
                (?<after_commas>[^0-9]|$)
              | (?<dots>[1-9][0-9]{0,2} (?: (?:\.[0-9]{3}){2,} (?:,[0-9]+)? | \.[0-9]{3},[0-9]+ ))
                (?<after_dots>[^0-9]|$)
              | (?<spaces>[1-9][0-9]{0,2} (?:[\x20\xa0\u2009\u202f'][0-9]{3})+ (?:[.,][0-9]+)?)
                (?<after_spaces>[^0-9]|$) )
          | (?<plain>(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
            (?: /(?<under>[1-9][0-9]*) | \^(?<power>[-+]?[0-9]+) )? )",
    )
});

fn plain_form(text: &str) -> String {
    static FORMS: LazyLock<[(Regex, &str); 9]> =
        LazyLock::new(|| PLAIN_FORMS.map(|(from, to)| (pattern(from), to)));
    let rewrite = |text: String, (from, to): &(Regex, &str)| from.replace_all(&text, *to).into();
    FORMS.iter().fold(text.into(), rewrite)
}

/// The number without its sign, fraction or power, as Rust would write it.
fn digits(found: &Captures) -> Option<String> {
    let part = |name| found.name(name).map(|it| it.as_str());
    if let Some(grouped) = part("commas") {
        return Some(grouped.replace(',', ""));
    }
    let digits = match part("dots") {
        Some(grouped) => grouped.replace('.', ""),
        None => part("spaces").or(part("plain")).or(part("whole"))?.into(),
    };
    let is_separator = |it: char| it.is_whitespace() || it == '\'';
    Some(digits.replace(is_separator, "").replace(',', "."))
}

impl Number {
    /// The last number in the text, since working comes before its result.
    pub fn last_in(text: &str) -> Option<Self> {
        let text = plain_form(text);
        let all = NUMBER.captures_iter(&text);
        all.filter_map(|found| Self::read(&text, &found)).last()
    }

    fn read(text: &str, found: &Captures) -> Option<Self> {
        let start = found.get(0)?.start();
        // A grouped number is matched with the character after it, to be sure that it has ended.
        let after = ["after_commas", "after_dots", "after_spaces"]
            .iter()
            .find_map(|name| found.name(name));
        let end = after.map_or(found.get(0)?.end(), |it| it.start());
        let mut written = &text[start..end];
        let before = text[..start].chars().next_back();
        let is_attached = before.is_some_and(|it| it.is_ascii_alphanumeric() || it == '.');
        let mut digits = digits(found)?;
        if is_attached && written.starts_with(['-', '.']) {
            // A dash after a word joins it to the number, and a full stop ends a sentence.
            digits = digits.trim_start_matches('.').into();
            written = &written[1..];
        } else if before.is_some_and(|it| it.is_ascii_alphabetic()) {
            // As in H2O.
            return None;
        }
        let part = |name| found.name(name)?.as_str().parse::<f64>().ok();
        let sign = if written.starts_with('-') { -1.0 } else { 1.0 };
        let base = digits.parse::<f64>().ok()?;
        let fraction = part("part").zip(part("parts")).map_or(0.0, |(a, b)| a / b);
        let size =
            base.powf(part("power").unwrap_or(1.0)) / part("under").unwrap_or(1.0) + fraction;
        let is_integer = size == base && digits.bytes().all(|it| it.is_ascii_digit());
        let minus = if sign < 0.0 && base > 0.0 { "-" } else { "" };
        Some(Self {
            written: written.into(),
            value: sign * size,
            integer: is_integer.then(|| format!("{minus}{:0>1}", digits.trim_start_matches('0'))),
        })
    }

    /// A text that is one number and nothing else.
    pub fn alone(text: &str) -> Option<Self> {
        Self::last_in(text).filter(|number| number.written == plain_form(text).trim())
    }

    pub fn is_within(&self, tolerance: f64, of: &Self) -> bool {
        match (&self.integer, &of.integer) {
            (Some(own), Some(other)) if tolerance < 1.0 => own == other,
            _ => is_near(self.value, of.value, tolerance),
        }
    }
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::Random;

    use super::Number;

    fn last(text: &str) -> Option<f64> {
        Number::last_in(text).map(|number| number.value)
    }

    #[test]
    fn the_last_number_is_read_as_people_write_it() {
        for (text, value) in [
            ("6 * 7 = 42.", 42.0),
            ("It costs $1,234.50 in all", 1234.5),
            ("Sono 3,5 km", 3.5),
            ("0,125", 0.125),
            ("1,2345", 1.2345),
            ("It is −4 °C", -4.0),
            ("a loss of -$20", -20.0),
            ("pages 10-12", 12.0),
            ("**3/4**", 0.75),
            ("about .5", 0.5),
            ("6.02e23 molecules of H2O", 6.02e23),
            ("12 m2", 12.0),
            ("That is all.7", 7.0),
            ("答案是42", 42.0),
            ("1.234,56 euro", 1234.56),
            ("1.000.000", 1e6),
            ("1.500", 1.5),
            ("1 000 000 m", 1e6),
            ("1\u{202f}000", 1e3),
            ("1,00,000", 1e5),
            ("1,500km", 1500.0),
            (r"\boxed{1{,}000}", 1e3),
            (r"10\,000", 1e4),
            ("–4", -4.0),
            (r"\boxed{\frac{3}{4}}", 0.75),
            (r"$-\dfrac{3}{4}$", -0.75),
            (r"2\frac{1}{2}", 2.5),
            ("1 1/2 cups", 1.5),
            ("6.02 x 10^23", 6.02e23),
            (r"3 \times 10^{-2}", 0.03),
            ("2^10", 1024.0),
            ("12 m^2", 12.0),
            ("USD1,500", 1500.0),
            (r"\boxed{18}", 18.0),
        ] {
            assert_eq!(last(text), Some(value), "{text}");
        }
        assert_eq!(last("none at all, not even H2O"), None);
    }

    #[test]
    fn any_printed_number_reads_back_after_any_earlier_one() {
        let mut random = Random::new(8);
        for _ in 0..2000 {
            let scale = 10f64.powi(random.below(24) as i32 - 16);
            let value = (random.below(2_000_000) as f64 - 1e6) * scale;
            for text in [format!("{value}"), format!("{value:e}")] {
                let sentence = format!("First {}, so it is {text}.", random.below(5000));
                assert_eq!(last(&sentence), Some(value), "{sentence}");
            }
        }
    }
}
