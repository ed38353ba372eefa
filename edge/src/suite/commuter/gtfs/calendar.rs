//! The days on which each service runs.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use chrono::{Datelike, NaiveDate};
use tracing::warn;

use super::feed::Feed;
use super::whole_number;
use crate::error::refuse;
use crate::input::date;

const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
/// Feeds write "until further notice" as a far-off year. Thirty years of it are enough.
const MAX_DAYS: usize = 30 * 366;
/// The limit on those days over all services.
const MAX_SERVICE_DAYS: usize = 200_000_000;

#[derive(Default)]
struct Service {
    /// First day, last day, and whether it runs on each weekday.
    weekly: Vec<(NaiveDate, NaiveDate, [bool; 7])>,
    /// Days added or removed.
    exceptions: BTreeMap<NaiveDate, bool>,
}

pub struct Calendar(HashMap<String, Service>);

fn flag(text: &str) -> Result<bool, String> {
    match whole_number(text) {
        Ok(number @ (0 | 1)) => Ok(number == 1),
        _ => text
            .to_lowercase()
            .parse()
            .map_err(|_| format!("`{text}` is not 0 or 1")),
    }
}

fn is_added(text: &str) -> Result<bool, String> {
    whole_number(text)
        .ok()
        .filter(|kind| matches!(kind, 1 | 2))
        .map(|kind| kind == 1)
        .ok_or_else(|| format!("`{text}` is not 1 or 2"))
}

impl Calendar {
    pub fn read(feed: &mut Feed) -> Result<Self> {
        let mut services: HashMap<String, Service> = HashMap::new();
        let names = ["service_id", "start_date", "end_date"];
        if let Some(mut table) = feed.optional("calendar.txt", &[&names[..], &WEEKDAYS].concat())? {
            let [service, start, end] = table.columns(names);
            let weekdays = table.columns(WEEKDAYS);
            let mut days = 0;
            while let Some(row) = table.next_row()? {
                let mut runs = [false; 7];
                for (runs, column) in runs.iter_mut().zip(weekdays) {
                    *runs = row.required(column, flag)?;
                }
                let weekly = (row.required(start, date)?, row.required(end, date)?, runs);
                if weekly.1 < weekly.0 {
                    warn!(
                        "{}: end_date is before start_date, so the row is left out",
                        row.place()
                    );
                }
                days += usize::try_from((weekly.1 - weekly.0).num_days())
                    .unwrap_or(0)
                    .min(MAX_DAYS);
                if days > MAX_SERVICE_DAYS {
                    return Err(row.error(format!(
                        "the services together are over the limit of {MAX_SERVICE_DAYS} days"
                    )));
                }
                services
                    .entry(row.text(service).into())
                    .or_default()
                    .weekly
                    .push(weekly);
            }
        }
        let names = ["service_id", "date", "exception_type"];
        if let Some(mut table) = feed.optional("calendar_dates.txt", &names)? {
            let [service, day, kind] = table.columns(names);
            while let Some(row) = table.next_row()? {
                let exceptions = &mut services
                    .entry(row.text(service).into())
                    .or_default()
                    .exceptions;
                exceptions.insert(row.required(day, date)?, row.required(kind, is_added)?);
            }
        }
        if services.is_empty() {
            refuse!("neither calendar.txt nor calendar_dates.txt lists any service");
        }
        let only_removed = |service: &Service| {
            service.weekly.is_empty() && !service.exceptions.values().any(|added| *added)
        };
        if let Some(name) = services
            .iter()
            .filter(|(_, service)| only_removed(service))
            .map(|(name, _)| name)
            .min()
        {
            warn!(
                "calendar_dates.txt removes days from a service such as {name:?}, which has none"
            );
        }
        Ok(Self(services))
    }

    pub fn has(&self, service: &str) -> bool {
        self.0.contains_key(service)
    }

    pub fn days(&self, service: &str) -> impl Iterator<Item = NaiveDate> {
        self.0.get(service).into_iter().flat_map(|service| {
            let weekly = service.weekly.iter().flat_map(|(start, end, runs)| {
                let days = start
                    .iter_days()
                    .take_while(move |day| day <= end)
                    .take(MAX_DAYS);
                days.filter(|day| runs[day.weekday().num_days_from_monday() as usize])
            });
            let added = service
                .exceptions
                .iter()
                .filter(|(_, added)| **added)
                .map(|(day, _)| *day);
            weekly
                .filter(|day| !service.exceptions.contains_key(day))
                .chain(added)
        })
    }
}
