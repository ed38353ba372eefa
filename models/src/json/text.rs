//! JSON text that Python and JavaScript read, and that serde_json refuses or rounds.

use std::borrow::Cow;
use std::ops::Range;

use serde_json::Value;

/// Parses JSON, with U+FFFD for each lone surrogate.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&without_lone_surrogates(text))
}

fn replaced<'a>(
    text: &'a str,
    replacements: impl Iterator<Item = (Range<usize>, String)>,
) -> Cow<'a, str> {
    let mut whole = String::new();
    let mut done = 0;
    for (range, replacement) in replacements {
        whole += &text[done..range.start];
        whole += &replacement;
        done = range.end;
    }
    if done == 0 {
        return text.into();
    }
    (whole + &text[done..]).into()
}

/// Text that is cut inside an emoji holds half of a UTF-16 pair. Its replacement is as long, so the
/// positions in an error still hold.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut next = 0;
    let lone = json.match_indices('\\').filter_map(|(at, _)| {
        if at < next {
            return None;
        }
        let length = match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => 6,
            _ => 2,
        };
        next = at + length;
        (length == 6).then(|| (at..next, r"\ufffd".to_owned()))
    });
    replaced(json, lone)
}

/// Where the text has a number or another word that is not in a string.
fn bare_words(json: &str) -> impl Iterator<Item = Range<usize>> {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
    let mut bytes = json.bytes().enumerate().peekable();
    std::iter::from_fn(move || {
        loop {
            let (start, byte) = bytes.next()?;
            if is_in_word(byte) {
                let mut end = start + 1;
                while bytes.next_if(|(_, byte)| is_in_word(*byte)).is_some() {
                    end += 1;
                }
                return Some(start..end);
            }
            if byte != b'"' {
                continue;
            }
            loop {
                match bytes.next()?.1 {
                    b'"' => break,
                    b'\\' => drop(bytes.next()),
                    _ => {}
                }
            }
        }
    })
}

/// Python writes `NaN` and `Infinity` bare, which JSON does not allow. They become null.
pub fn without_nan(json: &str) -> Cow<'_, str> {
    let is_nan =
        |word: &Range<usize>| ["NaN", "Infinity", "-Infinity"].contains(&&json[word.clone()]);
    let words = bare_words(json).filter(is_nan);
    replaced(json, words.map(|word| (word, "null".into())))
}

/// Puts quotes around each integer of over 64 bits, which would otherwise be rounded to a float.
pub fn quote_long_integers(json: &str) -> Cow<'_, str> {
    let is_long = |word: &str| {
        let digits = word.strip_prefix('-').unwrap_or(word);
        digits.len() > 18
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && word.parse::<i64>().is_err()
            && word.parse::<u64>().is_err()
    };
    let words = bare_words(json).filter(|word| is_long(&json[word.clone()]));
    replaced(
        json,
        words.map(|word| (word.clone(), format!("\"{}\"", &json[word]))),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        assert_eq!(
            without_lone_surrogates(r"\ud83d\ude00 \ud83d \\ud83d \é \ude00\"),
            r"\ud83d\ude00 \ufffd \\ud83d \é \ufffd\"
        );
    }

    #[test]
    fn only_bare_words_change() {
        let text = r#"{"NaN": [NaN, -Infinity, -1], "é\\": Infinity, "\"NaN": "Infinity"}"#;
        assert_eq!(
            without_nan(text),
            r#"{"NaN": [null, null, -1], "é\\": null, "\"NaN": "Infinity"}"#
        );
        assert_eq!(
            quote_long_integers(
                r#"[18446744073709551615, 18446744073709551616, " 18446744073709551616", 1e30]"#
            ),
            r#"[18446744073709551615, "18446744073709551616", " 18446744073709551616", 1e30]"#
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn valid_json_is_left_alone(text in r#"(NaN|[0-9]{20}|\\ud83d|["\\é😀 ])*"#, number: i64) {
            let json = json!({&text: [text, number]}).to_string();
            for change in [without_lone_surrogates, without_nan, quote_long_integers] {
                prop_assert_eq!(change(&json), json.as_str());
            }
        }
    }
}
