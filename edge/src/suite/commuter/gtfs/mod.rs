//! Freezes one day of a GTFS feed.

mod calendar;
mod feed;
mod stations;
mod times;

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use chrono::NaiveDate;
use edgeval_models::download::{Downloader, Expected};
use edgeval_models::weights::sha256;
use edgeval_models::{bad_input, files, suggest};

use self::calendar::Calendar;
use self::feed::Feed;
use super::rome;
use super::snapshot::{Snapshot, Source};
use super::timetable::{Line, Timetable};
use crate::suite::Options;
use crate::{input, refuse};

const ROME_URL: &str = "https://romamobilita.it/sites/default/files/rome_static_gtfs.zip";
const LARGEST_DOWNLOAD: u64 = 2 << 30;

/// Which routes to keep.
pub enum Routes<'a> {
    All,
    MetroAndTrams,
    Named(Vec<&'a str>),
}

/// Ids of one kind, and the index that each stands for.
type Index = HashMap<String, usize>;

fn whole_number(text: &str) -> Result<u32, String> {
    let digits = text.strip_suffix(".0").or(text.strip_suffix(",0")).unwrap_or(text);
    digits.parse().map_err(|_| format!("`{text}` is not a whole number"))
}

/// Every route, and whether it is wanted.
fn lines(feed: &mut Feed, routes: &Routes) -> Result<Vec<(Line, bool)>> {
    let mut table = feed.required("routes.txt", &["route_id"])?;
    let [id, short, long, kind] = table.columns(["route_id", "route_short_name", "route_long_name", "route_type"]);
    let mut lines = Vec::new();
    while let Some(row) = table.next_row()? {
        let name = [short, long, id].map(|column| row.text(column)).into_iter().find(|name| !name.is_empty());
        let line = Line { name: name.unwrap_or_default().into(), route: row.text(id).into() };
        let wanted = match routes {
            Routes::MetroAndTrams => matches!(row.required(kind, whole_number)?, 0 | 1 | 400..=405 | 900..=906),
            other => matches!(other, Routes::All),
        };
        lines.push((line, wanted));
    }
    for name in if let Routes::Named(names) = routes { &names[..] } else { &[] } {
        // An id wins over another route's name.
        let by_id = lines.iter().any(|(line, _)| line.route == *name);
        let named = |line: &Line| if by_id { line.route == *name } else { line.name.eq_ignore_ascii_case(name) };
        if !lines.iter().any(|(line, _)| named(line)) {
            refuse!(
                "routes.txt has no route `{name}`; {}",
                suggest(name, lines.iter().map(|(line, _)| line.route.as_str()))
            );
        }
        lines.iter_mut().for_each(|(line, wanted)| *wanted |= named(line));
    }
    Ok(lines)
}

/// Rows whose id is not in the file that should list it. Real feeds have some, so they are no error.
#[derive(Default)]
struct Strays {
    count: usize,
    example: Option<String>,
}

impl Strays {
    fn add(&mut self, id: &str, rows: usize) {
        self.count += rows;
        self.example.get_or_insert_with(|| id.to_owned());
    }

    fn check(&mut self, trip: &str, listed: &Trips) {
        if !listed.all.contains(trip) {
            self.add(trip, 1);
        }
    }

    fn warn(self, file: &str, lacking: &str) {
        if let Some(example) = self.example {
            eprintln!(
                "warning: {} rows of {file} were left out, since an id such as {example:?} is not in {lacking}",
                self.count
            );
        }
    }
}

struct Trips {
    date: NaiveDate,
    /// The line of each trip that runs on that day.
    running: Index,
    all: HashSet<String>,
}

