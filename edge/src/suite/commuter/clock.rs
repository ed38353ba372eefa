//! Times of one service day, which runs past midnight.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// No trip of one service day runs for a week.
const MAX_HOURS: u32 = 7 * 24;

/// Minutes since the day began. It reads `HH:MM`, and `24:10` after midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Time(pub u16);

/// Seconds from `H:MM` or `H:MM:SS`, with AM or PM if a spreadsheet has added it.
pub fn seconds(text: &str) -> Result<u32, String> {
    let half = text
        .len()
        .checked_sub(2)
        .and_then(|at| text.split_at_checked(at));
    let afternoon = half.and_then(|(_, half)| {
        ["am", "pm"]
            .iter()
            .position(|name| half.eq_ignore_ascii_case(name))
    });
    let clock = match half {
        Some((clock, _)) if afternoon.is_some() => clock,
        _ => text,
    };
    let mut parts = clock
        .trim()
        .split([':', '.'])
        .map(|part| part.parse::<u32>().ok());
    match (
        parts.next(),
        parts.next(),
        parts.next().unwrap_or(Some(0)),
        parts.next(),
    ) {
        (
            Some(Some(hours @ ..MAX_HOURS)),
            Some(Some(minutes @ ..60)),
            Some(seconds @ ..60),
            None,
        ) if afternoon.is_none() || hours <= 12 => Ok(afternoon
            .map_or(hours, |half| hours % 12 + 12 * half as u32)
            * 3600
            + minutes * 60
            + seconds),
        _ => Err(format!("`{text}` is not a time as HH:MM or HH:MM:SS")),
    }
}

impl Time {
    pub const END: Self = Self(u16::MAX);

    /// Cuts to the minute.
    pub fn from_seconds(seconds: u32) -> Self {
        u16::try_from(seconds / 60).map_or(Self::END, Self)
    }

    pub fn plus(self, minutes: i16) -> Self {
        Self(self.0.saturating_add_signed(minutes))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:02}:{:02}", self.0 / 60, self.0 % 60)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        seconds(text).map(Self::from_seconds)
    }
}

impl From<Time> for String {
    fn from(time: Time) -> Self {
        time.to_string()
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
