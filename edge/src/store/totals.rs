//! Adds the episodes up into tallies, in one pass over them. SQLite would sort them for each total.

use std::collections::BTreeMap;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use edgeval_models::chat::Usage;
use edgeval_models::digest::sha256;
use rusqlite::Row;
use serde_json::Value;

use super::read::json;
use super::{Cost, Group, Setup, Store, Tally, TaskScore};
use crate::diagnose::{Diagnosis, Rates};
use crate::stats::Outcomes;
use crate::suite::Marked;

struct TaskRow {
    id: i64,
    suite: i64,
    name: String,
    hash: String,
    group: Option<String>,
    pair: Option<String>,
}

/// A fixed-point sum, which unlike a float sum does not depend on the order of its terms.
#[derive(Default)]
struct Sum {
    units: i128,
    terms: u64,
}

impl Sum {
    const UNITS: f64 = 1e15;

    fn add(&mut self, term: Option<f64>) {
        self.units = self.units.saturating_add((term.unwrap_or(0.0) * Self::UNITS).round() as i128);
        self.terms += u64::from(term.is_some());
    }

    fn rounded(&self, decimals: i32) -> f64 {
        let scale = 10f64.powi(decimals);
        (self.units as f64 / (Self::UNITS / scale)).round() / scale
    }
}

/// One suite's episodes with one setup.
#[derive(Default)]
struct Totals {
    /// By the task's place in the order of tasks: its episodes, and their outcomes.
    by_task: BTreeMap<usize, (u64, Outcomes)>,
    endings: BTreeMap<String, u64>,
    usage: Usage,
    seconds: Sum,
    joules: Sum,
    dollars: Sum,
    has_unpriced: bool,
    has_seeds: bool,
    throttled: Option<bool>,
    /// By diagnosis pattern id: the episode count, and the lowest and highest episode keys,
    /// which reports show as examples.
    patterns: HashMap<i64, (u64, [String; 2])>,
    marked: Vec<Marked>,
}

const EPISODES: &str =
    "SELECT task, setup, run, key, seed, repeat, ending, passed, pattern, marks, seconds, joules, dollars,
                               input_tokens, output_tokens, reasoning_tokens, cached_tokens FROM episodes";

impl Totals {
    /// `row` is from [`EPISODES`]. Columns go by number, since a name is searched for each time.
    fn add(&mut self, row: &Row, place: usize, task: &TaskRow, marks: &mut HashMap<String, Arc<Value>>) -> Result<()> {
        let (key, ending) = (row.get_ref(3)?.as_str()?, row.get_ref(6)?.as_str()?);
        let (seed, passed, dollars): (Option<i64>, Option<bool>, _) = (row.get(4)?, row.get(7)?, row.get(12)?);
        let count = |column| row.get::<_, u32>(column).map(u64::from);
        *self.endings.entry(ending.into()).or_default() += 1;
        self.seconds.add(row.get(10)?);
        self.joules.add(row.get(11)?);
        self.dollars.add(dollars);
        self.usage.input_tokens += count(13)?;
        self.usage.output_tokens += count(14)?;
        self.usage.reasoning_tokens += count(15)?;
        self.usage.cached_tokens += count(16)?;
        self.has_seeds |= seed.is_some();
        let (episodes, outcomes) = self.by_task.entry(place).or_default();
        *episodes += u64::from(ending != "unfit");

        let Some(passed) = passed else { return Ok(()) };
        (outcomes.passed, outcomes.scored) = (outcomes.passed + u64::from(passed), outcomes.scored + 1);
        self.has_unpriced |= dollars.is_none();
        let (alike, [first, last]) = self.patterns.entry(row.get(8)?).or_insert_with(|| (0, [key.into(), key.into()]));
        *alike += 1;
        if key < first.as_str() {
            *first = key.into();
        } else if key > last.as_str() {
            *last = key.into();
        }
        if let Some(text) = row.get(9)? {
            let marks = match marks.entry(text) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(json(row, "marks")?).clone(),
            };
            let (group, pair) = (task.group.clone(), task.pair.clone());
            self.marked.push(Marked { group, pair, draw: (seed, row.get(5)?), passed, marks });
        }
        Ok(())
    }

    fn scored<'a>(&self, tasks: &'a [TaskRow]) -> impl Iterator<Item = (&'a TaskRow, Outcomes)> {
        self.by_task.iter().map(|(place, (_, outcomes))| (&tasks[*place], *outcomes)).filter(|(_, it)| it.scored > 0)
    }

    fn groups(&self, tasks: &[TaskRow]) -> Vec<Group> {
        let (mut groups, mut places) = (Vec::new(), HashMap::new());
        for (task, Outcomes { passed, scored }) in self.scored(tasks) {
            let Some(name) = &task.group else { continue };
            let at = *places.entry(name).or_insert_with(|| {
                groups.push(Group { name: name.clone(), scored: 0, passed: 0, scores: HashMap::new() });
                groups.len() - 1
            });
            let group = &mut groups[at];
            (group.scored, group.passed) = (group.scored + scored, group.passed + passed);
            group.scores.extend(task.pair.clone().map(|pair| (pair, passed as f64 / scored as f64)));
        }
        groups
    }

    /// `row` has the suite and the setup. The rates are still to be added.
    fn tally(
        self,
        (suite_id, setup_id): (i64, i64),
        row: &Row,
        tasks: &[TaskRow],
        has_superseded: bool,
    ) -> Result<Tally> {
        let (setup, ended): (Setup, _) = (json(row, "body")?, |how: &str| self.endings.get(how).copied().unwrap_or(0));
        let score = |(place, &(episodes, outcomes)): (&usize, _)| {
            let TaskRow { id, name, .. } = &tasks[*place];
            (episodes > 0).then(|| TaskScore { id: *id, name: name.clone(), episodes, outcomes })
        };
        let by_task: Vec<TaskScore> = self.by_task.iter().filter_map(score).collect();
        let sum = |of: fn(&TaskScore) -> u64| by_task.iter().map(of).sum::<u64>();
        let mut hashes: Vec<&str> = self.scored(tasks).map(|(task, _)| task.hash.as_str()).collect();
        hashes.sort_unstable();
        Ok(Tally {
            suite_id,
            setup_id,
            suite: json(row, "about")?,
            is_deterministic: setup.is_local() && !self.has_seeds,
            setup,
            tasks: self.by_task.len() as u64,
            task_set: sha256(hashes.join(",")),
            episodes: sum(|task| task.episodes),
            passed: sum(|task| task.outcomes.passed),
            errored: sum(|task| task.episodes - task.outcomes.scored),
            out_of_turns: ended("out_of_turns"),
            cut_off: ended("cut_off"),
            context_full: ended("context_full"),
            unfit: ended("unfit"),
            usage: self.usage,
            cost: Cost {
                seconds: self.seconds.rounded(9),
                joules: (self.joules.terms == self.seconds.terms).then(|| self.joules.rounded(6)),
                dollars: (self.dollars.terms > 0 && !self.has_unpriced).then(|| self.dollars.rounded(9)),
            },
            throttled: self.throttled,
            has_superseded,
            rates: Rates::default(),
            groups: self.groups(tasks),
            by_task,
            marked: self.marked,
        })
    }
}

