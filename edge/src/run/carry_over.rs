//! Scores a folder's stored episodes again after its scorer has been edited, with no model.
//!
//! A folder's variant has a hash of all its programs, so the edit gives every episode a new key.
//! Each is moved there with its new verdict. One that cannot be stays where it is, and is run again.

use std::collections::HashMap;

use anyhow::{Result, bail};
use edgeval_models::progress;
use tracing::info;

use super::check::is_same_task;
use super::episode::{ending_after, validate_call};
use super::verdict::score_again;
use crate::store::{Keep, Store, StoredEpisode};
use crate::suite::user::{Rescoring, State, is_scorer_outage, turns};
use crate::text::counted;
use crate::types::{Ending, Score, Suite, Task, ToolError, Toolbox, path_refused_as_shown};

const EPISODES_IN_A_COMMIT: usize = 200;

/// The episodes of earlier variants in which a model met just what it would meet now.
struct Candidates<'a> {
    suite: &'a dyn Suite,
    state: State,
    keys: Vec<String>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Candidates<'a> {
    fn find(store: &Store, suite: &'a dyn Suite) -> Result<Option<Self>> {
        if !suite.about().is_users() {
            return Ok(None);
        }
        let own = Rescoring::from_saved(&suite.save()?);
        let Some(own) = own.filter(|it| it.state != State::Lost) else {
            return Ok(None);
        };
        let mut keys = Vec::new();
        for (id, saved) in store.other_variants(suite.about())? {
            if Rescoring::from_saved(&saved).is_some_and(|it| it.played_as == own.played_as) {
                keys.extend(store.keys_in_suite(id)?);
            }
        }
        let ids = suite.tasks().iter().map(|task| task.id.as_str());
        Ok(Some(Self {
            suite,
            state: own.state,
            keys,
            positions: ids.zip(0..).collect(),
        }))
    }

    /// The episode under its new key and without a verdict, if it is whole, its task is unchanged,
    /// and nothing has taken its place.
    fn moved(&self, store: &Store, key: &str) -> Result<Option<StoredEpisode>> {
        let mut episode = store.load(key)?;
        let Some(&position) = self.positions.get(episode.task.id.as_str()) else {
            return Ok(None);
        };
        let task = &self.suite.tasks()[position];
        let Some(ending) = own_ending(&episode).filter(|_| is_same_task(task, &episode.task))
        else {
            return Ok(None);
        };
        episode.suite = self.suite.about().clone();
        episode.task = task.clone();
        episode.position = position as i64;
        episode.key = episode.own_key();
        episode.transcript.ending = ending;
        episode.transcript.verdict = None;
        let is_taken = store.has_key(&episode.key)?;
        Ok(Some(episode).filter(|_| !is_taken))
    }
}

/// How the model's part ended, even if the scorer then failed. `None` if it was never finished.
fn own_ending(episode: &StoredEpisode) -> Option<Ending> {
    let transcript = &episode.transcript;
    let Some(cause) = transcript.ending.unscored_reason() else {
        return Some(transcript.ending.clone());
    };
    let last = transcript
        .replies()
        .last()
        .filter(|_| is_scorer_outage(cause))?;
    let ending = ending_after(last.finish.clone());
    let was_to_go_on = !last.calls.is_empty()
        && !turns::is_one_reply(&episode.suite, &episode.task)
        && ending != Ending::ContextFull;
    Some(if was_to_go_on {
        Ending::OutOfTurns
    } else {
        ending
    })
}

/// Makes an episode's calls again. Says whether each got the answer that the model was given.
async fn replay_calls(episode: &StoredEpisode, toolbox: &mut dyn Toolbox) -> bool {
    let calls: Vec<_> = episode
        .transcript
        .turns()
        .flat_map(|it| it.calls())
        .collect();
    for (call, result) in calls {
        let Some(result) = result else { return false };
        let was_withheld = validate_call(call, &episode.task.tools).is_err()
            || (result.is_error && path_refused_as_shown(&result.content).is_some());
        if was_withheld {
            continue;
        }
        let is_same = match toolbox.call(&call.name, &call.arguments).await {
            Ok(content) => !result.is_error && content == result.content,
            Err(ToolError::Refused(why)) => result.is_error && why == result.content,
            Err(ToolError::Outage(_)) => false,
        };
        if !is_same {
            return false;
        }
    }
    true
}

/// The keys that stored episodes would be moved to, if their servers answered as before.
pub fn new_keys(store: &Store, suite: &dyn Suite) -> Result<Vec<String>> {
    let Some(candidates) = Candidates::find(store, suite)? else {
        return Ok(Vec::new());
    };
    let mut keys = Vec::new();
    for key in &candidates.keys {
        keys.extend(candidates.moved(store, key)?.map(|episode| episode.key));
    }
    Ok(keys)
}

impl Candidates<'_> {
    /// The edited scorer's verdict on each episode that can be moved, by its old key.
    async fn verdicts(&self, store: &Store) -> Result<Vec<(&str, Option<Score>)>> {
        let mut verdicts = Vec::new();
        let mut unlike = 0;
        let bar = progress::bar(Some(self.keys.len() as u64));
        for key in bar.wrap_iter(self.keys.iter()) {
            let Some(episode) = self.moved(store, key)? else {
                continue;
            };
            let mut toolbox = self.suite.toolbox(&episode.task);
            if self.state == State::Replayable && !replay_calls(&episode, &mut *toolbox).await {
                unlike += 1;
                continue;
            }
            match toolbox.close(&episode.transcript).await {
                Ok(verdict) => verdicts.push((key.as_str(), verdict)),
                // It was an outage before, and is run again as any other is.
                Err(_) if episode.passed.is_none() => {}
                // Or else a slip in the scorer would have every episode paid for again.
                Err(cause) => bail!(
                    "on the task `{}`, {cause}; the stored episodes are as they were, and no model \
                     was run",
                    episode.task.id
                ),
            }
        }
        bar.finish_and_clear();
        if unlike > 0 {
            let name = &self.suite.about().name;
            let episodes = counted(unlike, "stored episode");
            info!(
                "{name}: its server now answers {episodes} otherwise, so those are not scored again"
            );
        }
        Ok(verdicts)
    }
}

/// Gives how many now have the other verdict. Nothing is changed until the scorer has seen them all.
pub async fn carry_over(store: &mut Store, suite: &dyn Suite) -> Result<usize> {
    let Some(candidates) = Candidates::find(store, suite)? else {
        return Ok(0);
    };
    let verdicts = candidates.verdicts(store).await?;
    if verdicts.is_empty() {
        return Ok(0);
    }
    let all: Vec<(usize, &Task)> = suite.tasks().iter().enumerate().collect();
    store.register_suite(suite, &all)?;
    let mut changed = 0;
    for page in verdicts.chunks(EPISODES_IN_A_COMMIT) {
        let mut episodes = Vec::new();
        for (key, verdict) in page {
            let Some(mut episode) = candidates.moved(store, key)? else {
                continue;
            };
            let old_verdict = episode.passed;
            episode.transcript.verdict = verdict.clone();
            score_again(&mut episode, suite)?;
            changed += usize::from(episode.passed != old_verdict);
            episodes.push((key, episode));
        }
        let mut ingestion = store.begin_ingestion(Keep::Incoming)?;
        for (key, episode) in episodes {
            ingestion.rekey(key, &episode)?;
        }
        ingestion.commit()?;
    }
    let name = &suite.about().name;
    let episodes = counted(verdicts.len(), "stored episode");
    info!("{name}: its edited scorer scored {episodes} again, and changed {changed}");
    Ok(changed)
}
