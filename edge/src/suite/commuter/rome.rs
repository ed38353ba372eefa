//! Expands the built-in description of Rome's network into a day of trips.

use anyhow::Result;
use serde::Deserialize;

use super::clock::Time;
use super::timetable::{Line, Station, StopTime, Timetable, Trip, plain};

#[derive(Deserialize)]
struct Network {
    service: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    route: String,
    line: String,
    stations: Vec<String>,
    run_seconds: Vec<u32>,
    outward: Departures,
    back: Option<Departures>,
}

#[derive(Deserialize)]
struct Departures {
    headways: Vec<(Time, u32)>,
    last: Time,
}

impl Departures {
    fn seconds(&self) -> Vec<u32> {
        let seconds = |time: Time| u32::from(time.0) * 60;
        let mut all = Vec::new();
        let last = seconds(self.last);
        let mut now = self
            .headways
            .first()
            .map_or(last, |(first, _)| seconds(*first));
        while let Some((_, headway)) = self
            .headways
            .iter()
            .rfind(|(from, _)| seconds(*from) <= now)
        {
            // The last departure takes the place of one that would come just before it.
            if now + headway / 2 > last {
                break;
            }
            all.push(now);
            now += headway;
        }
        all.push(last);
        all
    }
}

fn index_of<T: PartialEq>(items: &mut Vec<T>, item: T) -> usize {
    items
        .iter()
        .position(|known| *known == item)
        .unwrap_or_else(|| {
            items.push(item);
            items.len() - 1
        })
}

pub fn timetable() -> Result<Timetable> {
    let network: Network = toml::from_str(edgeval_prompts::commuter::ROME)?;
    let mut stations = Vec::new();
    let mut lines = Vec::new();
    let mut trips = Vec::new();
    for Service {
        route,
        line,
        stations: names,
        mut run_seconds,
        outward,
        back,
    } in network.service
    {
        let line = index_of(&mut lines, Line { name: line, route });
        let station = |name: String| Station {
            stops: vec![plain(&name).replace(' ', "-")],
            name,
        };
        let mut path: Vec<usize> = names
            .into_iter()
            .map(|name| index_of(&mut stations, station(name)))
            .collect();
        for departures in [Some(outward), back].into_iter().flatten() {
            for mut now in departures.seconds() {
                let calls =
                    path.iter()
                        .zip([&0].into_iter().chain(&run_seconds))
                        .map(|(&station, run)| {
                            now += run;
                            let time = Time::from_seconds(now);
                            StopTime {
                                station,
                                arrive: time,
                                depart: time,
                                board: true,
                                alight: true,
                            }
                        });
                trips.push(Trip {
                    line,
                    calls: calls.collect(),
                });
            }
            path.reverse();
            run_seconds.reverse();
        }
    }
    Ok(Timetable::new(&stations, &lines, trips))
}