impl Store {
    fn all<T, C: FromIterator<T>>(&self, query: &str, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<C> {
        Ok(self.connection.prepare(query)?.query_map([], read)?.collect::<Result<_, _>>()?)
    }

    /// Those that have not been edited since, in their suites' order.
    fn current_tasks(&self) -> Result<Vec<TaskRow>> {
        let query =
            "SELECT id, suite, name, hash, subset, pair FROM tasks WHERE NOT superseded ORDER BY position, name, hash";
        self.all(query, |row| {
            let (id, suite, name, hash, group, pair) = row.try_into()?;
            Ok(TaskRow { id, suite, name, hash, group, pair })
        })
    }

    fn totals(&self, tasks: &[TaskRow]) -> Result<BTreeMap<(i64, i64), Totals>> {
        let places: HashMap<i64, usize> = tasks.iter().map(|task| task.id).zip(0..).collect();
        let throttled: HashMap<i64, Option<bool>> = self
            .all("SELECT id, measured ->> 'throttled' FROM runs", |row| {
                Ok((row.get(0)?, row.get(1).unwrap_or(None)))
            })?;
        let (mut all, mut marks) = (BTreeMap::<_, Totals>::new(), HashMap::new());
        let mut statement = self.connection.prepare(EPISODES)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let Some(&place) = places.get(&row.get(0)?) else { continue };
            let totals = all.entry((tasks[place].suite, row.get(1)?)).or_default();
            totals.throttled = totals.throttled.max(throttled.get(&row.get(2)?).copied().flatten());
            totals.add(row, place, &tasks[place], &mut marks)?;
        }
        Ok(all)
    }

    pub fn tallies(&self) -> Result<Vec<Tally>> {
        // One transaction, so that a running sweep cannot come between the queries.
        let _snapshot = self.connection.unchecked_transaction()?;
        let tasks = self.current_tasks()?;
        let (mut tallies, mut patterns) = (Vec::new(), BTreeMap::<i64, Vec<_>>::new());
        let edited: Vec<i64> = self.all("SELECT DISTINCT suite FROM tasks WHERE superseded", |row| row.get(0))?;
        let mut names =
            self.connection.prepare("SELECT about, body FROM suites, setups WHERE (suites.id, setups.id) = (?, ?)")?;
        for (ids, mut totals) in self.totals(&tasks)? {
            for (pattern, episodes) in totals.patterns.drain() {
                patterns.entry(pattern).or_default().push((tallies.len(), episodes));
            }
            let mut found = names.query(ids)?;
            let row = found.next()?.context("the store has lost a suite or a setup")?;
            tallies.push(totals.tally(ids, row, &tasks, edited.contains(&ids.0))?);
        }
        let mut bodies = self.connection.prepare("SELECT id, body FROM patterns")?;
        let mut rows = bodies.query([])?;
        while let Some(row) = rows.next()? {
            let Some(uses) = patterns.remove(&row.get(0)?) else { continue };
            let diagnosis: Diagnosis = json(row, "body")?;
            uses.iter().for_each(|(at, (episodes, examples))| tallies[*at].rates.add(&diagnosis, *episodes, examples));
        }
        Ok(tallies)
    }
}
