//! Adds a store's episodes up into tallies, in one pass over them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::Usage;
use edgeval_models::digest::sha256;
use foldhash::HashMap;
use serde_json::Value;

use super::patterns::{KeyPrefix, PatternCounter, PatternTotals};
use super::rates::Rates;
use super::tally::{Group, Tally, TaskScore};
use crate::store::{Cost, EpisodeRow, Served, Snapshot, Store, TaskRow};
use crate::types::{Ratio, SCORER_REVISION, ScoredEpisode, Timing};

/// A fixed-point sum, which unlike a float sum does not depend on the order of its terms.
#[derive(Default)]
struct Sum {
    units: i128,
    terms: u64,
}

impl Sum {
    const UNITS: f64 = 1e15;

    fn add(&mut self, term: Option<f64>) {
        self.units = self
            .units
            .saturating_add((term.unwrap_or(0.0) * Self::UNITS).round() as i128);
        self.terms += u64::from(term.is_some());
    }

    fn rounded(&self, decimals: i32) -> f64 {
        let scale = 10f64.powi(decimals);
        (self.units as f64 / (Self::UNITS / scale)).round() / scale
    }
}

#[derive(Default)]
struct TaskTotals {
    episodes: u64,
    passes: Ratio,
}

/// One suite's episodes with one setup.
#[derive(Default)]
struct Totals {
    /// By the task's index among the current tasks.
    by_task: BTreeMap<usize, TaskTotals>,
    endings: BTreeMap<String, u64>,
    stop_reasons: BTreeMap<String, u64>,
    /// By the JSON of who answered.
    served: BTreeMap<String, u64>,
    outdated: u64,
    unjudged: u64,
    timings: Vec<Timing>,
    usage: Usage,
    seconds: Sum,
    joules: Sum,
    dollars: Sum,
    has_unpriced: bool,
    has_seeds: bool,
    throttled: Option<bool>,
    patterns: HashMap<i64, PatternTotals>,
    with_metadata: Vec<ScoredEpisode>,
}

/// Copies a name only when it is new.
fn count(counts: &mut BTreeMap<String, u64>, name: &str, episodes: u64) {
    match counts.get_mut(name) {
        Some(count) => *count += episodes,
        None => drop(counts.insert(name.into(), episodes)),
    }
}

impl Totals {
    fn add(&mut self, episode: &EpisodeRow, task_index: usize) {
        count(&mut self.endings, episode.ending, 1);
        if let Some(reason) = episode.stop_reason {
            count(&mut self.stop_reasons, reason, 1);
        }
        if let Some(served) = episode.served {
            count(&mut self.served, served, 1);
        }
        self.seconds.add(Some(episode.cost.seconds));
        self.joules.add(episode.cost.joules);
        self.dollars.add(episode.cost.dollars);
        self.usage = [self.usage, episode.usage].into_iter().sum();
        self.has_seeds |= episode.seed.is_some();
        let task = self.by_task.entry(task_index).or_default();
        task.episodes += u64::from(episode.ending != "unfit");

        let Some(passed) = episode.passed else {
            self.unjudged += u64::from(!["outage", "unfit"].contains(&episode.ending));
            return;
        };
        task.passes += Ratio::from(passed);
        self.outdated += u64::from(episode.scorer_revision < SCORER_REVISION);
        self.has_unpriced |= episode.cost.dollars.is_none();
        let key = KeyPrefix::of(episode.key);
        let first_of_its_kind = PatternTotals {
            episodes: 0,
            examples: [key, key],
        };
        let pattern = self
            .patterns
            .entry(episode.pattern_id)
            .or_insert(first_of_its_kind);
        pattern.episodes += 1;
        let [lowest, highest] = pattern.examples;
        pattern.examples = [lowest.min(key), highest.max(key)];
    }

