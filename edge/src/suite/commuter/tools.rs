//! The five tools. They keep no state: the answer recorded is read from the transcript.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::clock::Time;
use super::timetable::{Timetable, plain};
use super::words::{Prompts, fill};
use crate::types::{ToolError, Toolbox};

/// Search queries are cut to this many bytes, since fuzzy matching slows with length.
/// Only a model stuck repeating itself writes more.
const MAX_QUERY_LENGTH: usize = 1000;
const MAX_STATIONS: usize = 5;
const DEPARTURES: usize = 8;
/// How alike a name must be, from 0 to 1, to count as a misspelling.
const MIN_SIMILARITY: f64 = 0.85;

pub struct TimetableToolbox<'a> {
    pub timetable: &'a Timetable,
    pub words: &'a Prompts,
}

fn lines_or(lines: Vec<String>, none: &str) -> String {
    if lines.is_empty() {
        none.to_owned()
    } else {
        lines.join("\n")
    }
}

impl TimetableToolbox<'_> {
    fn line_names(&self, station: usize) -> String {
        self.timetable
            .lines_at(station)
            .iter()
            .map(|&line| self.timetable.lines[line].name.as_str())
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Names equal to the query, then those that hold all its words; failing those, near misses.
    fn search(&self, query: &str) -> String {
        let query = plain(&query[..query.floor_char_boundary(MAX_QUERY_LENGTH)]);
        let names: Vec<String> = self
            .timetable
            .stations
            .iter()
            .map(|station| plain(&station.name))
            .collect();
        let matching = |fits: &dyn Fn(&str) -> bool| {
            (0..names.len())
                .filter(|&at| !query.is_empty() && fits(&names[at]))
                .collect::<Vec<_>>()
        };
        let mut found = matching(&|name| query.split(' ').all(|word| name.contains(word)));
        if found.is_empty() {
            found = matching(&|name| {
                format!(" {query} ").contains(&format!(" {name} "))
                    || strsim::jaro_winkler(name, &query) > MIN_SIMILARITY
            });
        }
        found.sort_by_cached_key(|&station| {
            (
                names[station] != query,
                strsim::levenshtein(&names[station], &query),
            )
        });
        let line = |&station: &usize| {
            let id = Timetable::station_id(station);
            let name = &self.timetable.stations[station].name;
            fill(
                &self.words.results.station,
                &[
                    ("id", &id),
                    ("name", name),
                    ("lines", &self.line_names(station)),
                ],
            )
        };
        lines_or(
            found.iter().take(MAX_STATIONS).map(line).collect(),
            &self.words.results.no_station,
        )
    }

    fn departures(&self, id: &str, from: &str, line: &str) -> Result<String, String> {
        let timetable = self.timetable;
        let results = &self.words.results;
        let station = timetable
            .station(id)
            .ok_or_else(|| fill(&results.unknown_station, &[("id", id)]))?;
        let from: Time = from
            .parse()
            .map_err(|_| fill(&results.bad_time, &[("time", from)]))?;
        let mut lines = timetable.lines_at(station);
        lines.retain(|&known| {
            line.is_empty() || timetable.lines[known].name.eq_ignore_ascii_case(line)
        });
        if lines.is_empty() {
            return Err(fill(
                &results.unknown_line,
                &[("line", line), ("lines", &self.line_names(station))],
            ));
        }
        let mut leaving = Vec::new();
        for (index, trip) in timetable
            .trips
            .iter()
            .enumerate()
            .filter(|(_, trip)| lines.contains(&trip.line))
        {
            leaving.extend(
                trip.boardings()
                    .filter(|(_, call)| call.station == station && call.depart >= from)
                    .map(|(_, call)| (call.depart, index)),
            );
        }
        leaving.sort_unstable();
        // Include every departure in the last minute shown, or a model that pages on from the
        // next minute would miss a trip.
        let until = leaving
            .get(DEPARTURES - 1)
            .map_or(Time::END, |(time, _)| *time);
        let line = |&(time, index): &(Time, usize)| {
            let trip = &timetable.trips[index];
            let terminus = trip
                .calls
                .last()
                .map_or("", |call| &timetable.stations[call.station].name);
            let time = time.to_string();
            let id = Timetable::trip_id(index);
            fill(
                &results.departure,
                &[
                    ("time", &time),
                    ("id", &id),
                    ("line", &timetable.lines[trip.line].name),
                    ("terminus", terminus),
                ],
            )
        };
        Ok(lines_or(
            leaving
                .iter()
                .take_while(|(time, _)| *time <= until)
                .map(line)
                .collect(),
            &results.no_departure,
        ))
    }

    fn trip(&self, id: &str) -> Result<String, String> {
        let timetable = self.timetable;
        let results = &self.words.results;
        let trip = &timetable.trips[timetable
            .trip(id)
            .ok_or_else(|| fill(&results.unknown_trip, &[("id", id)]))?];
        let mut lines = vec![fill(
            &results.trip,
            &[("line", &timetable.lines[trip.line].name)],
        )];
        for (at, call) in trip.calls.iter().enumerate() {
            let first = at == 0;
            let last = at + 1 == trip.calls.len();
            let time = if last { call.arrive } else { call.depart };
            let mut parts = vec![
                time.to_string(),
                Timetable::station_id(call.station),
                timetable.stations[call.station].name.clone(),
            ];
            if !first && call.arrive != time {
                parts.push(fill(
                    &results.arrives_earlier,
                    &[("time", &call.arrive.to_string())],
                ));
            }
            if !last && !call.board {
                parts.push(results.no_boarding.clone());
            }
            if !first && !call.alight {
                parts.push(results.no_alighting.clone());
            }
            lines.push(parts.join(" "));
        }
        Ok(lines.join("\n"))
    }
}

#[async_trait]
impl Toolbox for TimetableToolbox<'_> {
    async fn call(
        &mut self,
        name: &str,
        arguments: &Map<String, Value>,
    ) -> Result<String, ToolError> {
        let Prompts {
            tools,
            arguments: keys,
            results,
            ..
        } = self.words;
        let text = |key: &String| {
            arguments
                .get(key)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let answer = if name == tools.search.name {
            Ok(self.search(text(&keys.name)))
        } else if name == tools.departures.name {
            self.departures(text(&keys.stop), text(&keys.time), text(&keys.line))
        } else if name == tools.trip.name {
            self.trip(text(&keys.trip))
        } else {
            // Saving checks nothing, or it would repair the very mistakes being measured.
            Ok(results.recorded.clone())
        };
        answer.map_err(ToolError::Refused)
    }
}
