//! What an agent and its sub-agents really saw. Only the harness's own tool results count.

use std::collections::{HashMap, HashSet};

use super::scenario::Scenario;
use super::tools::HEADER;
use crate::types::Transcript;

pub struct Coverage<'a> {
    /// The path and the number of each line seen.
    pub seen: HashSet<(&'a str, usize)>,
    /// A file is touched if the agent saw a line unique to it, and otherwise untouched.
    pub touched: Vec<&'a str>,
    pub untouched: Vec<&'a str>,
    /// Of those that are not blank.
    pub lines_seen: usize,
    pub lines: usize,
}

fn seen(transcript: &Transcript) -> HashSet<(&str, usize)> {
    let mut lines = HashSet::new();
    let results = transcript
        .with_sub_agents()
        .flat_map(Transcript::turns)
        .flat_map(|turn| turn.calls())
        .filter_map(|(_, result)| result);
    for result in results.filter(|result| !result.is_error) {
        let mut place = ("", 0);
        for line in result.content.lines() {
            let header = line
                .strip_prefix(HEADER[0])
                .and_then(|rest| rest.strip_suffix(HEADER[1]));
            let hit = || {
                line.split_once(':')
                    .and_then(|(path, rest)| Some((path, rest.split_once(':')?.0.parse().ok()?)))
            };
            place = header.map_or((place.0, place.1 + 1), |path| (path, 0));
            lines.extend(match result.name.as_str() {
                "read_files" => Some(place),
                "search" => hit(),
                _ => None,
            });
        }
    }
    lines
}

/// Each line that is not blank, with its number.
fn numbered(text: &str) -> impl Iterator<Item = (&str, usize)> {
    text.lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty())
}

/// For each line, the one file that has it; `None` if several do.
pub fn owners(scenario: &Scenario) -> HashMap<&str, Option<&str>> {
    let mut owners: HashMap<&str, Option<&str>> = HashMap::new();
    for (path, text) in &scenario.files {
        for (line, _) in numbered(text) {
            owners
                .entry(line)
                .or_insert(Some(path))
                .take_if(|owner| owner != path);
        }
    }
    owners
}

impl<'a> Coverage<'a> {
    pub fn of(scenario: &'a Scenario, transcript: &'a Transcript) -> Self {
        let owners = owners(scenario);
        let mut coverage = Self {
            seen: seen(transcript),
            touched: Vec::new(),
            untouched: Vec::new(),
            lines_seen: 0,
            lines: 0,
        };
        for (path, text) in &scenario.files {
            let seen: Vec<&str> = numbered(text)
                .filter(|(_, at)| coverage.seen.contains(&(path.as_str(), *at)))
                .map(|it| it.0)
                .collect();
            coverage.lines += numbered(text).count();
            coverage.lines_seen += seen.len();
            (if seen.iter().any(|line| owners[line].is_some()) {
                &mut coverage.touched
            } else {
                &mut coverage.untouched
            })
            .push(path);
        }
        coverage
    }
}
