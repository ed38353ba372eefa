//! Counts many stored patterns of mistakes into each row's rates.
//!
//! A large store has tens of thousands of patterns, made of a few hundred findings and outlines. So
//! each of those is parsed once, and added to a row once, with its total weight.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use foldhash::HashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::rates::{EXAMPLES, Occurrence, Outlines, Rates, count};
use crate::types::{Attempt, Finding};

/// The start of an episode's key. It sorts as the key does, and needs no allocation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyPrefix(u128);

impl KeyPrefix {
    pub fn of(key: &str) -> Self {
        Self(
            key.as_bytes()
                .first_chunk()
                .map_or(0, |it| u128::from_be_bytes(*it)),
        )
    }

    fn text(self) -> String {
        String::from_utf8_lossy(&self.0.to_be_bytes()).into()
    }
}

/// The episodes of one row that share a pattern.
pub struct PatternTotals {
    pub episodes: u64,
    /// The lowest and the highest of their keys.
    pub examples: [KeyPrefix; 2],
}

/// A stored diagnosis, with its parts still as text.
#[derive(Deserialize)]
struct Stored<'a> {
    calls: Vec<Attempt>,
    #[serde(borrow)]
    tools: &'a RawValue,
    #[serde(borrow)]
    expected: &'a RawValue,
    #[serde(borrow)]
    findings: Vec<&'a RawValue>,
    misfiled: Option<usize>,
}

/// The same, with their ids.
pub struct Pattern {
    calls: Vec<Attempt>,
    tools: usize,
    expected: usize,
    findings: Vec<usize>,
    misfiled: Option<usize>,
}

struct Interner<T> {
    ids: HashMap<String, usize>,
    values: Vec<T>,
}

impl<T: DeserializeOwned> Interner<T> {
    fn new() -> Self {
        Self {
            ids: HashMap::default(),
            values: Vec::new(),
        }
    }

    fn id(&mut self, json: &RawValue) -> Result<usize> {
        if let Some(id) = self.ids.get(json.get()) {
            return Ok(*id);
        }
        let id = self.values.len();
        self.values.push(serde_json::from_str(json.get())?);
        self.ids.insert(json.get().into(), id);
        Ok(id)
    }
}

#[derive(Default)]
struct Weight {
    episodes: u64,
    /// The lowest few, in order.
    examples: Vec<KeyPrefix>,
}

impl Weight {
    fn add(&mut self, alike: &PatternTotals) {
        self.episodes += alike.episodes;
        for key in alike.examples {
            if let Err(place @ ..EXAMPLES) = self.examples.binary_search(&key) {
                self.examples.truncate(EXAMPLES - 1);
                self.examples.insert(place, key);
            }
        }
    }
}

#[derive(Default)]
struct RowCounts {
    rates: Rates,
    /// The calls of each tool, by the id of their outlines.
    calls: BTreeMap<usize, BTreeMap<String, u64>>,
    /// By the ids of the outlines and of the finding.
    findings: HashMap<(usize, usize, Occurrence), Weight>,
}

pub struct PatternCounter {
    outlines: Interner<Outlines>,
    expected: Interner<BTreeSet<String>>,
    findings: Interner<Finding>,
    rows: Vec<RowCounts>,
}

impl PatternCounter {
    pub fn new(rows: usize) -> Self {
        Self {
            outlines: Interner::new(),
            expected: Interner::new(),
            findings: Interner::new(),
            rows: (0..rows).map(|_| RowCounts::default()).collect(),
        }
    }

    pub fn read(&mut self, json: &str) -> Result<Pattern> {
        let stored: Stored = serde_json::from_str(json)?;
        let findings = stored.findings.iter().map(|it| self.findings.id(it));
        Ok(Pattern {
            findings: findings.collect::<Result<_>>()?,
            calls: stored.calls,
            tools: self.outlines.id(stored.tools)?,
            expected: self.expected.id(stored.expected)?,
            misfiled: stored.misfiled,
        })
    }

    /// As [`Rates::add`], for one row.
    pub fn add(&mut self, row: usize, pattern: &Pattern, alike: &PatternTotals) {
        let episodes = alike.episodes;
        let row = &mut self.rows[row];
        let outlines = &self.outlines.values[pattern.tools];
        let findings: Vec<&Finding> = (pattern.findings.iter())
            .map(|id| &self.findings.values[*id])
            .collect();
        let misfiled = pattern.misfiled.and_then(|at| findings.get(at).copied());
        row.rates
            .add_episodes(&self.expected.values[pattern.expected], misfiled, episodes);
        let calls = row.calls.entry(pattern.tools).or_default();
        for attempt in &pattern.calls {
            count(calls, &attempt.tool, episodes);
        }
        for (at, occurrence) in row
            .rates
            .add_calls(&pattern.calls, outlines, &findings, episodes)
        {
            let key = (pattern.tools, pattern.findings[at], occurrence);
            row.findings.entry(key).or_default().add(alike);
        }
    }

    /// Their examples are only the starts of keys.
    pub fn into_rates(self) -> impl Iterator<Item = Rates> {
        self.rows.into_iter().map(move |row| {
            let mut rates = row.rates;
            for (id, calls) in row.calls {
                for (tool, calls) in calls {
                    rates.add_offers(&self.outlines.values[id], &tool, calls);
                }
            }
            for ((outlines, finding, occurrence), weight) in row.findings {
                let outlines = &self.outlines.values[outlines];
                let finding = &self.findings.values[finding];
                let examples: Vec<String> = weight.examples.iter().map(|it| it.text()).collect();
                rates.add_finding(outlines, finding, occurrence, weight.episodes, &examples);
            }
            rates
        })
    }
}
