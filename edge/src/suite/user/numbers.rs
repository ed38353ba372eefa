//! The number that a free-text answer gives.

use std::sync::LazyLock;

use regex::Regex;

use crate::suite::pattern;
use crate::types::expected::is_near;

#[derive(Clone, Debug)]
pub struct Number {
    pub written: String,
    value: f64,
    /// An integer with all its digits, which a float may not hold.
    exact: Option<i128>,
}

static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x)
        (?<sign>[-−][$€£]?)?
        (?: (?<grouped>[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?) (?-u:\b)
          | (?<plain>(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) )
        (?: /(?<under>[1-9][0-9]*) )?",
    )
});

impl Number {
    /// The last number in the text, since working comes before its result.
    pub fn last_in(text: &str) -> Option<Self> {
        NUMBER
            .captures_iter(text)
            .filter_map(|found| Self::read(text, &found))
            .last()
    }

    fn read(text: &str, found: &regex::Captures) -> Option<Self> {
        let whole = found.get(0)?;
        let before = text[..whole.start()].chars().next_back();
        let is_attached = before.is_some_and(|it| it.is_ascii_alphanumeric() || it == '.');
        let mut digits = match found.name("grouped") {
            Some(grouped) => grouped.as_str().replace(',', ""),
            None => found["plain"].replace(',', "."),
        };
        let mut written = whole.as_str();
        match found.name("sign") {
            // A dash after a word or a number joins the two, and is no minus.
            Some(dash) if is_attached => written = &written[dash.len()..],
            Some(_) => digits.insert(0, '-'),
            // A full stop with no space after it is no decimal point.
            None if is_attached && digits.starts_with('.') => {
                digits.remove(0);
                written = &written[1..];
            }
            // As in H2O or m2.
            None if before.is_some_and(|it| it.is_ascii_alphabetic()) => return None,
            None => {}
        }
        let under = found.name("under").map(|it| it.as_str().parse::<f64>());
        Some(Self {
            written: written.into(),
            value: digits.parse::<f64>().ok()? / under.clone().unwrap_or(Ok(1.0)).ok()?,
            exact: digits.parse().ok().filter(|_| under.is_none()),
        })
    }

    /// A text that is one number and nothing else.
    pub fn alone(text: &str) -> Option<Self> {
        Self::last_in(text).filter(|number| number.written == text.trim())
    }

    pub fn is_within(&self, tolerance: f64, of: &Self) -> bool {
        match (self.exact, of.exact) {
            (Some(own), Some(other)) => own.abs_diff(other) as f64 <= tolerance,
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
