//! Groups a feed's stops into stations.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tracing::warn;

use super::Index;
use super::feed::Feed;
use super::nearby::{Place, clusters};
use crate::input::decimal;
use crate::suite::commuter::timetable::{Station, Trip, plain};

struct Stop {
    id: String,
    name: String,
    place: Option<Place>,
    parent: String,
}

pub struct Stops {
    all: Vec<Stop>,
    pub index: Index,
}

fn degrees(text: &str) -> Result<f64, String> {
    decimal(text).and_then(|value| {
        if value.abs() <= 180.0 {
            Ok(value)
        } else {
            Err(format!("`{text}` is not in degrees"))
        }
    })
}

impl Stops {
    pub fn read(feed: &mut Feed) -> Result<Self> {
        let mut table = feed.required("stops.txt", &["stop_id", "stop_name"])?;
        let [id, name, parent] = table.columns(["stop_id", "stop_name", "parent_station"]);
        let [lat, lon] = [
            ["stop_lat", "latitude", "lat"],
            ["stop_lon", "longitude", "lon"],
        ]
        .map(|names| table.first_of(&names));
        let mut all = Vec::<Stop>::new();
        let mut index = Index::new();
        while let Some(row) = table.next_row()? {
            let stop = Stop {
                id: row.text(id).into(),
                // A tool lists one stop on each line.
                name: row
                    .text(name)
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" "),
                place: row.optional(lat, degrees)?.zip(row.optional(lon, degrees)?),
                parent: row.text(parent).into(),
            };
            if index
                .insert(stop.id.clone(), all.len())
                .is_some_and(|earlier| all[earlier].name != stop.name)
            {
                return Err(row.error(format!(
                    "the stop_id `{}` is used for two different stops",
                    stop.id
                )));
            }
            all.push(stop);
        }
        let mut orphans = all
            .iter()
            .filter(|stop| !stop.parent.is_empty() && !index.contains_key(&stop.parent));
        if let Some(Stop { parent, .. }) = orphans.next() {
            let count = 1 + orphans.count();
            warn!(
                "{count} stops stand alone, since a parent_station such as {parent:?} is not in \
                 stops.txt"
            );
        }
        Ok(Self { all, index })
    }

    /// The stop's parent station, or itself. A boarding area is two steps below its station.
    fn top(&self, stop: usize) -> usize {
        let up = |stop: usize| {
            let parent = &self.all[stop].parent;
            if parent.is_empty() {
                return stop;
            }
            self.index.get(parent).copied().unwrap_or(stop)
        };
        up(up(stop))
    }

    /// The stations that the trips call at. Each call's stop becomes an index into them.
    pub fn group(&self, trips: &mut [Trip]) -> Vec<Station> {
        let used: BTreeSet<usize> = trips
            .iter()
            .flat_map(|trip| &trip.calls)
            .map(|call| call.station)
            .collect();
        let mut by_name: BTreeMap<String, Vec<usize>> = BTreeMap::new();
        for stop in used {
            let name = plain(&self.all[self.top(stop)].name);
            by_name.entry(name).or_default().push(stop);
        }
        let groups = by_name.into_values().flat_map(|namesakes| {
            let place = |&stop: &usize| self.all[self.top(stop)].place;
            let places: Vec<_> = namesakes.iter().map(place).collect();
            let stops = move |cluster: Vec<usize>| {
                cluster.iter().map(|&at| namesakes[at]).collect::<Vec<_>>()
            };
            clusters(&places).into_iter().map(stops)
        });
        let mut stations = Vec::new();
        let mut station_of = vec![0; self.all.len()];
        for mut group in groups {
            group.sort_by_key(|&stop| &self.all[stop].id);
            for &stop in group.iter() {
                station_of[stop] = stations.len();
            }
            let stops = group
                .iter()
                .map(|&stop| self.all[stop].id.clone())
                .collect();
            stations.push(Station {
                name: self.all[self.top(group[0])].name.clone(),
                stops,
            });
        }
        for call in trips.iter_mut().flat_map(|trip| &mut trip.calls) {
            call.station = station_of[call.station];
        }
        stations
    }
}
