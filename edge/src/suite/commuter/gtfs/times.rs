//! `stop_times.txt` and `frequencies.txt`, for the trips of one day.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use tracing::warn;

use super::feed::Feed;
use super::{Index, OrphanRows, Trips, whole_number};
use crate::error::refuse;
use crate::suite::commuter::clock::{self, Time};
use crate::suite::commuter::timetable::{StopTime, Trip};

const DAY: u32 = 24 * 3600;
/// The limit on one day's calls. Rome with its buses has about a million.
const MAX_CALLS: usize = 20_000_000;
/// A trip with this many stop times keeps its spare `Vec` capacity. Otherwise a file
/// that interleaves trips would shrink and regrow it again and again.
const LONG_TRIP: usize = 500;

struct Visit {
    sequence: u32,
    stop: u32,
    /// Seconds in and out, where the feed gives them.
    times: Option<[u32; 2]>,
    board: bool,
    alight: bool,
}

type VisitsByTrip<'a> = HashMap<&'a str, Vec<Visit>>;

/// A spreadsheet may save a time as a fraction of a day, which `8.40` cannot be told from.
fn seconds(text: &str) -> Result<u32, String> {
    if text.contains('.') && text.parse::<f64>().is_ok() {
        return Err(format!(
            "`{text}` could be a time or a number; write it as HH:MM:SS"
        ));
    }
    clock::seconds(text)
}

/// Parses `pickup_type` or `drop_off_type`: 1 is not available; 2 and 3 are on request.
fn is_allowed(text: &str) -> Result<bool, String> {
    whole_number(text)
        .ok()
        .filter(|kind| *kind <= 3)
        .map(|kind| kind != 1)
        .ok_or_else(|| format!("`{text}` is not 0 to 3"))
}

/// The visits of each trip that has a timetable, and the trips that run on demand in an area.
fn visits<'a>(
    feed: &mut Feed,
    listed: &'a Trips,
    stops: &Index,
) -> Result<(VisitsByTrip<'a>, BTreeSet<&'a str>)> {
    let names = [
        "trip_id",
        "stop_id",
        "stop_sequence",
        "arrival_time",
        "departure_time",
    ];
    let mut table = feed.required("stop_times.txt", &names)?;
    let [trip, stop, sequence, arrival, departure] = table.columns(names);
    let [pickup, drop_off] = table.columns(["pickup_type", "drop_off_type"]);
    let areas = table.columns(["location_id", "location_group_id"]);
    let mut on_demand = BTreeSet::new();
    let mut by_trip = HashMap::<&str, Vec<Visit>>::new();
    let mut count = 0;
    let mut strays = OrphanRows::default();
    let mut last_trip = None;
    while let Some(row) = table.next_row()? {
        let id = row.text(trip);
        let Some((trip, _)) = listed.running.get_key_value(&*id) else {
            strays.check(&id, listed);
            continue;
        };
        if row.text(stop).is_empty() && areas.iter().any(|area| !row.text(*area).is_empty()) {
            on_demand.insert(trip.as_str());
            continue;
        }
        let arrive = row.optional(arrival, seconds)?;
        let depart = row.optional(departure, seconds)?;
        // A trip's rows are usually contiguous, so shrink its `Vec` when the next trip starts.
        // Unused capacity would otherwise be a third of peak memory.
        if let Some(done) = last_trip
            .replace(trip)
            .filter(|last| *last != trip)
            .and_then(|last| by_trip.get_mut(last.as_str()))
        {
            done.shrink_to(if done.len() < LONG_TRIP {
                0
            } else {
                usize::MAX
            });
        }
        by_trip.entry(trip).or_default().push(Visit {
            sequence: row.required(sequence, whole_number)?,
            stop: row
                .required(stop, |id| {
                    stops
                        .get(id)
                        .ok_or_else(|| format!("`{id}` is not in stops.txt"))
                })?
                .to_owned() as u32,
            times: arrive
                .or(depart)
                .zip(depart.or(arrive))
                .map(<[u32; 2]>::from),
            board: row.optional(pickup, is_allowed)? != Some(false),
            alight: row.optional(drop_off, is_allowed)? != Some(false),
        });
        count += 1;
        check_size(count)?;
    }
    strays.warn("stop_times.txt", "trips.txt");
    by_trip.retain(|trip, _| !on_demand.contains(trip));
    if let Some(example) = on_demand.first() {
        warn!(
            "{} trips were left out, such as {example:?}: they run on demand, in an area and not \
             from stop to stop",
            on_demand.len()
        );
    }
    Ok((by_trip, on_demand))
}

