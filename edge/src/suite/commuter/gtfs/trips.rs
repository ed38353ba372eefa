//! `routes.txt` and `trips.txt`: which trips run on the chosen day.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use chrono::NaiveDate;
use edgeval_models::suggest;
use tracing::warn;

use super::calendar::Calendar;
use super::{Feed, Index, Routes, whole_number};
use crate::error::refuse;
use crate::suite::commuter::timetable::Line;

/// Every route, and whether it is wanted.
pub fn lines(feed: &mut Feed, routes: &Routes) -> Result<Vec<(Line, bool)>> {
    let mut table = feed.required("routes.txt", &["route_id"])?;
    let [id, short, long, kind] = table.columns([
        "route_id",
        "route_short_name",
        "route_long_name",
        "route_type",
    ]);
    let mut lines = Vec::new();
    while let Some(row) = table.next_row()? {
        let name = [short, long, id]
            .map(|column| row.text(column))
            .into_iter()
            .find(|name| !name.is_empty());
        let line = Line {
            name: name.unwrap_or_default().into(),
            route: row.text(id).into(),
        };
        let wanted = match routes {
            Routes::MetroAndTrams => {
                matches!(row.required(kind, whole_number)?, 0 | 1 | 400..=405 | 900..=906)
            }
            other => matches!(other, Routes::All),
        };
        lines.push((line, wanted));
    }
    for name in if let Routes::Named(names) = routes {
        &names[..]
    } else {
        &[]
    } {
        // An id wins over another route's name.
        let by_id = lines.iter().any(|(line, _)| line.route == *name);
        let named = |line: &Line| {
            if by_id {
                line.route == *name
            } else {
                line.name.eq_ignore_ascii_case(name)
            }
        };
        if !lines.iter().any(|(line, _)| named(line)) {
            refuse!(
                "routes.txt has no route `{name}`; {}",
                suggest(name, lines.iter().map(|(line, _)| line.route.as_str()))
            );
        }
        for (line, wanted) in lines.iter_mut() {
            *wanted |= named(line);
        }
    }
    Ok(lines)
}

/// Rows whose id is not in the file that should list it. Real feeds have some, so they are no
/// error.
#[derive(Default)]
pub struct OrphanRows {
    count: usize,
    example: Option<String>,
}

impl OrphanRows {
    fn add(&mut self, id: &str, rows: usize) {
        self.count += rows;
        self.example.get_or_insert_with(|| id.to_owned());
    }

    pub fn check(&mut self, trip: &str, listed: &Trips) {
        if !listed.all.contains(trip) {
            self.add(trip, 1);
        }
    }

    pub fn warn(self, file: &str, lacking: &str) {
        if let Some(example) = self.example {
            warn!(
                "{} rows of {file} were left out, since an id such as {example:?} is not in \
                 {lacking}",
                self.count
            );
        }
    }
}

pub struct Trips {
    pub date: NaiveDate,
    /// The line of each trip that runs on that day.
    pub running: Index,
    all: HashSet<String>,
}

pub fn running_trips(
    feed: &mut Feed,
    lines: &[(Line, bool)],
    date: Option<NaiveDate>,
) -> Result<Trips> {
    let mut all = HashSet::new();
    let mut has_twins = false;
    let line_at: HashMap<&str, usize> = lines
        .iter()
        .map(|(line, _)| line.route.as_str())
        .zip(0..)
        .collect();
    let mut by_service: HashMap<String, Vec<(String, usize)>> = HashMap::new();
    let mut table = feed.required("trips.txt", &["route_id", "service_id", "trip_id"])?;
    let [route, service, trip] = table.columns(["route_id", "service_id", "trip_id"]);
    while let Some(row) = table.next_row()? {
        let line = row.required(route, |id| {
            line_at
                .get(id)
                .copied()
                .ok_or_else(|| format!("`{id}` is not in routes.txt"))
        })?;
        if !all.insert(row.text(trip).into_owned()) && !std::mem::replace(&mut has_twins, true) {
            warn!(
                "{}: this trip_id came earlier too, so its times serve for both rows",
                row.place()
            );
        }
        if lines[line].1 {
            by_service
                .entry(row.text(service).into())
                .or_default()
                .push((row.text(trip).into(), line));
        }
    }
    drop(table);
    let calendar = Calendar::read(feed)?;
    let mut strays = OrphanRows::default();
    for (service, trips) in by_service
        .iter()
        .filter(|(service, _)| !calendar.has(service))
    {
        strays.add(service, trips.len());
    }
    strays.warn("trips.txt", "the calendar");
    let mut trips_by_day = BTreeMap::<NaiveDate, usize>::new();
    for (service, trips) in &by_service {
        for day in calendar.days(service) {
            *trips_by_day.entry(day).or_default() += trips.len();
        }
    }
    let (Some(first), Some(last)) = (trips_by_day.keys().next(), trips_by_day.keys().next_back())
    else {
        refuse!("the chosen routes have no trips on any day");
    };
    let busiest = trips_by_day
        .iter()
        .rev()
        .max_by_key(|(_, trips)| **trips)
        .map_or(*first, |(day, _)| *day);
    let date = date.unwrap_or(busiest);
    if !trips_by_day.contains_key(&date) {
        let nearest = trips_by_day
            .keys()
            .min_by_key(|day| (**day - date).abs())
            .unwrap_or(first);
        refuse!(
            "there is no service on {date}; the feed runs from {first} to {last}, and the \
             nearest day with service is {nearest}"
        );
    }
    let running = by_service
        .into_iter()
        .filter(|(service, _)| calendar.days(service).any(|day| day == date));
    Ok(Trips {
        date,
        running: running.flat_map(|(_, trips)| trips).collect(),
        all,
    })
}
