//! An answer as the model writes it, to and from a tool call.

use edgeval_models::chat::{Reply, ToolCall};
use serde_json::{Value, json};

use super::solver::{Journey, Leg};
use super::timetable::Timetable;
use super::words::Words;
use crate::scripted;

/// A leg in ids, which need not be real ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    pub trip: String,
    pub from: String,
    pub to: String,
}

pub enum Answer {
    Itinerary(Vec<Written>),
    Impossible,
}

impl Written {
    pub fn from_leg(timetable: &Timetable, leg: Leg) -> Self {
        let [from, to] = leg.ends(timetable).map(|call| Timetable::station_id(call.station));
        Self { trip: Timetable::trip_id(leg.trip), from, to }
    }

    pub fn from_journey(timetable: &Timetable, journey: &Journey) -> Vec<Self> {
        journey.legs.iter().map(|&leg| Self::from_leg(timetable, leg)).collect()
    }

    pub fn to_json(&self, words: &Words) -> Value {
        let keys = &words.arguments;
        json!({&keys.trip: self.trip, &keys.from: self.from, &keys.to: self.to})
    }
}

impl Answer {
    /// `None` for a call that only looks something up.
    pub fn read(call: &ToolCall, words: &Words) -> Option<Self> {
        let keys = &words.arguments;
        if call.name != words.tools.save.name {
            return (call.name == words.tools.impossible.name).then_some(Self::Impossible);
        }
        let leg = |leg: &Value| {
            let [trip, from, to] =
                [&keys.trip, &keys.from, &keys.to].map(|key| leg[key].as_str().unwrap_or_default().to_owned());
            Written { trip, from, to }
        };
        Some(Self::Itinerary(call.arguments.get(&keys.legs)?.as_array()?.iter().map(leg).collect()))
    }

    pub fn to_reply(&self, words: &Words) -> Reply {
        let Words { tools, arguments: keys, .. } = words;
        match self {
            Self::Itinerary(legs) => scripted::call(
                &tools.save.name,
                json!({&keys.legs: legs.iter().map(|leg| leg.to_json(words)).collect::<Value>()}),
            ),
            Self::Impossible => {
                scripted::call(&tools.impossible.name, json!({&keys.reason: words.results.no_departure}))
            }
        }
    }
}
