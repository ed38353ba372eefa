//! The values of `format` that are checked, which are the same under every draft.

use chrono::NaiveTime;

/// Each with a value that has it.
const CHECKED: [(&str, &str); 9] = [
    ("date", "2026-01-15"),
    ("date-time", "2026-01-15T10:00:00Z"),
    ("duration", "PT1H"),
    ("email", "someone@example.org"),
    ("ipv4", "192.0.2.1"),
    ("ipv6", "2001:db8::1"),
    ("time", "10:00:00Z"),
    ("uri", "https://example.org/"),
    ("uuid", "00000000-0000-4000-8000-000000000000"),
];

/// A value of a format that is checked; `None` for any other format.
pub(super) fn example(format: &str) -> Option<&'static str> {
    let found = CHECKED.iter().find(|(name, _)| *name == format);
    found.map(|(_, example)| *example)
}

/// The standard demands an offset from UTC, but Pydantic and Zod write `time` for a time of day
/// that has none.
pub(super) fn is_time(text: &str) -> bool {
    let on_a_day = format!("2026-01-15T{text}");
    chrono::DateTime::parse_from_rfc3339(&on_a_day).is_ok()
        || (text.len() >= 8 && NaiveTime::parse_from_str(text, "%H:%M:%S%.f").is_ok())
}