    fn scored<'a>(&self, tasks: &'a [TaskRow]) -> impl Iterator<Item = (&'a TaskRow, Ratio)> {
        let scored = self
            .by_task
            .iter()
            .filter(|(_, task)| task.passes.out_of > 0);
        scored.map(|(index, task)| (&tasks[*index], task.passes))
    }

    fn groups(&self, tasks: &[TaskRow]) -> Vec<Group> {
        let mut groups = Vec::new();
        let mut index_by_name = HashMap::default();
        for (task, passes) in self.scored(tasks) {
            let Some(name) = &task.group else { continue };
            let index = *index_by_name.entry(name).or_insert_with(|| {
                groups.push(Group {
                    name: name.clone(),
                    passes: Ratio::default(),
                    by_pair: Vec::new(),
                });
                groups.len() - 1
            });
            groups[index].passes += passes;
            if let Some(pair) = &task.pair {
                groups[index].by_pair.push((pair.clone(), passes));
            }
        }
        groups
    }

    /// The episodes by each model, or each host, that their replies named.
    fn served_by(&self, name: fn(Served) -> Option<String>) -> Result<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        for (served, &episodes) in &self.served {
            let served: Vec<Served> = serde_json::from_str(served)?;
            for name in served.into_iter().filter_map(name).collect::<BTreeSet<_>>() {
                count(&mut counts, &name, episodes);
            }
        }
        Ok(counts)
    }

    fn cost(&self) -> Cost {
        Cost {
            seconds: self.seconds.rounded(9),
            joules: (self.joules.terms == self.seconds.terms).then(|| self.joules.rounded(6)),
            dollars: (self.dollars.terms > 0 && !self.has_unpriced)
                .then(|| self.dollars.rounded(9)),
        }
    }

    /// The rates and `has_superseded` are still to be filled in.
    fn into_tally(
        self,
        snapshot: &Snapshot,
        (suite_id, setup_id): (i64, i64),
        tasks: &[TaskRow],
    ) -> Result<Tally> {
        let (suite, setup) = snapshot.suite_and_setup(suite_id, setup_id)?;
        let mut by_task = Vec::new();
        for (index, &TaskTotals { episodes, passes }) in
            self.by_task.iter().filter(|(_, task)| task.episodes > 0)
        {
            let task = &tasks[*index];
            by_task.push(TaskScore {
                id: task.id,
                name: task.name.clone(),
                episodes,
                passes,
            });
        }
        let mut hashes: Vec<&str> = self
            .scored(tasks)
            .map(|(task, _)| task.hash.as_str())
            .collect();
        hashes.sort_unstable();
        let ended = |how: &str| self.endings.get(how).copied().unwrap_or(0);
        Ok(Tally {
            suite_id,
            setup_id,
            outdated: if suite.is_imported() {
                0
            } else {
                self.outdated
            },
            served_models: self.served_by(|it| it.model)?,
            hosts: self.served_by(|it| it.host)?,
            stop_reasons: self.stop_reasons.clone(),
            suite,
            is_deterministic: setup.is_local() && !self.has_seeds,
            setup,
            tasks: self.by_task.len() as u64,
            task_set: sha256(hashes.join(",")),
            episodes: by_task.iter().map(|task| task.episodes).sum(),
            passes: by_task.iter().map(|task| task.passes).sum(),
            out_of_turns: ended("out_of_turns"),
            cut_off: ended("cut_off"),
            context_full: ended("context_full"),
            unfit: ended("unfit"),
            usage: self.usage,
            cost: self.cost(),
            throttled: self.throttled,
            has_superseded: false,
            rates: Rates::default(),
            groups: self.groups(tasks),
            by_task,
            unjudged: self.unjudged,
            timings: self.timings,
            with_metadata: self.with_metadata,
        })
    }
}

/// The totals of each suite and setup, by their ids.
fn totals(snapshot: &Snapshot, tasks: &[TaskRow]) -> Result<BTreeMap<(i64, i64), Totals>> {
    let index_by_id: HashMap<i64, usize> = tasks.iter().map(|task| task.id).zip(0..).collect();
    let throttling = snapshot.throttling()?;
    let mut rows: BTreeMap<_, Totals> = BTreeMap::new();
    // Many episodes have the same metadata, so each text is parsed once.
    let mut parsed: HashMap<String, Arc<Value>> = HashMap::default();
    snapshot.visit_episodes(|episode| {
        let Some(&index) = index_by_id.get(&episode.task_id) else {
            return Ok(());
        };
        let task = &tasks[index];
        let totals = rows.entry((task.suite_id, episode.setup_id)).or_default();
        totals.throttled = totals
            .throttled
            .max(throttling.get(&episode.run_id).copied().flatten());
        totals.add(&episode, index);
        if let Some(timings) = episode.timings {
            totals
                .timings
                .extend(serde_json::from_str::<Vec<Timing>>(timings)?);
        }

        let (Some(passed), Some(text)) = (episode.passed, episode.metadata) else {
            return Ok(());
        };
        let marks = match parsed.get(text) {
            Some(marks) => marks.clone(),
            None => {
                let marks: Arc<Value> = serde_json::from_str(text)?;
                parsed.insert(text.into(), marks.clone());
                marks
            }
        };
        totals.with_metadata.push(ScoredEpisode {
            group: task.group.clone(),
            pair: task.pair.clone(),
            draw: (episode.seed, episode.repeat),
            passed,
            marks,
        });
        Ok(())
    })?;
    Ok(rows)
}

/// A tally for each suite variant and setup in the store.
pub fn tallies(store: &Store) -> Result<Vec<Tally>> {
    let snapshot = store.snapshot()?;
    let tasks = snapshot.current_tasks()?;
    let edited = snapshot.edited_suites()?;
    let mut tallies = Vec::new();
    let mut uses = Vec::new();
    for (ids, mut totals) in totals(&snapshot, &tasks)? {
        let row = tallies.len();
        uses.extend(totals.patterns.drain().map(|(id, alike)| (id, row, alike)));
        let mut tally = totals.into_tally(&snapshot, ids, &tasks)?;
        tally.has_superseded = edited.contains(&tally.suite_id);
        tallies.push(tally);
    }
    let mut counter = PatternCounter::new(tallies.len());
    uses.sort_unstable_by_key(|(id, ..)| *id);
    for uses in uses.chunk_by(|a, b| a.0 == b.0) {
        let pattern = snapshot.with_pattern(uses[0].0, |json| counter.read(json))?;
        for (_, row, alike) in uses {
            counter.add(*row, &pattern, alike);
        }
    }
    for (tally, mut rates) in tallies.iter_mut().zip(counter.into_rates()) {
        for counts in rates.kinds.values_mut() {
            let keys = counts
                .episodes
                .iter()
                .map(|start| snapshot.whole_key(start));
            counts.episodes = keys.collect::<Result<_>>()?;
        }
        tally.rates = rates;
    }
    Ok(tallies)
}
