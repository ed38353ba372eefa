//! One frozen day of service.

use std::collections::{BTreeSet, HashMap};

use edgeval_models::random::derive;
use serde::{Deserialize, Serialize};

use super::clock::Time;

const FIRST_TRIP_NUMBER: usize = 100;

/// Stations, lines and trips are known by their index here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timetable {
    pub stations: Vec<Station>,
    pub lines: Vec<Line>,
    pub trips: Vec<Trip>,
}

/// Platforms between which a change takes no time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Station {
    pub name: String,
    /// GTFS stop ids.
    pub stops: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Line {
    pub name: String,
    /// The GTFS route id.
    pub route: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trip {
    pub line: usize,
    pub calls: Vec<StopTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "CallFields", into = "CallFields")]
pub struct StopTime {
    pub station: usize,
    pub arrive: Time,
    pub depart: Time,
    pub board: bool,
    pub alight: bool,
}

/// A call as saved: the station, minutes in and out, and 1 for no boarding plus 2 for no alighting.
type CallFields = (usize, u16, u16, u8);

impl From<CallFields> for StopTime {
    fn from((station, arrive, depart, bans): CallFields) -> Self {
        Self {
            station,
            arrive: Time(arrive),
            depart: Time(depart),
            board: bans & 1 == 0,
            alight: bans & 2 == 0,
        }
    }
}

impl From<StopTime> for CallFields {
    fn from(call: StopTime) -> Self {
        (
            call.station,
            call.arrive.0,
            call.depart.0,
            u8::from(!call.board) + 2 * u8::from(!call.alight),
        )
    }
}

/// Lower case without accents or punctuation, for comparing names.
pub fn plain(name: &str) -> String {
    let ascii = deunicode::deunicode(name).to_lowercase();
    ascii
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// The `used` items in sorted order, and each one's new index by its old.
fn renumber<T: Ord + Clone>(
    items: &[T],
    used: impl Iterator<Item = usize>,
) -> (Vec<T>, HashMap<usize, usize>) {
    let mut order: Vec<usize> = used.collect::<BTreeSet<_>>().into_iter().collect();
    order.sort_by_key(|&old| &items[old]);
    (
        order.iter().map(|&old| items[old].clone()).collect(),
        order.into_iter().zip(0..).collect(),
    )
}

impl Trip {
    /// The calls at which one can get on and go somewhere, with their places in the trip.
    pub fn boardings(&self) -> impl Iterator<Item = (usize, &StopTime)> {
        self.calls[..self.calls.len().saturating_sub(1)]
            .iter()
            .enumerate()
            .filter(|(_, call)| call.board)
    }

    /// Whether it has somewhere to go, and time never runs backwards.
    pub fn is_sound(&self) -> bool {
        self.calls.len() > 1
            && self
                .calls
                .iter()
                .flat_map(|call| [call.arrive, call.depart])
                .is_sorted()
    }
}

impl Timetable {
    /// Drops what no trip uses, and puts the rest in an order that does not depend on the source's.
    /// Trips are then shuffled, so that an id says nothing about a time.
    pub fn new(stations: &[Station], lines: &[Line], mut trips: Vec<Trip>) -> Self {
        let (stations, station_at) = renumber(
            stations,
            trips
                .iter()
                .flat_map(|trip| &trip.calls)
                .map(|call| call.station),
        );
        let (mut lines, line_at) = renumber(lines, trips.iter().map(|trip| trip.line));
        for twins in lines
            .chunk_by_mut(|a, b| a.name == b.name)
            .filter(|twins| twins.len() > 1)
        {
            for line in twins.iter_mut() {
                line.name = format!("{} ({})", line.name, line.route);
            }
        }
        for trip in &mut trips {
            trip.line = line_at[&trip.line];
            for call in &mut trip.calls {
                call.station = station_at[&call.station];
            }
        }
        trips.sort();
        trips.dedup();
        let mut shuffled: Vec<(u64, Trip)> =
            (0..).map(|index| derive(0, index)).zip(trips).collect();
        shuffled.sort();
        Self {
            stations,
            lines,
            trips: shuffled.into_iter().map(|(_, trip)| trip).collect(),
        }
    }

    /// Whether a timetable read from a file can be used without a panic.
    pub fn is_sound(&self) -> bool {
        let known = |trip: &Trip| {
            trip.line < self.lines.len()
                && trip
                    .calls
                    .iter()
                    .all(|call| call.station < self.stations.len())
        };
        !self.trips.is_empty() && self.trips.iter().all(|trip| trip.is_sound() && known(trip))
    }

    pub fn station_id(station: usize) -> String {
        format!("F{}", station + 1)
    }

    pub fn trip_id(trip: usize) -> String {
        format!("C{}", trip + FIRST_TRIP_NUMBER)
    }

    pub fn station(&self, id: &str) -> Option<usize> {
        let station = id
            .strip_prefix('F')?
            .parse::<usize>()
            .ok()?
            .checked_sub(1)?;
        (station < self.stations.len() && Self::station_id(station) == id).then_some(station)
    }

    pub fn trip(&self, id: &str) -> Option<usize> {
        let trip = id
            .strip_prefix('C')?
            .parse::<usize>()
            .ok()?
            .checked_sub(FIRST_TRIP_NUMBER)?;
        (trip < self.trips.len() && Self::trip_id(trip) == id).then_some(trip)
    }

    pub fn lines_at(&self, station: usize) -> BTreeSet<usize> {
        self.trips
            .iter()
            .filter(|trip| trip.calls.iter().any(|call| call.station == station))
            .map(|trip| trip.line)
            .collect()
    }
}
