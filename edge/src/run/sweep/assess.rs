//! Scores and diagnoses an episode that has been played, on a thread of its own.
//!
//! All episodes share one thread while they play, so a slow scorer there would hold up every one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use edgeval_models::describe_panic;
use edgeval_models::schema::Rewrite;
use tokio::runtime::{Builder, Runtime};

use crate::run::verdict::verdict;
use crate::store::Recorded;
use crate::types::{AwaitsJudge, Ending, Suite};

/// As much as the main thread has, since diagnosis recurses as deep as a call is nested.
const STACK_BYTES: usize = 8 << 20;

/// Only its blocking threads are used: it reuses an idle one, and starts another if all are busy.
/// The sweep's own runtime may be the caller's, with smaller stacks.
static POOL: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_stack_size(STACK_BYTES)
        .build()
});

/// An episode that has no score or diagnosis yet.
pub struct Unassessed {
    pub recorded: Recorded,
    pub suite: Arc<dyn Suite>,
    /// The task's index in the suite.
    pub position: usize,
    pub rewrite: Rewrite,
}

impl Unassessed {
    /// An error is the system's, which would start no thread.
    pub async fn assess(self) -> Result<Recorded> {
        if self
            .recorded
            .episode
            .transcript
            .ending
            .unscored_reason()
            .is_some()
        {
            return Ok(self.recorded);
        }
        let pool = POOL.as_ref().map_err(|error| anyhow!("{error}"))?;
        Ok(pool.spawn_blocking(|| self.assess_here()).await?)
    }

    /// Whatever goes wrong is this episode's outage alone.
    fn assess_here(self) -> Recorded {
        let Self {
            mut recorded,
            suite,
            position,
            rewrite,
        } = self;
        let episode = &mut recorded.episode;
        let assess = || {
            let task = &suite.tasks()[position];
            let losses = &episode.schema_losses;
            verdict(&*suite, task, &episode.transcript, losses, rewrite)
        };
        match catch_unwind(AssertUnwindSafe(assess))
            .unwrap_or_else(|panic| Err(anyhow!(describe_panic(&*panic))))
        {
            Ok((score, diagnosis)) => {
                episode.score = Some(score);
                episode.diagnosis = diagnosis;
            }
            Err(error) if error.is::<AwaitsJudge>() => {}
            Err(error) => {
                episode.transcript.ending = Ending::Outage {
                    cause: format!("it could not be scored: {error:#}"),
                };
            }
        }
        recorded
    }
}
