//! Finds the form of the tools that a model does best with, and confirms it on held-out tasks.
//!
//! It keeps no state of its own. Every decision follows from stored episodes, so the same command
//! resumes.

mod candidates;
mod measurement;
pub mod output;

use std::collections::HashSet;

use anyhow::Result;
use edgeval_models::Model;
use edgeval_models::chat::Tool;
use edgeval_models::schema::Rewrite;
use tracing::{info, warn};

pub use self::candidates::Candidate;
use self::candidates::{can_constrain, candidates};
pub use self::measurement::{ErrorKind, Measurement};
use super::sweep::{Arm, Outcome, Sweep};
use crate::analysis::selection::{BASELINE, Confirmation, Race, Split, Unit};
use crate::error::refuse;
use crate::store::Store;
use crate::suite::user::CONVERSATION;
use crate::text::{counted, terminal_safe};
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

#[derive(Default)]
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

    /// Runs one candidate's round. A server may turn out to refuse constrained decoding, which
    /// rules out only that candidate. Gives `false` if the tuning must stop.
    async fn run_in_race(
        &mut self,
        race: &mut Race<'_>,
        (index, candidate): (usize, Candidate),
        units: &[Unit],
    ) -> Result<bool> {
        let errored: HashSet<String> = self.outcome.errored.clone();
        let measured = self.run(candidate, units).await?;
        if candidate.is_constrained {
            // A schema that no grammar can hold would be an outage at every attempt.
            self.outcome.errored = errored;
        }
        let is_refused = measured.as_ref().is_none_or(|it| it.passes().out_of == 0);
        if candidate.is_constrained
            && self.outcome.unaffordable == 0
            && (is_refused || !can_constrain(self.model, &self.base)?)
        {
            let why = self.outcome.abandoned.pop().map(|it| format!(": {it}"));
            let why = why.unwrap_or_default();
            warn!(
                "{candidate} cannot be run, and is left out{}",
                terminal_safe(&why)
            );
            race.is_dropped[index] = true;
            return Ok(true);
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

    pub async fn run(self, store: &mut Store, model: &dyn Model) -> Result<Tuned> {
        let split = self.split()?;
        let all = self.candidates(model)?;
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
