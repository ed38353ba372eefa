//! An answer as the model writes it, to and from a tool call.

use edgeval_models::chat::{Reply, ToolCall};
use serde_json::{Value, json};

use super::solver::{Journey, Leg};
use super::timetable::Timetable;
use super::words::Prompts;
use crate::types::replies;

/// A leg in ids, which need not be real ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AnswerLeg {
    pub trip: String,
    pub from: String,
    pub to: String,
}

pub enum Answer {
    Itinerary(Vec<AnswerLeg>),
    Impossible,
}

impl AnswerLeg {
    pub fn from_leg(timetable: &Timetable, leg: Leg) -> Self {
        let [from, to] = leg
            .ends(timetable)
            .map(|call| Timetable::station_id(call.station));
        Self {
            trip: Timetable::trip_id(leg.trip),
            from,
            to,
        }
    }

    pub fn from_journey(timetable: &Timetable, journey: &Journey) -> Vec<Self> {
        journey
            .legs
            .iter()
            .map(|&leg| Self::from_leg(timetable, leg))
            .collect()
    }

    pub fn to_json(&self, words: &Prompts) -> Value {
        let keys = &words.arguments;
        json!({&keys.trip: self.trip, &keys.from: self.from, &keys.to: self.to})
    }
}

/// What the flat tool adds to the names of a leg's fields.
fn suffix(leg: usize) -> String {
    if leg == 0 {
        String::new()
    } else {
        format!("_{}", leg + 1)
    }
}

/// The arguments that save these legs.
pub fn arguments(legs: &[AnswerLeg], words: &Prompts) -> Value {
    let keys = &words.arguments;
    if !words.is_flat {
        return json!({&keys.legs: legs.iter().map(|leg| leg.to_json(words)).collect::<Value>()});
    }
    let fields = |(index, leg): (usize, &AnswerLeg)| {
        let fields = [
            (&keys.trip, &leg.trip),
            (&keys.from, &leg.from),
            (&keys.to, &leg.to),
        ];
        fields.map(|(key, id)| (format!("{key}{}", suffix(index)), id.clone()))
    };
    legs.iter().enumerate().flat_map(fields).collect()
}

impl Answer {
    /// `None` for a call that only looks something up.
    pub fn read(call: &ToolCall, words: &Prompts) -> Option<Self> {
        let keys = &words.arguments;
        if call.name != words.tools.save.name {
            return (call.name == words.tools.impossible.name).then_some(Self::Impossible);
        }
        let leg = |fields: &Value, suffix: &str| {
            let id = |key| {
                fields[format!("{key}{suffix}")]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned()
            };
            AnswerLeg {
                trip: id(&keys.trip),
                from: id(&keys.from),
                to: id(&keys.to),
            }
        };
        let arguments = json!(call.arguments);
        Some(Self::Itinerary(if words.is_flat {
            // A later leg is there if any of its fields is filled in.
            let legs = (0..call.arguments.len()).map(|index| leg(&arguments, &suffix(index)));
            legs.enumerate()
                .filter(|(index, leg)| *index == 0 || *leg != AnswerLeg::default())
                .map(|(_, leg)| leg)
                .collect()
        } else {
            arguments[&keys.legs]
                .as_array()?
                .iter()
                .map(|fields| leg(fields, ""))
                .collect()
        }))
    }

    pub fn to_reply(&self, words: &Prompts) -> Reply {
        let Prompts {
            tools,
            arguments: keys,
            ..
        } = words;
        match self {
            Self::Itinerary(legs) => replies::call(&tools.save.name, arguments(legs, words)),
            Self::Impossible => replies::call(
                &tools.impossible.name,
                json!({&keys.reason: words.results.no_departure}),
            ),
        }
    }
}
