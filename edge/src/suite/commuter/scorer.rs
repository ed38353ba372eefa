//! Judges the last answer recorded. Any valid itinerary with the best time passes.

use super::answer::{Answer, AnswerLeg};
use super::clock::Time;
use super::solver::{Objective, Query, solve};
use super::timetable::{StopTime, Timetable};

/// The ways to ride one leg. A trip that loops can offer several.
fn rides(
    timetable: &Timetable,
    query: &Query,
    leg: &AnswerLeg,
) -> Result<Vec<[StopTime; 2]>, String> {
    let station = |id: &String| {
        timetable
            .station(id)
            .ok_or_else(|| format!("`{id}` is not a stop id"))
    };
    let trip = &timetable.trips[timetable
        .trip(&leg.trip)
        .ok_or_else(|| format!("`{}` is not a trip id", leg.trip))?];
    let from = station(&leg.from)?;
    let to = station(&leg.to)?;
    let name = |station: usize| &timetable.stations[station].name;
    if from == to {
        return Err(format!("it goes from {0} to {0}", name(from)));
    }
    if !query.allows(trip.line) {
        return Err(format!(
            "line {} is not allowed",
            timetable.lines[trip.line].name
        ));
    }
    if let Some(missed) = [from, to]
        .into_iter()
        .find(|&station| trip.calls.iter().all(|call| call.station != station))
    {
        return Err(format!("{} does not call at {}", leg.trip, name(missed)));
    }
    let mut rides = Vec::new();
    for (at, on) in trip.boardings().filter(|(_, call)| call.station == from) {
        rides.extend(
            trip.calls[at + 1..]
                .iter()
                .filter(|off| off.station == to && off.alight)
                .map(|off| [*on, *off]),
        );
    }
    if rides.is_empty() {
        return Err(format!(
            "{} takes nobody from {} to {}",
            leg.trip,
            name(from),
            name(to)
        ));
    }
    Ok(rides)
}

/// Every departure and arrival time that the itinerary can have within the query's limits.
fn times(
    timetable: &Timetable,
    query: &Query,
    legs: &[AnswerLeg],
) -> Result<Vec<[Time; 2]>, String> {
    let name = |station: usize| &timetable.stations[station].name;
    if legs.is_empty() {
        return Err("the itinerary has no legs".into());
    }
    if legs.len() > query.max_changes + 1 {
        return Err(format!(
            "the itinerary has {} legs, and the request allows {}",
            legs.len(),
            query.max_changes + 1
        ));
    }
    let mut here = query.from;
    let mut times = Vec::<[Time; 2]>::new();
    for (number, leg) in (1..).zip(legs) {
        let rides = rides(timetable, query, leg).map_err(|why| format!("leg {number}: {why}"))?;
        let [on, off] = rides[0];
        if on.station != here {
            return Err(format!(
                "leg {number} starts at {}, but the traveller is at {}",
                name(on.station),
                name(here)
            ));
        }
        let joined = |[on, off]: &[StopTime; 2]| match number {
            1 => Some([on.depart, off.arrive]),
            // Of the ways to make this connection, leaving latest is never worse.
            _ => times
                .iter()
                .filter(|[_, arrive]| *arrive <= on.depart)
                .map(|[depart, _]| [*depart, off.arrive])
                .max(),
        };
        let next: Vec<[Time; 2]> = rides.iter().filter_map(joined).collect();
        if next.is_empty() {
            return Err(format!(
                "leg {number} leaves at {}, before the leg before it arrives at {}",
                on.depart, times[0][1]
            ));
        }
        here = off.station;
        times = next;
    }
    if here != query.to {
        return Err(format!(
            "the itinerary ends at {}, not at {}",
            name(here),
            name(query.to)
        ));
    }
    let after = query.depart_after.unwrap_or(Time(0));
    let by = query.arrive_by.unwrap_or(Time::END);
    let [depart, arrive] = times[0];
    times.retain(|&[depart, arrive]| after <= depart && arrive <= by);
    match times.is_empty() {
        true if depart < after => Err(format!("it leaves at {depart}, before {after}")),
        true => Err(format!("it arrives at {arrive}, after {by}")),
        false => Ok(times),
    }
}

/// Why the answer is right, or why it is wrong.
pub fn judge(
    timetable: &Timetable,
    query: &Query,
    answer: Option<Answer>,
) -> Result<String, String> {
    let (legs, gold) = match (answer, solve(timetable, query)) {
        (None, _) => return Err("no answer was recorded".into()),
        (Some(Answer::Impossible), None) => return Ok("rightly reported as impossible".into()),
        (Some(Answer::Impossible), Some(gold)) => {
            return Err(format!(
                "reported as impossible, but a journey leaves at {} and arrives at {}",
                gold.depart, gold.arrive
            ));
        }
        (Some(Answer::Itinerary(_)), None) => {
            return Err("an itinerary was saved, but the request is impossible".into());
        }
        (Some(Answer::Itinerary(legs)), Some(gold)) => (legs, gold),
    };
    let times = times(timetable, query, &legs)?.into_iter();
    let (verb, time, best) = match query.objective {
        Objective::EarliestArrival => (
            "arrives",
            times.map(|[_, arrive]| arrive).min(),
            gold.arrive,
        ),
        Objective::LatestDeparture => {
            ("leaves", times.map(|[depart, _]| depart).max(), gold.depart)
        }
    };
    match time.filter(|time| *time != best) {
        Some(time) => Err(format!(
            "it is valid but {verb} at {time}; the best {verb} at {best}"
        )),
        None => Ok(format!(
            "it is valid and {verb} at {best}, which is the best"
        )),
    }
}
