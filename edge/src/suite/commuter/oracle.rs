//! An agent that knows where to look, but may use only what the tools have shown it.
//!
//! If a tool hid a needed stop, trip or time, the oracle would give up and fail its task.

use edgeval_models::chat::{Message, Reply};
use serde_json::json;

use super::answer::{Answer, AnswerLeg};
use super::solver::{Query, solve};
use super::timetable::Timetable;
use super::words::Prompts;
use crate::types::replies::{call, say};

/// A call, and the groups of words that must each share a line of its result.
type Step = (Reply, Vec<Vec<String>>);

fn plan(timetable: &Timetable, words: &Prompts, query: &Query) -> Vec<Step> {
    let Prompts {
        tools,
        arguments: keys,
        ..
    } = words;
    let search = |station: usize| {
        let name = &timetable.stations[station].name;
        (
            call(&tools.search.name, json!({&keys.name: name})),
            vec![vec![Timetable::station_id(station)]],
        )
    };
    let mut steps = vec![search(query.from), search(query.to)];
    let Some(journey) = solve(timetable, query) else {
        steps.push((Answer::Impossible.to_reply(words), Vec::new()));
        return steps;
    };
    let legs = AnswerLeg::from_journey(timetable, &journey);
    for (leg, AnswerLeg { trip, from, to }) in journey.legs.iter().zip(legs.clone()) {
        let [on, off] = leg.ends(timetable);
        let leaves = on.depart.to_string();
        let arrives = off.arrive.to_string();
        steps.push((
            call(
                &tools.departures.name,
                json!({&keys.stop: from, &keys.time: leaves}),
            ),
            vec![vec![trip.clone(), leaves.clone()]],
        ));
        steps.push((
            call(&tools.trip.name, json!({&keys.trip: trip})),
            vec![vec![from, leaves], vec![to, arrives]],
        ));
    }
    steps.push((Answer::Itinerary(legs).to_reply(words), Vec::new()));
    steps
}

pub fn next_reply(
    timetable: &Timetable,
    words: &Prompts,
    query: &Query,
    messages: &[Message],
) -> Reply {
    let mut steps = plan(timetable, words, query).into_iter();
    for message in messages {
        let Message::Tool(result) = message else {
            continue;
        };
        let shown = |wanted: &Vec<String>| {
            result.content.lines().any(|line| {
                wanted
                    .iter()
                    .all(|word| line.split([' ', ')']).any(|found| found == word))
            })
        };
        if result.is_error
            || !steps
                .next()
                .is_some_and(|(_, needed)| needed.iter().all(shown))
        {
            return say("The tools did not show what I need.");
        }
    }
    steps
        .next()
        .map_or_else(|| say(&words.results.recorded), |(reply, _)| reply)
}
