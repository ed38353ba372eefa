//! Dates and numbers in their usual spellings. An ambiguous one is refused, never guessed.

use chrono::NaiveDate;

/// Reads a date in any common form, and refuses one that could be two dates.
pub fn date(text: &str) -> Result<NaiveDate, String> {
    let day = text.trim().trim_end_matches('Z');
    // A spreadsheet adds midnight, and a data frame makes it a float.
    let day = ["00:00:00", "00:00", ".0"]
        .iter()
        .find_map(|end| day.strip_suffix(end))
        .unwrap_or(day)
        .trim_end_matches(['T', ' ']);
    let read = |format: &str| {
        NaiveDate::parse_from_str(day, format)
            .ok()
            .filter(|date| (1900..3000).contains(&chrono::Datelike::year(date)))
    };
    let formats = [
        "%Y%m%d",
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d %B %Y",
        "%d-%b-%Y",
        "%B %d, %Y",
    ];
    let by_order = |formats: [&str; 2]| formats.into_iter().find_map(read);
    if let Some(date) = formats
        .into_iter()
        .filter(|format| *format != "%Y%m%d" || day.len() == 8)
        .find_map(read)
    {
        return Ok(date);
    }
    match (
        by_order(["%d/%m/%Y", "%d-%m-%Y"]),
        by_order(["%m/%d/%Y", "%m-%d-%Y"]),
    ) {
        (Some(one), Some(other)) if one != other => Err(format!(
            "`{text}` could be {one} or {other}; write it as YYYY-MM-DD"
        )),
        (one, other) => one
            .or(other)
            .ok_or_else(|| format!("`{text}` is not a date; write it as YYYY-MM-DD")),
    }
}

/// A number with a decimal point or comma, and no thousands marks.
pub fn decimal(text: &str) -> Result<f64, String> {
    let number = text.replace(',', ".").replace('−', "-").parse().ok();
    number
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| format!("`{text}` is not a number"))
}

/// Whether the name of a way of decoding is `constrained` and not `free`.
pub(crate) fn is_constrained(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "free" => Ok(false),
        "constrained" => Ok(true),
        _ => Err("use free or constrained".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::date;

    #[test]
    fn dates_are_read_or_refused_but_never_guessed() {
        for text in [
            "20261014",
            "2026-10-14",
            "2026/10/14",
            "14/10/2026",
            "10/14/2026",
            "14.10.2026",
            "14 Oct 2026",
            "2026-10-14 00:00:00",
            "2026-10-14T00:00:00Z",
            "14/10/2026 00:00",
            "20261014.0",
        ] {
            assert_eq!(date(text).unwrap().to_string(), "2026-10-14", "{text}");
        }
        assert!(
            date("03/11/2026")
                .unwrap_err()
                .contains("2026-11-03 or 2026-03-11")
        );
        for text in ["", "2026111", "14/10/26", "2026-02-30", "tomorrow"] {
            assert!(date(text).is_err(), "{text}");
        }
    }
}
