//! Plays a stored episode's turns again, and compares the tokens.
//!
//! Each turn is asked with the conversation that the transcript has before it, so no tool is run.

use std::sync::Arc;

use anyhow::{Context, Result};
use edgeval_models::Model;
use edgeval_models::chat::{Reply, Request, SamplingSeed, Tool};

use super::episode::SUB_AGENT_TURNS;
use super::registry::Scorers;
use crate::store::{Store, StoredEpisode};
use crate::types::{Suite, Transcript};

/// Where a replay first left the transcript. All numbers count from 1.
pub struct Divergence {
    /// `None` in the episode's own conversation.
    pub sub_agent: Option<usize>,
    pub turn: usize,
    pub position: usize,
    /// `None` where that reply had already ended.
    pub stored: Option<u32>,
    pub replayed: Option<u32>,
}

/// The index of the first token that differs.
fn first_difference(stored: &Reply, replayed: &Reply) -> Option<usize> {
    let same = stored
        .tokens
        .iter()
        .zip(&replayed.tokens)
        .take_while(|(a, b)| a == b)
        .count();
    (stored.tokens != replayed.tokens).then_some(same)
}

/// The tools of the episode's sub-agents, which only its suite knows.
fn sub_agents_tools(episode: &StoredEpisode, suite: Option<&dyn Suite>) -> Result<Vec<Tool>> {
    let toolbox = suite.map(|suite| suite.toolbox(&episode.task));
    let task = toolbox.and_then(|toolbox| {
        episode
            .transcript
            .calls()
            .find_map(|call| toolbox.sub_agent_task(&call.name, &call.arguments))
    });
    Ok(task
        .context("this release cannot tell which tools its sub-agents had")?
        .tools)
}

/// The episode's suite, if [`stored_turns`] will need it.
pub fn suite_if_needed(
    episode: &StoredEpisode,
    store: &Store,
    scorers: &mut Scorers,
) -> Result<Option<Arc<dyn Suite>>> {
    if episode.transcript.errands.is_empty() {
        return Ok(None);
    }
    scorers.of(store, episode)
}

/// A stored reply, with the request that it answered.
pub struct StoredTurn<'a> {
    /// From 1, and `None` in the episode's own conversation.
    pub sub_agent: Option<usize>,
    /// From 1.
    pub turn: usize,
    pub request: Request,
    pub reply: &'a Reply,
}

fn conversation<'a>(
    episode: &'a StoredEpisode,
    transcript: &'a Transcript,
    tools: Vec<Tool>,
    sub_agent: Option<usize>,
) -> impl Iterator<Item = StoredTurn<'a>> {
    let first_turn = sub_agent.unwrap_or(0) as u32 * SUB_AGENT_TURNS;
    transcript
        .turns()
        .enumerate()
        .map(move |(index, turn)| StoredTurn {
            sub_agent,
            turn: index + 1,
            request: Request {
                messages: turn.before.to_vec(),
                tools: tools.clone(),
                settings: episode.setup.settings.clone(),
                draw: SamplingSeed {
                    seed: episode.seed.unwrap_or(0),
                    task: episode.task.id.clone(),
                    repeat: episode.repeat,
                    turn: first_turn + index as u32,
                },
            },
            reply: turn.reply,
        })
}

/// The episode's own turns, then those of its sub-agents, for which alone `suite` is needed.
pub fn stored_turns<'a>(
    episode: &'a StoredEpisode,
    suite: Option<&dyn Suite>,
) -> Result<impl Iterator<Item = StoredTurn<'a>> + use<'a>> {
    let (own, tools) = episode.as_the_model_had_it();
    let mut conversations = vec![conversation(episode, own, tools.to_vec(), None)];
    for (index, sub_agent) in own.errands.iter().enumerate() {
        let tools = match episode.shown {
            Some(_) => sub_agent.tools.clone(),
            None => sub_agents_tools(episode, suite)?,
        };
        conversations.push(conversation(episode, sub_agent, tools, Some(index + 1)));
    }
    Ok(conversations.into_iter().flatten())
}

/// `None` where every token is the same.
pub async fn replay(
    model: &dyn Model,
    episode: &StoredEpisode,
    suite: Option<&dyn Suite>,
) -> Result<Option<Divergence>> {
    for stored in stored_turns(episode, suite)? {
        let replayed = model.reply(&stored.request).await?;
        if let Some(at) = first_difference(stored.reply, &replayed) {
            return Ok(Some(Divergence {
                sub_agent: stored.sub_agent,
                turn: stored.turn,
                position: at + 1,
                stored: stored.reply.tokens.get(at).copied(),
                replayed: replayed.tokens.get(at).copied(),
            }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use edgeval_models::Identity;
    use edgeval_models::chat::Settings;
    use edgeval_models::random::hash_text;
    use futures::executor::block_on;

    use super::*;
    use crate::run::registry::open;
    use crate::run::scripted::Scripted;
    use crate::run::sweep::{Arm, Grid, Sweep};

    /// A script whose one token depends on all of the request, so that only the very same request
    /// replays.
    struct Fingerprint(Scripted);

    #[async_trait]
    impl Model for Fingerprint {
        fn identity(&self) -> &Identity {
            self.0.identity()
        }

        fn resolve_settings(&self, asked: &Settings) -> edgeval_models::Result<Settings> {
            Ok(asked.clone())
        }

        fn concurrency(&self) -> usize {
            1
        }

        async fn reply(&self, request: &Request) -> edgeval_models::Result<Reply> {
            let tokens = vec![hash_text(&format!("{request:?}")) as u32];
            Ok(Reply {
                tokens,
                ..self.0.reply(request).await?
            })
        }
    }

    #[test]
    fn every_turn_and_sub_agent_is_asked_exactly_what_it_was_in_the_run() {
        let options = ["size=small", "delegation=required", "scenarios=billing"].map(String::from);
        let suites = open(&["overclaim".into()], &options, true, "none.db".as_ref()).unwrap();
        let model = || Fingerprint(Scripted::oracle(suites.clone()));
        let arms = Grid::new(Arm::default())
            .vary(&[0.7], |arm, it| arm.model.temperature = Some(it))
            .arms();
        let sweep = Sweep {
            suites: suites.clone(),
            arms,
            repeats: Some(2),
            seed: 5,
            ..Sweep::default()
        };
        let mut store = Store::scratch().unwrap();
        block_on(sweep.run(&mut store, vec![Box::new(model())])).unwrap();

        let mut episode = store.load(&store.keys("").unwrap()[1]).unwrap();
        let suite = Scorers::default().of(&store, &episode).unwrap();
        assert!(episode.repeat == 1 && episode.transcript.errands[0].replies().count() > 1);
        assert!(
            block_on(replay(&model(), &episode, suite.as_deref()))
                .unwrap()
                .is_none()
        );

        let sub_agent = &mut episode.transcript.errands[0];
        let edgeval_models::chat::Message::Assistant(last) = sub_agent.messages.last_mut().unwrap()
        else {
            panic!()
        };
        last.tokens.push(9);
        let turns = sub_agent.replies().count();
        let found = block_on(replay(&model(), &episode, suite.as_deref()))
            .unwrap()
            .unwrap();
        assert_eq!(
            (found.sub_agent, found.turn, found.position),
            (Some(1), turns, 2)
        );
        assert_eq!((found.stored, found.replayed), (Some(9), None));
    }
}
