//! Finds the form of the tools that a model does best with, and confirms it on held-out tasks.
//!
//! It keeps no state of its own. Every decision follows from stored episodes, so the same command
//! resumes.

mod candidates;
mod measurement;
pub mod output;

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::Tool;
use edgeval_models::remote::ran_out_of_retries;
use edgeval_models::schema::Rewrite;
use tracing::{info, warn};

pub use self::candidates::Candidate;
use self::candidates::{can_constrain, can_express, candidates};
pub use self::measurement::{ErrorKind, Measurement};
use super::sweep::{Arm, Outcome, Sweep};
use crate::analysis::selection::{BASELINE, Confirmation, Race, Split, Unit};
use crate::error::refuse;
use crate::store::Store;
use crate::suite::user::CONVERSATION;
use crate::text::{counted, terminal_safe};
use crate::types::oracle::right_calls;
use crate::types::{Ratio, Task};

pub struct Tune {
    /// With one suite, and the one arm that each candidate changes.
    pub sweep: Sweep,
    /// Empty for all the useful ones.
    pub rewrites: Vec<Rewrite>,
    /// Whether each is constrained. Empty for all that the model allows.
    pub decodings: Vec<bool>,
    pub held_out_share: f64,
}

/// How one candidate did while the choice was made.
pub struct Standing {
    pub candidate: Candidate,
    pub tasks: usize,
    pub passes: Ratio,
    pub is_dropped: bool,
}

/// The choice beside the baseline, on the held-out tasks.
pub struct HeldOut {
    pub confirmation: Confirmation,
    pub baseline: Measurement,
    pub choice: Measurement,
    /// Tasks that lack a score on either side, and so count on neither.
    pub unpaired: usize,
}

pub struct Tuned {
    pub standings: Vec<Standing>,
    pub choice: Option<Candidate>,
    pub held_out: Option<HeldOut>,
    pub held_out_share: f64,
    /// Of all its sweeps together.
    pub outcome: Outcome,
}

impl Tuned {
    /// Whether it came to a verdict, before the money ran out or the model was given up on.
    pub fn is_finished(&self) -> bool {
        self.outcome.unaffordable == 0 && self.outcome.abandoned.is_empty()
    }

    pub fn is_confirmed(&self) -> bool {
        let held_out = self.held_out.as_ref();
        held_out.is_some_and(|it| it.confirmation.is_confirmed())
    }

    pub fn recommended(&self) -> Candidate {
        let confirmed = self.choice.filter(|_| self.is_confirmed());
        confirmed.unwrap_or_default()
    }
}

/// Tasks with the same name are no independent evidence.
fn unit_name(task: &Task) -> String {
    match (&task.pair, task.data.get(CONVERSATION)) {
        (Some(pair), _) => format!("pair {pair}"),
        (None, Some(conversation)) if !conversation.is_null() => format!("talk {conversation}"),
        _ => format!("task {}", task.id),
    }
}

/// Runs candidates, one at a time so that a local model keeps each one's prompt in its cache.
struct Runner<'a> {
    sweep: Sweep,
    base: Arm,
    max_cost: Option<f64>,
    model: &'a dyn Model,
    store: &'a mut Store,
    outcome: Outcome,
}

impl Runner<'_> {
    /// `None` if it could not be run to the end; `outcome` then says why.
    async fn run(&mut self, candidate: Candidate, units: &[Unit]) -> Result<Option<Measurement>> {
        self.sweep.arms = vec![candidate.arm(&self.base)];
        self.sweep.positions = Some(units.iter().flatten().copied().collect());
        self.sweep.max_cost = self.max_cost.map(|all| all - self.outcome.dollars);
        let outcome = self.sweep.run_on(self.store, self.model).await?;
        self.sweep.is_quiet = true;
        let is_whole = outcome.unaffordable == 0 && outcome.abandoned.is_empty();
        self.outcome.dollars += outcome.dollars;
        self.outcome.unaffordable += outcome.unaffordable;
        self.outcome.errored.extend(outcome.errored);
        self.outcome.abandoned.extend(outcome.abandoned);
        if !is_whole {
            return Ok(None);
        }
        let keys = self.sweep.stored_keys(self.store, self.model)?;
        Measurement::load(self.store, &keys).map(Some)
    }

    /// Takes back the outages since `before` if they are all refusals, and gives the cause of one.
    /// A schema that no grammar or strict mode can hold would be refused at every attempt.
    fn take_refusals(&mut self, before: HashSet<String>) -> Result<Option<String>> {
        let mut refusal = None;
        for key in self.outcome.errored.difference(&before) {
            let cause = self.store.load(key)?.reason;
            if ran_out_of_retries(&cause) {
                return Ok(None);
            }
            refusal = Some(cause);
        }
        if refusal.is_some() {
            self.outcome.errored = before;
            self.outcome.abandoned.clear();
        }
        Ok(refusal)
    }

    /// Runs one candidate's round. Gives `false` if the tuning must stop.
    async fn run_in_race(
        &mut self,
        race: &mut Race<'_>,
        (index, candidate): (usize, Candidate),
        units: &[Unit],
    ) -> Result<bool> {
        let errored = self.outcome.errored.clone();
        let measured = self.run(candidate, units).await?;
        if candidate.is_constrained && self.outcome.unaffordable == 0 {
            let mut refusal = self.take_refusals(errored)?;
            if !can_constrain(self.model, &self.base)? {
                refusal = Some("the server does not take it".into());
            }
            if let Some(cause) = refusal {
                warn!(
                    "{candidate} cannot be run, and is left out: {}",
                    terminal_safe(&cause)
                );
                race.is_dropped[index] = true;
                return Ok(true);
            }
        }
        let Some(measured) = measured else {
            return Ok(false);
        };
        let passes = measured.passes();
        info!("{candidate}: {} of {} passed", passes.count, passes.out_of);
        race.scores[index].extend(measured.scores());
        Ok(true)
    }

    /// Gives the index of the choice, if there is any to make and nothing stopped it.
    async fn choose(&mut self, race: &mut Race<'_>, all: &[Candidate]) -> Result<Option<usize>> {
        while let units @ [_, ..] = race.next_round() {
            let running = race.running();
            info!(
                "choosing among {} on {}",
                counted(running.len(), "candidate"),
                counted(units.concat().len(), "new task")
            );
            for index in running {
                if !self.run_in_race(race, (index, all[index]), units).await? {
                    return Ok(None);
                }
            }
            race.end_round(units.len());
        }
        Ok(race.choice())
    }

    async fn confirm(&mut self, choice: Candidate, units: &[Unit]) -> Result<Option<HeldOut>> {
        let tasks = units.concat().len();
        let held_out = counted(tasks, "held-out task");
        info!("testing {choice} against as-is on {held_out}");
        let Some(mut baseline) = self.run(Candidate::default(), units).await? else {
            return Ok(None);
        };
        let Some(mut choice) = self.run(choice, units).await? else {
            return Ok(None);
        };
        baseline.pair_with(&choice);
        choice.pair_with(&baseline);
        let confirmation = Confirmation::of(units, &choice.scores(), &baseline.scores());
        Ok(confirmation.map(|confirmation| HeldOut {
            unpaired: tasks - confirmation.tasks,
            confirmation,
            baseline,
            choice,
        }))
    }
}