fn running_trips(feed: &mut Feed, lines: &[(Line, bool)], date: Option<NaiveDate>) -> Result<Trips> {
    let mut all = HashSet::new();
    let line_at: HashMap<&str, usize> = lines.iter().map(|(line, _)| line.route.as_str()).zip(0..).collect();
    let mut by_service: HashMap<String, Vec<(String, usize)>> = HashMap::new();
    let mut table = feed.required("trips.txt", &["route_id", "service_id", "trip_id"])?;
    let [route, service, trip] = table.columns(["route_id", "service_id", "trip_id"]);
    while let Some(row) = table.next_row()? {
        let line =
            row.required(route, |id| line_at.get(id).copied().ok_or_else(|| format!("`{id}` is not in routes.txt")))?;
        all.insert(row.text(trip).into_owned());
        if lines[line].1 {
            by_service.entry(row.text(service).into()).or_default().push((row.text(trip).into(), line));
        }
    }
    drop(table);
    let calendar = Calendar::read(feed)?;
    let mut strays = Strays::default();
    by_service
        .iter()
        .filter(|(service, _)| !calendar.has(service))
        .for_each(|(service, trips)| strays.add(service, trips.len()));
    strays.warn("trips.txt", "the calendar");
    let mut trips_by_day = std::collections::BTreeMap::<NaiveDate, usize>::new();
    for (service, trips) in &by_service {
        calendar.days(service).for_each(|day| *trips_by_day.entry(day).or_default() += trips.len());
    }
    let (Some(first), Some(last)) = (trips_by_day.keys().next(), trips_by_day.keys().next_back()) else {
        refuse!("the chosen routes have no trips on any day");
    };
    let busiest = trips_by_day.iter().rev().max_by_key(|(_, trips)| **trips).map_or(*first, |(day, _)| *day);
    let date = date.unwrap_or(busiest);
    if !trips_by_day.contains_key(&date) {
        let nearest = trips_by_day.keys().min_by_key(|day| (**day - date).abs()).unwrap_or(first);
        refuse!(
            "there is no service on {date}; the feed runs from {first} to {last}, and the nearest day with service is {nearest}"
        );
    }
    let running = by_service.into_iter().filter(|(service, _)| calendar.days(service).any(|day| day == date));
    Ok(Trips { date, running: running.flat_map(|(_, trips)| trips).collect(), all })
}

pub fn freeze(path: &Path, name: &str, date: Option<NaiveDate>, routes: &Routes) -> Result<Snapshot> {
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
    let source = Source { name: name.to_owned(), sha256: feed.sha256()?, date };
    Ok(Snapshot::new(Some(source), Timetable::new(&stations, &lines, trips)))
}

/// A URL is fetched once, so that running the same command again asks the same tasks.
fn download(url: &str, offline: bool) -> Result<PathBuf> {
    let path = files::cache_folder().join("feeds").join(format!("{}.zip", &sha256(url)[..16]));
    if path.exists() {
        eprintln!("using the feed already in {}; delete that file for a newer one", path.display());
    } else if offline {
        refuse!("{url} is not in the cache, and downloads are off; freeze it elsewhere and copy the snapshot here");
    } else {
        Downloader::new(None)?.save(url, &path, &Expected { limit: Some(LARGEST_DOWNLOAD), ..Expected::default() })?;
        if let Err(error) = Feed::open(&path) {
            std::fs::remove_file(&path)?;
            return Err(error.context(format!("{url} is not a GTFS feed")));
        }
    }
    Ok(path)
}

fn is_snapshot(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    read.is_ok() && String::from_utf8_lossy(&start).trim_start_matches('\u{feff}').trim_start().starts_with('{')
}

/// The timetable that the options ask for.
pub fn snapshot(options: &Options) -> Result<Snapshot> {
    let date = options.text("date").map(input::date).transpose().map_err(|cause| bad_input!("--set date: {cause}"))?;
    let Some(source) = options.text("gtfs") else {
        if let Some(key) = ["date", "routes", "snapshot"].into_iter().find(|key| options.text(key).is_some()) {
            refuse!("--set {key} needs a feed; add --set gtfs=ZIP, or --set gtfs=rome");
        }
        return Ok(Snapshot::new(None, rome::timetable()?));
    };
    if is_snapshot(Path::new(source)) {
        let snapshot = Snapshot::read(Path::new(source))?;
        let frozen = snapshot.source.as_ref().map(|source| source.date);
        if date.is_some_and(|date| Some(date) != frozen)
            || options.text("routes").is_some()
            || options.text("snapshot").is_some()
        {
            refuse!("{source} is a snapshot, so its date and routes are fixed; give the feed itself to choose others");
        }
        return Ok(snapshot);
    }
    let routes = match options.text("routes") {
        Some(names) => Routes::Named(names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()),
        None if source == "rome" => Routes::MetroAndTrams,
        None => Routes::All,
    };
    let source = if source == "rome" { ROME_URL } else { source };
    let remote = source.starts_with("http://") || source.starts_with("https://");
    let path = if remote { download(source, options.offline)? } else { source.into() };
    // A URL's query may hold a key, and a path is nobody else's business.
    let name = source.split('?').next().unwrap_or(source).trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let snapshot = freeze(&path, name, date, &routes).map_err(|error| error.context(path.display().to_string()))?;

    let (timetable, day) = (&snapshot.timetable, snapshot.source.as_ref().map(|source| source.date.to_string()));
    eprintln!(
        "froze {} trips and {} stations of {}",
        timetable.trips.len(),
        timetable.stations.len(),
        day.unwrap_or_default()
    );
    match snapshot.write(options.text("snapshot").map(Path::new)) {
        Ok(path) => eprintln!("to reuse them: --set gtfs={}", path.display()),
        Err(error) if options.text("snapshot").is_none() => eprintln!("warning: the snapshot was not cached: {error}"),
        Err(error) => return Err(error),
    }
    Ok(snapshot)
}
