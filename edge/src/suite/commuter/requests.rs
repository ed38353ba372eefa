//! Samples journey queries from a timetable, and renders them as user prompts.

use std::collections::HashMap;

use edgeval_models::random::Random;

use super::clock::Time;
use super::solver::Objective::{EarliestArrival, LatestDeparture};
use super::solver::{Query, solve};
use super::timetable::{StopTime, Timetable, plain};
use super::words::{Prompts, fill};

const ATTEMPTS: usize = 200;
const DAY: i16 = 24 * 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    First,
    Deadline,
    FirstOnLine,
    DeadlineOnLine,
    Last,
    Window,
    FirstWithChange,
    DeadlineWithChange,
    LineMissesStop,
    OutsideService,
}

use Kind::*;

/// Requests take these kinds in turn. Possible ones name lines and windows too, so that the
/// wording does not give away the impossible ones.
pub const KINDS: [Kind; 10] = [
    First,
    Deadline,
    Last,
    Window,
    FirstWithChange,
    LineMissesStop,
    FirstOnLine,
    DeadlineWithChange,
    DeadlineOnLine,
    OutsideService,
];

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            First => "first",
            Deadline => "deadline",
            FirstOnLine => "first-on-line",
            DeadlineOnLine => "deadline-on-line",
            Last => "last",
            Window => "window",
            FirstWithChange => "first-with-change",
            DeadlineWithChange => "deadline-with-change",
            LineMissesStop => "line-misses-stop",
            OutsideService => "outside-service",
        }
    }

    /// What to ask instead on a network that has no such request, like one with a single line.
    fn simpler(self) -> Option<Self> {
        match self {
            First => None,
            DeadlineWithChange => Some(Deadline),
            LineMissesStop => Some(OutsideService),
            _ => Some(First),
        }
    }
}

/// What a commuter asks, in words and as the solver takes it.
pub struct Request {
    pub id: String,
    pub kind: &'static str,
    pub prompt: String,
    pub query: Query,
}

pub struct Generator<'a> {
    timetable: &'a Timetable,
    /// Whether a station's name is its alone. Only those can be asked for.
    nameable: Vec<bool>,
    /// The trips that call at each station.
    calling: Vec<Vec<usize>>,
}

impl<'a> Generator<'a> {
    pub fn new(timetable: &'a Timetable) -> Self {
        let mut uses: HashMap<String, usize> = HashMap::new();
        for station in &timetable.stations {
            *uses.entry(plain(&station.name)).or_default() += 1;
        }
        uses.insert(String::new(), 0);
        let mut calling = vec![Vec::new(); timetable.stations.len()];
        for (index, trip) in timetable.trips.iter().enumerate() {
            for (_, call) in trip.boardings() {
                calling[call.station].push(index);
            }
        }
        Self {
            timetable,
            nameable: timetable
                .stations
                .iter()
                .map(|station| uses[&plain(&station.name)] == 1)
                .collect(),
            calling,
        }
    }

    /// A random stop of the trip after position `at`.
    fn later_call(&self, trip: usize, at: usize, random: &mut Random) -> Option<StopTime> {
        random
            .pick(&self.timetable.trips[trip].calls[at + 1..])
            .copied()
    }

    /// A station that another line reaches from `station`.
    fn beyond(&self, station: usize, line: usize, random: &mut Random) -> Option<usize> {
        let others: Vec<usize> = self.calling[station]
            .iter()
            .copied()
            .filter(|&trip| self.timetable.trips[trip].line != line)
            .collect();
        let trip = *random.pick(&others)?;
        let at = self.timetable.trips[trip]
            .calls
            .iter()
            .position(|call| call.station == station)?;
        Some(self.later_call(trip, at, random)?.station)
    }

