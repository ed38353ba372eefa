//! Finds the best journey for a query, in one sweep over the trips for each leg allowed.

use serde::{Deserialize, Serialize};

use super::clock::Time;
use super::timetable::{StopTime, Timetable};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    EarliestArrival,
    LatestDeparture,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub from: usize,
    pub to: usize,
    pub objective: Objective,
    pub depart_after: Option<Time>,
    pub arrive_by: Option<Time>,
    /// The only lines allowed.
    pub lines: Option<Vec<usize>>,
    pub max_changes: usize,
}

/// A ride on a trip, between two places in its list of calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg {
    pub trip: usize,
    pub on: usize,
    pub off: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Journey {
    pub legs: Vec<Leg>,
    pub depart: Time,
    pub arrive: Time,
}

impl Leg {
    pub fn ends(self, timetable: &Timetable) -> [StopTime; 2] {
        [self.on, self.off].map(|at| timetable.trips[self.trip].calls[at])
    }
}

impl Query {
    pub fn allows(&self, line: usize) -> bool {
        self.lines
            .as_ref()
            .is_none_or(|lines| lines.contains(&line))
    }
}

/// The best time at which a station is reached, and how.
#[derive(Clone)]
struct Reached {
    time: i32,
    legs: Vec<Leg>,
}

/// The earliest arrival leaving at or after `bound`, or, `backwards`, the latest departure
/// arriving by it. Backwards is the same search with each trip reversed and time negated.
fn search(timetable: &Timetable, query: &Query, bound: Time, backwards: bool) -> Option<Journey> {
    let signed = |time: Time| {
        if backwards {
            -i32::from(time.0)
        } else {
            i32::from(time.0)
        }
    };
    let (start, goal) = if backwards {
        (query.to, query.from)
    } else {
        (query.from, query.to)
    };
    let mut best: Vec<Option<Reached>> = vec![None; timetable.stations.len()];
    best[start] = Some(Reached {
        time: signed(bound),
        legs: Vec::new(),
    });
    for _ in 0..=query.max_changes {
        let before = best.clone();
        for (trip, calls) in timetable
            .trips
            .iter()
            .enumerate()
            .filter(|(_, trip)| query.allows(trip.line))
            .map(|(index, trip)| (index, &trip.calls))
        {
            let mut riding: Option<(usize, &Reached)> = None;
            for step in 0..calls.len() {
                let at = if backwards {
                    calls.len() - 1 - step
                } else {
                    step
                };
                let call = calls[at];
                let on = call.board.then_some(call.depart);
                let off = call.alight.then_some(call.arrive);
                let (enter, leave) = if backwards { (off, on) } else { (on, off) };
                if let (Some((entered, earlier)), Some(time)) = (riding, leave.map(signed))
                    && best[call.station]
                        .as_ref()
                        .is_none_or(|known| time < known.time)
                {
                    let leg = Leg {
                        trip,
                        on: entered.min(at),
                        off: entered.max(at),
                    };
                    best[call.station] = Some(Reached {
                        time,
                        legs: [&earlier.legs[..], &[leg]].concat(),
                    });
                }
                let waiting = before[call.station]
                    .as_ref()
                    .filter(|there| enter.is_some_and(|time| there.time <= signed(time)));
                riding = riding.or(waiting.map(|there| (at, there)));
            }
        }
    }
    let mut legs = best[goal].take()?.legs;
    if backwards {
        legs.reverse();
    }
    Some(Journey {
        depart: legs.first()?.ends(timetable)[0].depart,
        arrive: legs.last()?.ends(timetable)[1].arrive,
        legs,
    })
}

/// The journey with the best time for the objective, and among those the shortest.
pub fn solve(timetable: &Timetable, query: &Query) -> Option<Journey> {
    let after = query.depart_after.unwrap_or(Time(0));
    let by = query.arrive_by.unwrap_or(Time::END);
    let forwards = |time| search(timetable, query, time, false);
    let backwards = |time| search(timetable, query, time, true);
    let journey = match query.objective {
        Objective::EarliestArrival => backwards(forwards(after)?.arrive),
        Objective::LatestDeparture => forwards(backwards(by)?.depart),
    };
    journey.filter(|journey| after <= journey.depart && journey.arrive <= by)
}
