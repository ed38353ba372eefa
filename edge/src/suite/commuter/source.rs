//! Finds the timetable that the options name: the built-in one, a snapshot, or a feed here or
//! online.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use edgeval_models::digest::sha256;
use edgeval_models::download::{Downloader, ExpectedFile};
use edgeval_models::{bad_input, files};
use tracing::{info, warn};

use super::gtfs::{Feed, Routes, freeze};
use super::rome;
use super::snapshot::Snapshot;
use crate::error::refuse;
use crate::input;
use crate::suite::Options;

const ROME_URL: &str = "https://romamobilita.it/sites/default/files/rome_static_gtfs.zip";
const MAX_DOWNLOAD_BYTES: u64 = 2 << 30;

/// A URL is fetched once, so that running the same command again asks the same tasks.
fn download(url: &str, offline: bool) -> Result<PathBuf> {
    let path = files::cache_folder()
        .join("feeds")
        .join(format!("{}.zip", &sha256(url)[..16]));
    if path.exists() {
        info!(
            "using the feed already in {}; delete that file for a newer one",
            path.display()
        );
    } else if offline {
        refuse!(
            "{url} is not in the cache, and downloads are off; freeze it elsewhere and copy the \
             snapshot here"
        );
    } else {
        Downloader::new(None)?.save(
            url,
            &path,
            &ExpectedFile {
                limit: Some(MAX_DOWNLOAD_BYTES),
                ..ExpectedFile::default()
            },
        )?;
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
    let is_mark = |byte: &&u8| byte.is_ascii_whitespace() || !(1..0x80).contains(*byte);
    read.is_ok() && start.iter().find(|byte| !is_mark(byte)) == Some(&b'{')
}

/// The timetable that the options ask for.
pub fn snapshot(options: &Options) -> Result<Snapshot> {
    let date = options
        .text("date")
        .map(input::date)
        .transpose()
        .map_err(|cause| bad_input!("--set date: {cause}"))?;
    let Some(source) = options.text("gtfs") else {
        if let Some(key) = ["date", "routes", "snapshot"]
            .into_iter()
            .find(|key| options.text(key).is_some())
        {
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
            refuse!(
                "{source} is a snapshot, so its date and routes are fixed; give the feed itself \
                 to choose others"
            );
        }
        return Ok(snapshot);
    }
    let is_rome =
        source == "rome" || (source.eq_ignore_ascii_case("rome") && !Path::new(source).exists());
    let routes = match options.text("routes") {
        Some(names) => Routes::Named(
            names
                .split(',')
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .collect(),
        ),
        None if is_rome => Routes::MetroAndTrams,
        None => Routes::All,
    };
    let source = if is_rome { ROME_URL } else { source };
    let remote = source.starts_with("http://") || source.starts_with("https://");
    let path = if remote {
        download(source, options.offline)?
    } else {
        source.into()
    };
    // A URL's query may hold a key, and a path is nobody else's business.
    let name = source
        .split('?')
        .next()
        .unwrap_or(source)
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let snapshot = freeze(&path, name, date, &routes)
        .map_err(|error| error.context(path.display().to_string()))?;

    let timetable = &snapshot.timetable;
    let day = snapshot
        .source
        .as_ref()
        .map(|source| source.date.to_string());
    info!(
        "froze {} trips and {} stations of {}",
        timetable.trips.len(),
        timetable.stations.len(),
        day.unwrap_or_default()
    );
    match snapshot.write(options.text("snapshot").map(Path::new)) {
        Ok(path) => info!("to reuse them: --set gtfs={}", path.display()),
        Err(error) if options.text("snapshot").is_none() => {
            warn!("the snapshot was not cached: {error}")
        }
        Err(error) => return Err(error),
    }
    Ok(snapshot)
}