    /// A query built around a real ride, if that turns out to be of this kind.
    fn attempt(&self, kind: Kind, random: &mut Random) -> Option<Query> {
        let timetable = self.timetable;
        let index = random.below(timetable.trips.len());
        let trip = &timetable.trips[index];
        let at = random.below(trip.calls.len() - 1);
        let on = trip.calls[at];
        let off = self.later_call(index, at, random)?;
        let mut slack =
            |least: i16, most: i16| least + random.below((most - least) as usize + 1) as i16;
        let after = Some(on.depart.plus(-slack(0, 6)));
        let by = Some(off.arrive.plus(slack(0, 6)));
        let night = Time(0).plus(10 * slack(9, 20));
        let wide = slack(15, 40);
        let latest = slack(0, 1) == 1;
        let window = if latest {
            LatestDeparture
        } else {
            EarliestArrival
        };
        let (objective, depart_after, arrive_by) = match kind {
            First | FirstOnLine | FirstWithChange | LineMissesStop => {
                (EarliestArrival, after, None)
            }
            Deadline | DeadlineOnLine => (LatestDeparture, None, by),
            DeadlineWithChange => (LatestDeparture, None, by.map(|by| by.plus(wide + 20))),
            Last => (LatestDeparture, None, None),
            Window => (window, after, by.map(|by| by.plus(wide))),
            OutsideService => (window, Some(night), Some(night.plus(60 + wide))),
        };
        let elsewhere = matches!(kind, FirstWithChange | DeadlineWithChange | LineMissesStop);
        let to = if elsewhere {
            self.beyond(off.station, trip.line, random)?
        } else {
            off.station
        };
        let lines =
            matches!(kind, FirstOnLine | DeadlineOnLine | LineMissesStop).then(|| vec![trip.line]);
        let max_changes = usize::from(matches!(kind, FirstWithChange | DeadlineWithChange));
        let query = Query {
            from: on.station,
            to,
            objective,
            depart_after,
            arrive_by,
            lines,
            max_changes,
        };
        if query.from == to || !self.nameable[query.from] || !self.nameable[to] {
            return None;
        }
        let possible = |query: &Query| solve(timetable, query).is_some();
        let direct_at_any_time = || {
            possible(&Query {
                depart_after: None,
                arrive_by: None,
                max_changes: 0,
                ..query.clone()
            })
        };
        let fits = match kind {
            FirstWithChange | DeadlineWithChange => !direct_at_any_time() && possible(&query),
            LineMissesStop => !timetable.lines_at(to).contains(&trip.line),
            OutsideService => {
                // 02:00 may be read as tonight's 26:00, so neither reading may have a journey.
                let tonight = |time: Option<Time>| time.map(|time| time.plus(DAY));
                let later = Query {
                    depart_after: tonight(depart_after),
                    arrive_by: tonight(arrive_by),
                    ..query.clone()
                };
                direct_at_any_time() && !possible(&query) && !possible(&later)
            }
            _ => possible(&query),
        };
        fits.then_some(query)
    }

    /// A query of this kind, or of a simpler one; `None` if the timetable allows none at all.
    pub fn draw(&self, kind: Kind, random: &mut Random) -> Option<(Kind, Query)> {
        let found = (0..ATTEMPTS).find_map(|_| self.attempt(kind, random));
        found
            .map(|query| (kind, query))
            .or_else(|| self.draw(kind.simpler()?, random))
    }
}

pub fn word(timetable: &Timetable, words: &Prompts, query: &Query, random: &mut Random) -> String {
    let requests = &words.requests;
    let goal = match (query.objective, query.depart_after, query.arrive_by) {
        (EarliestArrival, _, None) => &requests.first,
        (EarliestArrival, _, Some(_)) => &requests.window_first,
        (LatestDeparture, _, None) => &requests.last,
        (LatestDeparture, None, Some(_)) => &requests.deadline,
        (LatestDeparture, Some(_), Some(_)) => &requests.window_last,
    };
    let changes = if query.max_changes == 0 {
        &requests.direct
    } else {
        &requests.one_change
    };
    let line = query
        .lines
        .iter()
        .flatten()
        .next()
        .map(|&line| timetable.lines[line].name.as_str());
    let [after, by] = [query.depart_after, query.arrive_by]
        .map(|time| time.map(String::from).unwrap_or_default());
    let [from, to] =
        [query.from, query.to].map(|station| timetable.stations[station].name.as_str());
    let values = [
        ("from", from),
        ("to", to),
        ("after", &after),
        ("by", &by),
        ("line", line.unwrap_or_default()),
    ];
    let sentences = [goal, changes]
        .into_iter()
        .chain(line.map(|_| &requests.line));
    sentences
        .filter_map(|wordings| random.pick(wordings))
        .map(|wording| fill(wording, &values))
        .collect::<Vec<_>>()
        .join(" ")
}
