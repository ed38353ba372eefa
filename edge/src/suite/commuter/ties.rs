//! Lists every optimal itinerary, so that diagnosis can compare a wrong answer with the
//! closest right one.

use super::answer::AnswerLeg;
use super::clock::Time;
use super::solver::{Leg, Objective, Query, solve};
use super::timetable::Timetable;

/// The cap on itineraries listed, since a dense network can have very many optimal ones.
const MOST: usize = 500;

/// Those with at most one change, which is all that a request allows. The gold one is first.
pub fn all(timetable: &Timetable, query: &Query) -> Vec<Vec<AnswerLeg>> {
    let Some(gold) = solve(timetable, query) else {
        return Vec::new();
    };
    // Nothing beats the best time, so any journey within these bounds has it.
    let window = match query.objective {
        Objective::EarliestArrival => query.depart_after.unwrap_or(Time(0))..=gold.arrive,
        Objective::LatestDeparture => gold.depart..=query.arrive_by.unwrap_or(Time::END),
    };
    let mut from_start = Vec::new();
    let mut to_end = Vec::new();
    for (index, trip) in timetable
        .trips
        .iter()
        .enumerate()
        .filter(|(_, trip)| query.allows(trip.line))
    {
        for (on, start) in trip
            .boardings()
            .filter(|(_, call)| window.contains(&call.depart))
        {
            for (off, end) in trip.calls.iter().enumerate().skip(on + 1) {
                if end.alight && end.station != start.station && window.contains(&end.arrive) {
                    let leg = Leg {
                        trip: index,
                        on,
                        off,
                    };
                    if start.station == query.from {
                        from_start.push((leg, end));
                    }
                    if end.station == query.to {
                        to_end.push((leg, start));
                    }
                }
            }
        }
    }
    let direct = from_start
        .iter()
        .filter(|(_, end)| end.station == query.to)
        .map(|(leg, _)| vec![*leg]);
    let first_legs = if query.max_changes > 0 {
        &from_start[..]
    } else {
        &[]
    };
    let changing = first_legs.iter().flat_map(|(first, end)| {
        let onward = to_end
            .iter()
            .filter(|(_, start)| start.station == end.station && end.arrive <= start.depart);
        onward.map(|(second, _)| vec![*first, *second])
    });
    let others = direct.chain(changing).filter(|legs| *legs != gold.legs);
    let written = |legs: Vec<Leg>| {
        legs.into_iter()
            .map(|leg| AnswerLeg::from_leg(timetable, leg))
            .collect()
    };
    [gold.legs.clone()]
        .into_iter()
        .chain(others)
        .take(MOST)
        .map(written)
        .collect()
}
