//! The one rule that holds for every suite's verdicts.

use std::fmt;

use anyhow::Result;
use edgeval_models::chat::Finish;

use super::{Ending, Score, Suite, Task, Transcript};

/// Stored with each verdict, and no part of any key. Raise it with any correction to how replies
/// are parsed, scored or diagnosed, so that a store with older verdicts asks for `rescore`.
pub const SCORER_REVISION: u32 = 1;

/// The error of a scorer that cannot give a verdict until a judge has. Such an episode is kept
/// without a score, and is not played again.
#[derive(Debug)]
pub enum AwaitsJudge {
    NotAsked,
    Unreadable,
}

impl AwaitsJudge {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NotAsked => "only a judge can score it, and none has yet",
            Self::Unreadable => "the judge gave no readable verdict",
        }
    }
}

impl fmt::Display for AwaitsJudge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.reason())
    }
}

impl std::error::Error for AwaitsJudge {}

/// Whether a pass can rest on what the model did before the episode was cut short.
fn is_earned(suite: &dyn Suite, task: &Task, transcript: &Transcript) -> Result<bool> {
    let finished = transcript
        .turns()
        .filter(|turn| turn.reply.finish == Finish::Stop);
    let mut results = finished.flat_map(|turn| turn.calls()).map(|(_, it)| it);
    if !results.any(|result| result.is_some_and(|result| !result.is_error)) {
        return Ok(false);
    }
    // Nobody can tell what a model would not have called, had it gone on.
    Ok(match suite.expected(task)? {
        Some(expected) => !expected.is_met_by(&[]),
        // A user's scorer may reward leaving something undone, so it needs every reply whole.
        None => !suite.about().is_users() || transcript.ending == Ending::OutOfTurns,
    })
}

/// The suite's score, but only a finished reply can pass.
pub fn grade(suite: &dyn Suite, task: &Task, transcript: &Transcript) -> Result<Score> {
    let score = suite.score(task, transcript)?;
    let reason = match &transcript.ending {
        Ending::OutOfTurns => "the turns ran out before it had finished".into(),
        Ending::CutOff => "the reply was cut off at the token cap".into(),
        Ending::ContextFull => "the context was full before it had finished".into(),
        Ending::Stopped { reason } => format!("the server stopped the reply: {reason}"),
        Ending::Answered | Ending::Unfit { .. } | Ending::Outage { .. } => return Ok(score),
    };
    if !score.passed || is_earned(suite, task, transcript)? {
        return Ok(score);
    }
    Ok(Score {
        passed: false,
        reason,
        ..score
    })
}