fn standings(race: &Race, all: &[Candidate]) -> Vec<Standing> {
    let standing = |(index, candidate): (usize, &Candidate)| Standing {
        candidate: *candidate,
        tasks: race.scores[index].len(),
        passes: race.scores[index].values().copied().sum(),
        is_dropped: race.is_dropped[index] && index != BASELINE,
    };
    all.iter().enumerate().map(standing).collect()
}

impl Tune {
    fn tasks(&self) -> &[Task] {
        let tasks = self.sweep.suites[0].tasks();
        &tasks[..self.sweep.limit.unwrap_or(usize::MAX).min(tasks.len())]
    }

    /// Refuses a suite that cannot be split.
    pub fn split(&self) -> Result<Split> {
        let split = Split::new(self.tasks().iter().map(unit_name), self.held_out_share);
        if split.held_out.is_empty() {
            refuse!(
                "tuning needs two independent tasks or more: some to choose on, and some to test on"
            );
        }
        Ok(split)
    }

    fn candidates(&self, model: &dyn Model) -> Result<Vec<Candidate>> {
        let mut decodings = match &self.decodings[..] {
            [] => vec![false, true],
            asked => asked.to_vec(),
        };
        if decodings.contains(&true) && !can_constrain(model, &self.sweep.arms[0])? {
            info!("this model has no constrained decoding, so only free decoding is tried");
            decodings = vec![false];
        }
        let sets = self.tasks().chunk_by(|a, b| a.tools == b.tools);
        let tools: Vec<&Tool> = sets.flat_map(|alike| &alike[0].tools).collect();
        Ok(candidates(&tools, &self.rewrites, &decodings))
    }

    /// Under a rewrite, a task that expects a null may pass with the field left out, which as-is
    /// would fail. That would look like a gain, though the tool gets the very same call.
    fn leave_out_inexpressible(&self, split: &mut Split, all: &[Candidate]) -> Result<()> {
        let mut left_out = BTreeSet::new();
        for (position, task) in self.tasks().iter().enumerate() {
            let expected = self.sweep.suites[0].expected(task)?.unwrap_or_default();
            let calls = right_calls(task, &expected);
            if !all
                .iter()
                .all(|it| can_express(it.rewrite, &task.tools, &calls))
            {
                left_out.insert(position);
            }
        }
        if let Some(first) = left_out.first() {
            warn!(
                "`{}` is left out ({} in all): it expects a null or an empty object, which some \
                 rewrites cannot tell from a missing field",
                terminal_safe(&self.tasks()[*first].id),
                counted(left_out.len(), "such task")
            );
        }
        for units in [&mut split.choosing, &mut split.held_out] {
            units.retain_mut(|unit| {
                unit.retain(|position| !left_out.contains(position));
                !unit.is_empty()
            });
        }
        if split.held_out.is_empty() {
            refuse!("no task is left to test on; give --schema only rewrites that keep nulls");
        }
        Ok(())
    }

    pub async fn run(self, store: &mut Store, model: &dyn Model) -> Result<Tuned> {
        let all = self.candidates(model)?;
        let mut split = self.split()?;
        self.leave_out_inexpressible(&mut split, &all)?;
        let mut runner = Runner {
            base: self.sweep.arms[0].clone(),
            max_cost: self.sweep.max_cost,
            sweep: self.sweep,
            model,
            store,
            outcome: Outcome::default(),
        };
        let mut race = Race::new(&split.choosing, all.len());
        let choice = runner.choose(&mut race, &all).await?.map(|at| all[at]);
        let held_out = match choice {
            Some(choice) => runner.confirm(choice, &split.held_out).await?,
            None => None,
        };
        Ok(Tuned {
            standings: standings(&race, &all),
            choice,
            held_out,
            held_out_share: self.held_out_share,
            outcome: runner.outcome,
        })
    }
}
