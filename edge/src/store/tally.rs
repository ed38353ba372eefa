//! Totals over many episodes.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::Usage;
use edgeval_models::digest::sha256;
use rusqlite::Row;
use serde_json::Value;

use super::read::{cost, json};
use super::{Cost, Setup, Store};
use crate::diagnose::{Diagnosis, Rates};
use crate::stats::{self, Difference, Interval, Outcomes};
use crate::suite::{About, Marked};

const TOLERATED_TILT: f64 = 0.02;

/// The totals of one setup on one variant of a suite.
pub struct Tally {
    pub suite_id: i64,
    pub setup_id: i64,
    pub suite: About,
    pub setup: Setup,
    pub tasks: u64,
    /// The same for rows that have a score on the same tasks, of one suite variant and version.
    pub task_set: String,
    pub episodes: u64,
    pub passed: u64,
    pub errored: u64,
    pub out_of_turns: u64,
    pub cut_off: u64,
    pub context_full: u64,
    pub usage: Usage,
    pub cost: Cost,
    /// Whether the board was throttled during any of its runs; `None` where none could tell.
    pub throttled: Option<bool>,
    /// Whether its suite has episodes that count nowhere, because their task has since been edited.
    pub has_superseded: bool,
    pub rates: Rates,
    pub groups: Vec<Group>,
    /// In the suite's order.
    pub by_task: Vec<TaskScore>,
    /// Whether every repeat would be the same, so that only one was run.
    pub is_deterministic: bool,
    /// Episodes whose task did not fit in the context. They are not among `episodes`.
    pub unfit: u64,
    /// The episodes on which the scorer left marks of its own.
    pub marked: Vec<Marked>,
}

pub struct TaskScore {
    /// The same for the same task in every row.
    pub id: i64,
    pub name: String,
    pub episodes: u64,
    pub outcomes: Outcomes,
}

/// A row's part in one group of its suite's tasks.
pub struct Group {
    pub name: String,
    pub scored: u64,
    pub passed: u64,
    /// The score on each of the group's paired tasks.
    scores: HashMap<String, f64>,
}

impl Tally {
    pub fn scored(&self) -> u64 {
        self.episodes - self.errored
    }

    pub fn tasks_scored(&self) -> usize {
        self.tasks_with(1)
    }

    pub fn score(&self) -> Option<f64> {
        Outcomes { passed: self.passed, scored: self.scored() }.rate()
    }

    fn outcomes(&self) -> Vec<Outcomes> {
        self.by_task.iter().map(|task| task.outcomes).collect()
    }

    pub fn interval(&self) -> Option<Interval> {
        stats::interval(&self.outcomes())
    }

    /// The score with every task weighed alike.
    pub fn task_mean(&self) -> Option<f64> {
        stats::pass_all(&self.outcomes(), 1)
    }

    /// Whether some tasks have so many more scored episodes than others that they tilt the score.
    pub fn is_lopsided(&self) -> bool {
        self.score().zip(self.task_mean()).is_some_and(|(pooled, by_task)| (pooled - by_task).abs() > TOLERATED_TILT)
    }

    /// The tasks that pass^k is taken over.
    pub fn tasks_with(&self, k: u64) -> usize {
        self.by_task.iter().filter(|task| task.outcomes.scored >= if self.is_deterministic { 1 } else { k }).count()
    }

    /// The scored repeats that every task has, which is the `k` of pass^k unless another is asked for.
    pub fn repeats(&self) -> u64 {
        self.by_task.iter().map(|task| task.outcomes.scored).filter(|scored| *scored > 0).min().unwrap_or(1)
    }

    pub fn pass_all(&self, k: u64) -> Option<f64> {
        stats::pass_all(&self.outcomes(), if self.is_deterministic { 1 } else { k })
    }

