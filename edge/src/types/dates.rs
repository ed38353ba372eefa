//! Dates and instants in their usual spellings. An ambiguous one is refused, never guessed.

use std::sync::LazyLock;

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat};
use regex::Regex;

use crate::text::pattern;

/// Reads a date in any common form, and refuses one that could be two dates.
pub fn date(text: &str) -> Result<NaiveDate, String> {
    date_since(1900, text)
}

/// Without a first year, 14/10/26 would be read as a day in antiquity.
fn date_since(first_year: i32, text: &str) -> Result<NaiveDate, String> {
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
            .filter(|date| (first_year..3000).contains(&chrono::Datelike::year(date)))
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

/// The same, also as a sentence has it: `Wednesday, the 14th of October 2026`.
pub(super) fn date_in_words(text: &str) -> Result<NaiveDate, String> {
    static WEEKDAY: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"));
    static FILLER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)([0-9])(?:st|nd|rd|th)\b|\b(?:the|of)\s|,"));
    static MONTH_FIRST: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^([A-Za-z]+)\.?\s+([0-9]+)\s"));
    static SHORT_MONTH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\b(?:(sep)t\b\.?|([a-z]{3})\.)"));
    let weekday = WEEKDAY.captures(text.trim());
    let weekday = weekday.and_then(|found| found[1].parse::<chrono::Weekday>().ok());
    let plain = WEEKDAY.replace(text.trim(), "");
    let plain = FILLER.replace_all(&plain, "$1 ");
    let plain = MONTH_FIRST.replace(plain.trim(), "$2 $1 ");
    let plain = SHORT_MONTH.replace(&plain, "$1$2 ");
    let found = date_since(1000, &plain)?;
    match weekday {
        Some(day) if day != chrono::Datelike::weekday(&found) => {
            Err(format!("`{text}` has the wrong day of the week"))
        }
        _ => Ok(found),
    }
}

/// A date with a time of day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Instant {
    /// Equal to the same moment at any other offset.
    Zoned(DateTime<FixedOffset>),
    /// With no offset, it says nothing of the moment anywhere else.
    Local(NaiveDateTime),
}

impl Instant {
    pub fn read(text: &str) -> Result<Self, String> {
        static PARTS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?ix)^ (?<date>.+?) (?:T|,?\s+(?:at\s+)?)
                (?<hour>[0-9]{1,2}?)
                (?: :?(?<minute>[0-9]{2}) (?: :?(?<second>[0-9]{2}(?:[.,][0-9]+)?) )? )?
                \s* (?:(?<half>[ap])\.?m\.?)?
                \s* (?<utc>Z|UTC|GMT)?
                (?: (?<sign>[-+]) (?<hours>[0-9]{1,2}?) (?: :?(?<minutes>[0-9]{2}) )? (?:\[[\w/]+\])? )? $",
            )
        });
        let unreadable = || format!("`{text}` is not a time such as 2026-10-14T18:00:00+02:00");
        let parts = PARTS.captures(text.trim()).ok_or_else(unreadable)?;
        let part = |name| parts.name(name).map(|found| found.as_str());
        let day = date_in_words(&parts["date"]).map_err(|_| unreadable())?;
        let minute = part("minute").unwrap_or("00");
        let second = part("second").unwrap_or("00").replace(',', ".");
        let clock = format!("{}:{minute}:{second}", &parts["hour"]);
        let time = match part("half") {
            Some(half) => NaiveTime::parse_from_str(&format!("{clock} {half}m"), "%I:%M:%S%.f %p"),
            None => NaiveTime::parse_from_str(&clock, "%H:%M:%S%.f"),
        };
        let local = day.and_time(time.map_err(|_| unreadable())?);
        if part("utc").is_none() && part("sign").is_none() {
            return Ok(Self::Local(local));
        }
        let offset = format!(
            "{}{:0>2}:{}",
            part("sign").unwrap_or("+"),
            part("hours").unwrap_or("00"),
            part("minutes").unwrap_or("00")
        );
        let offset: FixedOffset = offset.parse().map_err(|_| unreadable())?;
        let zoned = local.and_local_timezone(offset).single();
        zoned.map(Self::Zoned).ok_or_else(unreadable)
    }

    /// What a calendar and a clock show there.
    pub fn local(self) -> NaiveDateTime {
        match self {
            Self::Zoned(zoned) => zoned.naive_local(),
            Self::Local(local) => local,
        }
    }

    /// Seconds since 1970, where the offset is known.
    pub fn timestamp(self) -> Option<i64> {
        match self {
            Self::Zoned(zoned) => Some(zoned.timestamp()),
            Self::Local(_) => None,
        }
    }

    pub fn to_iso_8601(self) -> String {
        match self {
            Self::Zoned(zoned) => zoned.to_rfc3339_opts(SecondsFormat::AutoSi, true),
            Self::Local(local) => local.format("%Y-%m-%dT%H:%M:%S%.f").to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};
    use edgeval_models::random::Random;

    use super::{Instant, date};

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

    #[test]
    fn an_instant_reads_the_same_at_any_offset_and_in_any_form() {
        let forms = [
            "%+",
            "%Y-%m-%d %H:%M:%S %z",
            "%Y%m%dT%H%M%S%z",
            "%a, %d %b %Y %H:%M:%S %z",
            "%B %-d, %Y at %-I:%M:%S %p UTC%:z",
            "%d.%m.%Y %-H:%M:%S%:z",
        ];
        let mut random = Random::new(5);
        for _ in 0..500 {
            let seconds = random.below(4_000_000_000) as i64;
            let offset = FixedOffset::east_opt(900 * (random.below(100) as i32 - 48)).unwrap();
            let moment = DateTime::from_timestamp(seconds, 0).unwrap();
            for form in forms {
                let text = moment.with_timezone(&offset).format(form).to_string();
                let read = Instant::read(&text).unwrap();
                assert_eq!(read.timestamp(), Some(seconds), "{text}");
                assert_eq!(Instant::read(&read.to_iso_8601()), Ok(read));
            }
        }
    }
}
