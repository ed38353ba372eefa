//! Reads the user's own requests: where from, where to, when, and any wishes.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use edgeval_models::digest::sha256;
use edgeval_models::random::{Random, derive, hash_text};
use edgeval_models::{bad_input, suggest};
use serde_json::{Value, json};
use tracing::warn;

use super::clock::Time;
use super::requests::{Request, word};
use super::solver::{Objective, Query};
use super::timetable::{Timetable, plain};
use super::words::Prompts;
use crate::error::refuse;
use crate::input::{Table, is_json, parse_records, read_text};
use crate::suite::options::MAX_TASKS;

/// Each field, and then the other names that it goes by.
const FIELDS: [&[&str]; 7] = [
    &["origin", "from"],
    &["destination", "to"],
    &["time", "depart_after"],
    &["arrive_by"],
    &["wishes"],
    &["id"],
    &["prompt"],
];
const WISHES: [&str; 5] = ["earliest", "latest", "direct", "one change", "line NAME"];

/// The fields of a line that are not blank, and its place in the file.
struct Line {
    fields: BTreeMap<&'static str, String>,
    place: String,
}

fn warn_of_unused(name: &str, unused: Option<&str>) {
    if let Some(field) = unused {
        let known = FIELDS.iter().map(|names| names[0]);
        warn!("{name}: `{field}` plays no part; {}", suggest(field, known));
    }
}

fn text_of(value: &Value) -> Result<String> {
    Ok(match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().into(),
        Value::Array(items) => {
            let each = items.iter().map(text_of);
            each.collect::<Result<Vec<_>>>()?.join(";")
        }
        Value::Object(_) => bail!("{value} must be text"),
        other => other.to_string(),
    })
}

fn json_lines(name: &str, text: &str) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    let mut unused = None;
    for record in parse_records(name, text)? {
        let mut fields = BTreeMap::new();
        for (key, value) in record.value.as_object().into_iter().flatten() {
            let is_it = |names: &&&[&str]| names.iter().any(|it| plain(it) == plain(key));
            match FIELDS.iter().find(is_it) {
                Some(names) => drop(fields.insert(names[0], record.read(|_| text_of(value))?)),
                None => drop(unused.get_or_insert(key.clone())),
            }
        }
        let place = record.place;
        lines.push(Line { fields, place });
    }
    warn_of_unused(name, unused.as_deref());
    Ok(lines)
}

fn csv_lines(name: &str, text: &str) -> Result<Vec<Line>> {
    let table = Table::open_with_any(name, text.as_bytes(), &FIELDS[..2])?;
    let mut table = table.at_most(MAX_TASKS as u64);
    let columns = FIELDS.map(|names| table.first_of(names));
    warn_of_unused(name, table.others(&columns).first().copied());
    let mut lines = Vec::new();
    while let Some(row) = table.next_row()? {
        let cells = columns.map(|column| row.text(column).into_owned());
        lines.push(Line {
            fields: FIELDS.iter().map(|names| names[0]).zip(cells).collect(),
            place: row.place(),
        });
    }
    Ok(lines)
}

/// The indexes of those that have this name, whatever its case, accents and punctuation.
fn named<'a>(what: &str, name: &str, all: impl Iterator<Item = &'a str>) -> Result<Vec<usize>> {
    let all: Vec<&str> = all.collect();
    let wanted = plain(name);
    let found: Vec<usize> = (0..all.len())
        .filter(|at| plain(all[*at]) == wanted)
        .collect();
    if found.is_empty() {
        bail!(
            "the timetable has no {what} `{name}`; {}",
            suggest(name, all)
        );
    }
    Ok(found)
}

impl Line {
    fn get(&self, field: &str) -> Option<&str> {
        let text = self.fields.get(field).map(String::as_str);
        text.filter(|text| !text.is_empty())
    }

    fn station(&self, field: &str, timetable: &Timetable) -> Result<usize> {
        let name = self
            .get(field)
            .with_context(|| format!("`{field}` is missing"))?;
        let all = timetable.stations.iter().map(|it| it.name.as_str());
        match named("stop", name, all)?[..] {
            [only] => Ok(only),
            _ => {
                bail!("several stops are called `{name}`, so a model could not know which is meant")
            }
        }
    }

    fn time(&self, field: &str) -> Result<Option<Time>> {
        let time = self.get(field).map(str::parse).transpose();
        time.map_err(|why: String| anyhow!("`{field}`: {why}"))
    }