    /// The baseline group's score less this one's, on the tasks that both have.
    pub fn drop_to(&self, group: &Group) -> Option<Difference> {
        let baseline =
            self.groups.iter().find(|it| Some(&it.name) == self.suite.baseline.as_ref() && it.name != group.name)?;
        let mut drops: Vec<f64> =
            group.scores.iter().filter_map(|(pair, score)| Some(baseline.scores.get(pair)? - score)).collect();
        // Sorted, so that the sum does not depend on the map's order.
        drops.sort_by(f64::total_cmp);
        Difference::paired(&drops)
    }
}

impl Store {
    fn totals(&self) -> Result<Vec<Tally>> {
        let mut statement = self.connection.prepare(
            "WITH by_task AS (
                 SELECT e.setup, e.task, sum(ending != 'unfit') AS episodes, sum(ending = 'unfit') AS unfit, count(passed) AS scored, total(passed) AS passed,
                        sum(ending = 'out_of_turns') AS out_of_turns, sum(ending = 'cut_off') AS cut_off,
                        sum(ending = 'context_full') AS context_full, sum(input_tokens) AS input,
                        sum(output_tokens) AS output, sum(reasoning_tokens) AS reasoning, sum(seconds) AS seconds,
                        sum(joules) AS joules, count(joules) AS metered, sum(dollars) AS dollars,
                        sum(dollars IS NULL AND passed IS NOT NULL) AS unpriced, count(seed) AS seeded,
                        sum(cached_tokens) AS cached, max(measured ->> 'throttled') AS throttled
                 FROM episodes e JOIN runs ON runs.id = e.run GROUP BY e.setup, e.task)
             SELECT t.suite, b.setup, s.about, u.body, count(*) AS tasks, coalesce(group_concat(iif(scored, t.hash, NULL) ORDER BY t.hash), '') AS task_set, sum(seeded) AS seeded,
                    iif(sum(unpriced), NULL, round(sum(dollars), 9)) AS dollars, sum(cached) AS cached,
                    sum(episodes) AS episodes, sum(episodes - scored) AS errored, CAST(sum(passed) AS INTEGER) AS passed,
                    sum(out_of_turns) AS out_of_turns, sum(cut_off) AS cut_off, sum(context_full) AS context_full,
                    sum(input) AS input, sum(output) AS output, sum(reasoning) AS reasoning, round(sum(seconds), 9) AS seconds,
                    sum(unfit) AS unfit, iif(sum(metered) = sum(episodes + unfit), round(sum(joules), 6), NULL) AS joules, max(throttled) AS throttled,
                    t.suite IN (SELECT suite FROM tasks WHERE superseded) AS has_superseded
             FROM by_task b JOIN tasks t ON t.id = b.task JOIN suites s ON s.id = t.suite JOIN setups u ON u.id = b.setup
             WHERE NOT superseded GROUP BY t.suite, b.setup",
        )?;
        let tally = |row: &Row| {
            let count = |column| row.get(column).map(i64::cast_unsigned);
            let setup: Setup = json(row, "body")?;
            Ok(Tally {
                suite_id: row.get("suite")?,
                setup_id: row.get("setup")?,
                suite: json(row, "about")?,
                is_deterministic: setup.is_local() && count("seeded")? == 0,
                setup,
                tasks: count("tasks")?,
                task_set: sha256(row.get_ref("task_set")?.as_str()?),
                episodes: count("episodes")?,
                passed: count("passed")?,
                errored: count("errored")?,
                out_of_turns: count("out_of_turns")?,
                cut_off: count("cut_off")?,
                context_full: count("context_full")?,
                usage: Usage {
                    input_tokens: count("input")?,
                    output_tokens: count("output")?,
                    reasoning_tokens: count("reasoning")?,
                    cached_tokens: count("cached")?,
                    ..Usage::default()
                },
                cost: cost(row)?,
                throttled: row.get("throttled")?,
                has_superseded: row.get("has_superseded")?,
                rates: Rates::default(),
                groups: Vec::new(),
                by_task: Vec::new(),
                unfit: count("unfit")?,
                marked: Vec::new(),
            })
        };
        statement.query_and_then([], tally)?.collect()
    }

    /// Calls `add` with each row of the query, and the tally that its `suite` and `setup` name.
    fn share_out(
        &self,
        tallies: &mut [Tally],
        query: &str,
        mut add: impl FnMut(&mut Tally, &Row) -> Result<()>,
    ) -> Result<()> {
        let mut by_id: HashMap<_, _> =
            tallies.iter_mut().map(|tally| ((tally.suite_id, tally.setup_id), tally)).collect();
        let mut statement = self.connection.prepare(query)?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if let Some(tally) = by_id.get_mut(&(row.get("suite")?, row.get("setup")?)) {
                add(tally, row)?;
            }
        }
        Ok(())
    }

    pub fn tallies(&self) -> Result<Vec<Tally>> {
        // One transaction, so that a running sweep cannot come between the queries.
        let _snapshot = self.connection.unchecked_transaction()?;
        let mut tallies = self.totals()?;
        let count = |row: &Row, column| row.get(column).map(i64::cast_unsigned);

        let patterns = "SELECT suite, setup, episodes, first, last, body FROM patterns JOIN (
                 SELECT suite, setup, pattern, count(*) AS episodes, min(key) AS first, max(key) AS last
                 FROM episodes JOIN tasks ON tasks.id = task WHERE passed IS NOT NULL AND NOT superseded
                 GROUP BY suite, setup, pattern) ON pattern = patterns.id";
        self.share_out(&mut tallies, patterns, |tally, row| {
            let diagnosis: Diagnosis = json(row, "body")?;
            tally.rates.add(&diagnosis, count(row, "episodes")?, &[row.get("first")?, row.get("last")?]);
            Ok(())
        })?;

        let tasks = "SELECT suite, setup, task, name, subset, pair, episodes, scored, passed FROM tasks JOIN (
                 SELECT task, setup, count(*) AS episodes, count(passed) AS scored, coalesce(sum(passed), 0) AS passed
                 FROM episodes WHERE ending != 'unfit' GROUP BY task, setup) ON tasks.id = task
             WHERE NOT superseded ORDER BY position, name, hash";
        self.share_out(&mut tallies, tasks, |tally, row| {
            let (scored, passed) = (count(row, "scored")?, count(row, "passed")?);
            let (id, name, episodes) = (row.get("task")?, row.get("name")?, count(row, "episodes")?);
            tally.by_task.push(TaskScore { id, name, episodes, outcomes: Outcomes { passed, scored } });
            let Some(name) = row.get::<_, Option<String>>("subset")?.filter(|_| scored > 0) else { return Ok(()) };
            let at = tally.groups.iter().position(|group| group.name == name).unwrap_or_else(|| {
                tally.groups.push(Group { name, scored: 0, passed: 0, scores: HashMap::new() });
                tally.groups.len() - 1
            });
            let group = &mut tally.groups[at];
            (group.scored, group.passed) = (group.scored + scored, group.passed + passed);
            group
                .scores
                .extend(row.get::<_, Option<String>>("pair")?.map(|pair| (pair, passed as f64 / scored as f64)));
            Ok(())
        })?;
        let marked =
            "SELECT suite, setup, subset, pair, seed, repeat, passed, marks FROM episodes JOIN tasks ON tasks.id = task
             WHERE marks IS NOT NULL AND passed IS NOT NULL AND NOT superseded";
        let mut distinct: HashMap<String, Arc<Value>> = HashMap::new();
        self.share_out(&mut tallies, marked, |tally, row| {
            let marks = match distinct.entry(row.get("marks")?) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(json(row, "marks")?).clone(),
            };
            let (group, pair, draw) = (row.get("subset")?, row.get("pair")?, (row.get("seed")?, row.get("repeat")?));
            tally.marked.push(Marked { group, pair, draw, passed: row.get("passed")?, marks });
            Ok(())
        })?;
        Ok(tallies)
    }
}
