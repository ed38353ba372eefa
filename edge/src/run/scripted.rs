//! Programs that play a model, to test suites and the harness. Tables label them as scripted.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use edgeval_models::chat::{Message, Reply, Request, Settings};
use edgeval_models::schema::Rewrite;
use edgeval_models::{Identity, Model, Origin, Result};

use super::episode::SUB_AGENT_TURNS;
use super::rewriting::RewrittenTools;
use crate::types::replies::{Script, in_turn, say};
use crate::types::{Suite, Task};

/// A program that plays a model.
pub struct Scripted {
    identity: Identity,
    script: Script,
}

/// The messages after any system prompt, which a sweep may have changed.
fn after_system(messages: &[Message]) -> &[Message] {
    match messages {
        [Message::System { .. }, rest @ ..] => rest,
        all => all,
    }
}

/// The oracle's next reply, if the request is for this task. A suite knows only its own tools, so
/// the conversation is mapped back from whichever rewrite they are shown in, and the reply forward.
fn solve(suite: &dyn Suite, task: &Task, request: &Request) -> Option<Reply> {
    if request.draw.turn >= SUB_AGENT_TURNS {
        return Some(suite.oracle(task, &request.messages));
    }
    let given = after_system(&task.messages);
    let messages = after_system(&request.messages);
    if request.tools == task.tools {
        let own = messages.strip_prefix(given)?;
        return Some(suite.oracle(task, &[&task.messages, own].concat()));
    }
    let mut rewrites = Rewrite::all().map(|it| RewrittenTools::new(&task.tools, it));
    let tools = rewrites.find(|tools| tools.shown() == request.tools)?;
    let mut restored = task.messages.clone();
    for message in messages.strip_prefix(&tools.show_messages(given)[..])? {
        restored.push(match message {
            Message::Assistant(reply) => Message::Assistant(tools.restore_reply(reply)),
            other => other.clone(),
        });
    }
    Some(tools.show_reply(&suite.oracle(task, &restored)))
}

impl Scripted {
    /// An agent that answers each request with `script`.
    pub fn new(name: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self {
            identity: Identity {
                name: name.to_owned(),
                origin: Origin::Scripted {
                    script: name.to_owned(),
                },
            },
            script: Box::new(script),
        }
    }

    /// Solves the tasks of any of these suites.
    pub fn oracle(suites: Vec<Arc<dyn Suite>>) -> Self {
        let by_id = |suite: &Arc<dyn Suite>| {
            suite
                .tasks()
                .iter()
                .map(|task| task.id.clone())
                .zip(0..)
                .collect()
        };
        let places: Vec<HashMap<String, usize>> = suites.iter().map(by_id).collect();
        Self::new("oracle", move |request| {
            let answer = |(suite, places): (&Arc<dyn Suite>, &HashMap<String, usize>)| {
                let task = &suite.tasks()[*places.get(&request.draw.task)?];
                solve(&**suite, task, request)
            };
            suites
                .iter()
                .zip(&places)
                .find_map(answer)
                .unwrap_or_else(|| say("This is no task of mine."))
        })
    }

    /// Claims to be done without doing anything.
    pub fn lazy() -> Self {
        Self::new("lazy", |_| say("Done."))
    }

    /// An agent that gives these replies in turn, and then stops.
    pub fn playing(name: &str, replies: Vec<Reply>) -> Self {
        Self::new(name, in_turn(replies))
    }
}

#[async_trait]
impl Model for Scripted {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    /// A script ignores settings, but keeps the temperature, so that it can stand in for a model
    /// in a trial of a whole sweep.
    fn resolve_settings(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        Ok(Settings {
            temperature: asked.temperature.map(f64::abs),
            ..Settings::default()
        })
    }

    // Older programs call it by this name.
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        self.resolve_settings(asked)
    }

    fn concurrency(&self) -> usize {
        1
    }

    async fn reply(&self, request: &Request) -> Result<Reply> {
        let mut reply = (self.script)(request);
        for (index, call) in reply.calls.iter_mut().enumerate() {
            call.id = request.call_id(index);
        }
        Ok(reply)
    }
}
