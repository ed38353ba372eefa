//! The rows that differ only in temperature, and so make one curve.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use edgeval_models::chat::{Likelihood, Settings};

use crate::analysis::importance::Draw;
use crate::analysis::{Rates, Tally, is_temperature_of};
use crate::store::{ScoredDraw, Store};
use crate::types::Ratio;

/// A row of the table, in a family.
pub struct Member {
    pub temperature: f64,
    pub setup_id: i64,
    pub passes: Ratio,
}

pub struct Episode {
    pub stored: ScoredDraw,
    /// The index of its row among the members.
    source: usize,
    nested: Ratio,
}

pub struct Family {
    /// That of one of its sampled rows, if it has any.
    pub tally: Tally,
    pub members: Vec<Member>,
    /// By task. It has only the tasks that were sampled, unless none was.
    pub tasks: Vec<Vec<Episode>>,
    /// The highest temperature that every task has reached.
    pub hottest: f64,
}

fn temperature(tally: &Tally) -> f64 {
    tally.setup.settings.temperature.unwrap_or(0.0)
}

fn member(tally: &Tally) -> Member {
    Member {
        temperature: temperature(tally),
        setup_id: tally.setup_id,
        passes: tally.passes,
    }
}

/// The rows must be of local models. Their episodes are still to be read.
pub fn families(mut tallies: Vec<Tally>) -> Vec<Family> {
    tallies.sort_by(|a, b| temperature(b).total_cmp(&temperature(a)));
    let mut families: Vec<Family> = Vec::new();
    for tally in tallies {
        let mut has_joined = false;
        for family in &mut families {
            if is_temperature_of(&tally, &family.tally) {
                family.members.insert(0, member(&tally));
                has_joined = true;
            }
        }
        if !has_joined {
            families.push(Family {
                members: vec![member(&tally)],
                tally,
                tasks: Vec::new(),
                hottest: 0.0,
            });
        }
    }
    families
}

fn nested_errors(store: &Store, pattern_id: i64) -> Result<Ratio> {
    let snapshot = store.snapshot()?;
    let diagnosis = snapshot.with_pattern(pattern_id, |json| Ok(serde_json::from_str(json)?))?;
    let mut rates = Rates::default();
    rates.add(&diagnosis, 1, &[]);
    Ok(rates.nested)
}

impl Episode {
    pub fn is_greedy(&self) -> bool {
        self.stored.noise.is_none()
    }

    pub fn likelihood(&self, filters: &Settings) -> Option<&Likelihood> {
        let mut all = self.stored.likelihoods.iter();
        all.find(|it| it.has_filters_of(filters))
    }
}

impl Family {
    pub fn settings(&self) -> &Settings {
        &self.tally.setup.settings
    }

    pub fn temperatures(&self) -> impl Iterator<Item = f64> {
        self.members.iter().map(|member| member.temperature)
    }

    pub fn read_episodes(&mut self, store: &Store) -> Result<()> {
        let mut nested_by_pattern = HashMap::new();
        let mut index_by_task = HashMap::new();
        for (source, member) in self.members.iter().enumerate() {
            for stored in store.scored_draws(self.tally.suite_id, member.setup_id)? {
                let nested = match nested_by_pattern.get(&stored.pattern_id) {
                    Some(&known) => known,
                    None => nested_errors(store, stored.pattern_id)?,
                };
                nested_by_pattern.insert(stored.pattern_id, nested);
                let index = *index_by_task.entry(stored.task_id).or_insert_with(|| {
                    self.tasks.push(Vec::new());
                    self.tasks.len() - 1
                });
                self.tasks[index].push(Episode {
                    stored,
                    source,
                    nested,
                });
            }
        }
        if temperature(&self.tally) > 0.0 {
            self.tasks
                .retain(|episodes| !episodes.iter().all(Episode::is_greedy));
        }
        self.hottest = self.hottest_in_every_task();
        Ok(())
    }

    fn hottest_in_every_task(&self) -> f64 {
        let of_task = |episodes: &Vec<Episode>| {
            let run = episodes
                .iter()
                .map(|it| self.members[it.source].temperature);
            run.fold(0.0, f64::max)
        };
        self.tasks
            .iter()
            .map(of_task)
            .reduce(f64::min)
            .unwrap_or(0.0)
    }

    /// The most repeats that any task has at this temperature.
    pub fn repeats_at(&self, temperature: f64) -> usize {
        let of_task = |episodes: &Vec<Episode>| {
            let at = episodes
                .iter()
                .filter(|it| self.members[it.source].temperature == temperature);
            let repeats: BTreeSet<_> = at.filter_map(|it| Some(it.stored.noise?.1)).collect();
            repeats.len()
        };
        self.tasks.iter().map(of_task).max().unwrap_or(0)
    }

    fn draw(&self, episode: &Episode, target: f64) -> Option<Draw> {
        let likelihood = episode.likelihood(self.settings())?;
        let log_p = self.temperatures().map(|run| likelihood.log_at(run));
        Some(Draw {
            source: episode.source,
            noise: episode.stored.noise,
            log_p: log_p.collect::<Option<_>>()?,
            log_target: likelihood.log_at(target)?,
            passed: episode.stored.passed,
            nested: episode.nested,
        })
    }

    /// Each task's draws, for an estimate at `target`. `None` if a sampled episode lacks its
    /// likelihood, since leaving that one out could bias the rest. A greedy one is no random draw, so
    /// it may be left out.
    pub fn draws(&self, target: f64) -> Option<Vec<Vec<Draw>>> {
        let of_task = |episodes: &Vec<Episode>| {
            let greedy = episodes.iter().find(|it| it.is_greedy());
            if let Some(greedy) = greedy.filter(|_| target == 0.0) {
                return Some(vec![Draw {
                    source: 0,
                    noise: None,
                    log_p: vec![0.0],
                    log_target: 0.0,
                    passed: greedy.stored.passed,
                    nested: greedy.nested,
                }]);
            }
            let sampled = episodes.iter().filter(|it| !it.is_greedy());
            let mut draws: Vec<Draw> = sampled
                .map(|it| self.draw(it, target))
                .collect::<Option<_>>()?;
            draws.extend(greedy.and_then(|it| self.draw(it, target)));
            Some(draws)
        };
        self.tasks.iter().map(of_task).collect()
    }
}
