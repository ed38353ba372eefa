//! Extracts one service day of a GTFS feed as a timetable snapshot.

mod calendar;
mod feed;
mod nearby;
mod stations;
mod times;
mod trips;

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use chrono::NaiveDate;

pub use self::feed::Feed;
use self::trips::{OrphanRows, Trips, lines, running_trips};
use super::snapshot::{Snapshot, Source};
use super::timetable::{Line, Timetable};
use crate::error::refuse;

/// Which routes to keep.
pub enum Routes<'a> {
    All,
    MetroAndTrams,
    Named(Vec<&'a str>),
}

/// Ids of one kind, and the index that each stands for.
type Index = HashMap<String, usize>;

fn whole_number(text: &str) -> Result<u32, String> {
    let digits = text
        .strip_suffix(".0")
        .or(text.strip_suffix(",0"))
        .unwrap_or(text);
    digits
        .parse()
        .map_err(|_| format!("`{text}` is not a whole number"))
}

pub fn freeze(
    path: &Path,
    name: &str,
    date: Option<NaiveDate>,
    routes: &Routes,
) -> Result<Snapshot> {
    let mut feed = Feed::open(path)?;
    let lines = lines(&mut feed, routes)?;
    let listed @ Trips { date, .. } = running_trips(&mut feed, &lines, date)?;
    let stops = stations::Stops::read(&mut feed)?;
    let mut trips = times::read(&mut feed, &listed, &stops.index)?;
    if trips.is_empty() {
        refuse!("stop_times.txt has no usable trip on {date}");
    }
    let stations = stops.group(&mut trips);
    let lines: Vec<Line> = lines.into_iter().map(|(line, _)| line).collect();
    let source = Source {
        name: name.to_owned(),
        sha256: feed.sha256()?,
        date,
    };
    Ok(Snapshot::new(
        Some(source),
        Timetable::new(&stations, &lines, trips),
    ))
}