fn check_size(calls: usize) -> Result<()> {
    if calls > MAX_CALLS {
        refuse!("the day has over {MAX_CALLS} stop times; choose some lines with --set routes");
    }
    Ok(())
}

/// The start times of trips that are given as a headway.
fn starts(
    feed: &mut Feed,
    listed: &Trips,
    visits: &VisitsByTrip,
) -> Result<HashMap<String, Vec<u32>>> {
    let names = ["trip_id", "start_time", "end_time", "headway_secs"];
    let mut starts = HashMap::<String, Vec<u32>>::new();
    let Some(mut table) = feed.optional("frequencies.txt", &names)? else {
        return Ok(starts);
    };
    let [trip, start, end, headway] = table.columns(names);
    let mut count = 0;
    let mut strays = OrphanRows::default();
    while let Some(row) = table.next_row()? {
        strays.check(&row.text(trip), listed);
        let Some(visits) = visits.get(&*row.text(trip)) else {
            continue;
        };
        let headway = row.required(headway, whole_number)?;
        if headway == 0 {
            return Err(row.error("headway_secs is 0"));
        }
        let start = row.required(start, seconds)?;
        let end = row.required(end, seconds)?;
        let end = if end + DAY / 2 < start {
            end + DAY
        } else {
            end
        };
        if end < start {
            return Err(row.error("end_time is before start_time"));
        }
        let times = (start..end).step_by(headway as usize);
        count += times.len() * visits.len();
        check_size(count)?;
        starts
            .entry(row.text(trip).into())
            .or_default()
            .extend(times);
    }
    strays.warn("frequencies.txt", "trips.txt");
    Ok(starts)
}

/// A time for every visit: blanks are spread evenly between their neighbours, and a clock that
/// wraps at midnight goes on past 24:00. `None` if an end is blank or time runs backwards.
fn complete(visits: &[Visit]) -> Option<Vec<[u32; 2]>> {
    let mut all = Vec::<[u32; 2]>::new();
    let mut latest = 0;
    for (index, mut times) in visits
        .iter()
        .enumerate()
        .filter_map(|(index, visit)| Some((index, visit.times?)))
    {
        let left = latest;
        for time in &mut times {
            if *time + DAY / 2 < latest {
                *time += DAY;
            }
            if *time < latest {
                return None;
            }
            latest = *time;
        }
        let blanks = (index - all.len()) as u64;
        let gap = u64::from(times[0] - left);
        if all.is_empty() && blanks > 0 {
            return None;
        }
        all.extend((1..=blanks).map(|step| [left + (gap * step / (blanks + 1)) as u32; 2]));
        all.push(times);
    }
    (all.len() == visits.len() && all.len() > 1).then_some(all)
}

/// The trips, whose calls are at indexes of `stops` until those are grouped into stations.
pub fn read(feed: &mut Feed, listed: &Trips, stops: &Index) -> Result<Vec<Trip>> {
    let running = &listed.running;
    let (by_trip, on_demand) = visits(feed, listed, stops)?;
    let starts = starts(feed, listed, &by_trip)?;
    let mut unusable: Vec<&str> = running
        .keys()
        .map(String::as_str)
        .filter(|id| !by_trip.contains_key(id) && !on_demand.contains(id))
        .collect();
    let mut trips = Vec::new();
    for (id, mut visits) in by_trip {
        visits.sort_by_key(|visit| visit.sequence);
        visits.dedup_by_key(|visit| (visit.sequence, visit.stop, visit.times));
        let has_order = visits.is_sorted_by(|a, b| a.sequence < b.sequence);
        let times = if has_order { complete(&visits) } else { None };
        let Some(times) = times else {
            unusable.push(id);
            continue;
        };
        let written_start = times[0][1];
        for start in starts.get(id).map_or(&[written_start][..], Vec::as_slice) {
            let call = |(visit, times): (&Visit, &[u32; 2])| {
                let [arrive, depart] = times
                    .map(|time| Time::from_seconds((time + start).saturating_sub(written_start)));
                StopTime {
                    station: visit.stop as usize,
                    arrive,
                    depart,
                    board: visit.board,
                    alight: visit.alight,
                }
            };
            trips.push(Trip {
                line: running[id],
                calls: visits.iter().zip(&times).map(call).collect(),
            });
        }
    }
    if let Some(example) = unusable.iter().min() {
        warn!(
            "{} trips were left out, such as {example:?}: they have under two stops, two with \
             one stop_sequence, no time at an end, or times that run backwards",
            unusable.len(),
        );
    }
    Ok(trips)
}