    fn query(&self, timetable: &Timetable) -> Result<Query> {
        let depart_after = self.time("time")?;
        let mut query = Query {
            from: self.station("origin", timetable)?,
            to: self.station("destination", timetable)?,
            objective: match depart_after {
                Some(_) => Objective::EarliestArrival,
                None => Objective::LatestDeparture,
            },
            depart_after,
            arrive_by: self.time("arrive_by")?,
            lines: None,
            max_changes: 1,
        };
        let wishes = self.get("wishes").unwrap_or_default().split([';', ',']);
        let wishes: Vec<&str> = wishes.map(str::trim).filter(|it| !it.is_empty()).collect();
        let has = |wanted: &str| wishes.iter().any(|wish| plain(wish) == wanted);
        for [one, other] in [["earliest", "latest"], ["direct", "one change"]] {
            if has(one) && has(other) {
                bail!("it cannot wish for both `{one}` and `{other}`");
            }
        }
        for wish in &wishes {
            grant(wish, &mut query, timetable)?;
        }
        match (query.objective, query.depart_after, query.arrive_by) {
            _ if query.from == query.to => bail!("its origin and its destination are one stop"),
            (_, Some(after), Some(by)) if by < after => {
                bail!(
                    "it arrives by {by}, before it leaves at {after}; after midnight, write 24:10"
                )
            }
            (Objective::LatestDeparture, None, None) if !has("latest") => {
                bail!(
                    "it needs a `time` or an `arrive_by`, or the wish `latest` for the day's last journey"
                )
            }
            (Objective::LatestDeparture, Some(_), None) => {
                bail!("`time` is when it may leave, so the wish `latest` needs `arrive_by`")
            }
            (Objective::EarliestArrival, None, _) => query.depart_after = Some(Time(0)),
            _ => {}
        }
        Ok(query)
    }

    /// Its id and its wording follow from its own content, so other lines may come and go.
    fn request(&self, timetable: &Timetable, words: &Prompts, seed: u64) -> Result<Request> {
        let query = self.query(timetable)?;
        let [from, to] = [query.from, query.to].map(|at| plain(&timetable.stations[at].name));
        let times = [query.depart_after, query.arrive_by];
        let wishes = json!([query.objective, query.lines, query.max_changes]);
        let content = json!([from, to, times, wishes, self.get("prompt")]).to_string();
        let own_id = || format!("{from}-{to}-{}", &sha256(&content)[..6]).replace(' ', "-");
        let mut random = Random::new(derive(seed, hash_text(&content)));
        Ok(Request {
            id: self.get("id").map_or_else(own_id, String::from),
            kind: "own",
            prompt: match self.get("prompt") {
                Some(prompt) => prompt.replace("\r\n", "\n"),
                None => word(timetable, words, &query, &mut random),
            },
            query,
        })
    }
}

fn grant(wish: &str, query: &mut Query, timetable: &Timetable) -> Result<()> {
    match plain(wish).as_str() {
        "earliest" => query.objective = Objective::EarliestArrival,
        "latest" => query.objective = Objective::LatestDeparture,
        "direct" => query.max_changes = 0,
        "one change" => query.max_changes = 1,
        other => {
            let (Some(name), None) = (other.strip_prefix("line "), &query.lines) else {
                let advice = suggest(wish, WISHES);
                bail!("`{wish}` is no wish, or names a second line; {advice}");
            };
            let all = timetable.lines.iter().map(|it| it.name.as_str());
            query.lines = Some(named("line", name, all)?);
        }
    }
    Ok(())
}

pub fn read(
    path: &Path,
    timetable: &Timetable,
    words: &Prompts,
    seed: u64,
) -> Result<Vec<Request>> {
    let name = path.display().to_string();
    let text = read_text(path)?;
    let lines = match is_json(&text) {
        true => json_lines(&name, &text)?,
        false => csv_lines(&name, &text)?,
    };
    if !(1..=MAX_TASKS).contains(&lines.len()) {
        refuse!(
            "{name} has {} requests, and must have 1 to {MAX_TASKS}",
            lines.len()
        );
    }
    let mut ids = HashSet::new();
    let mut requests = Vec::new();
    for line in lines {
        let request = line.request(timetable, words, seed);
        let request = request.map_err(|error| bad_input!("{}: {error:#}", line.place))?;
        if ids.insert(request.id.clone()) {
            requests.push(request);
        } else if line.get("id").is_some() {
            refuse!(
                "{}: an earlier request has the id `{}` too",
                line.place,
                request.id
            );
        } else {
            warn!(
                "{}: it repeats an earlier request, and is asked once",
                line.place
            );
        }
    }
    Ok(requests)
}
