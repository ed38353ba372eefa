//! One request on the engine's thread. Dropping its [`Job`] frees its work.

use std::sync::Arc;

use anyhow::Result;
use axum::http::StatusCode;
use edgeval_models::chat::{Finish, Reply, Request};
use edgeval_models::engine::{Local, Watcher};
use edgeval_models::format::before_partial;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::asked::ReplyLimits;
use super::failure::Failure;
use crate::run::rewriting::RewrittenTools;

pub struct Engine {
    pub model: Arc<Local>,
    thread: Handle,
}

#[derive(Clone)]
pub enum Update {
    /// The text and reasoning so far.
    Partial(Reply),
    Done(Reply),
}

type Latest = Result<Update, Failure>;

/// Holds only the latest update, so a slow client costs no memory.
pub struct Job(watch::Receiver<Latest>);

impl Job {
    pub async fn next(&mut self) -> Latest {
        let lost = |_| {
            Failure::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "engine_error",
                "the engine dropped the request",
            )
        };
        self.0.changed().await.map_err(lost)?;
        self.0.borrow_and_update().clone()
    }
}

/// The reply up to its first stop text, if it has one.
fn stopped(reply: &Reply, stops: &[String]) -> Option<Reply> {
    let at = stops
        .iter()
        .filter_map(|stop| reply.text.find(stop))
        .min()?;
    Some(Reply {
        text: reply.text[..at].into(),
        reasoning: reply.reasoning.clone(),
        usage: reply.usage,
        ..Reply::default()
    })
}

/// The reply with its calls in the form of the client's own tools. One that has a field which the
/// model was not shown is passed on as it was written, since mapping it could make it look right.
fn for_the_client(mut reply: Reply, rewritten: Option<&RewrittenTools>) -> Reply {
    for call in &mut reply.calls {
        if let Some(tools) = rewritten.filter(|tools| !tools.has_strays(call)) {
            *call = tools.restore_call(call);
        }
    }
    reply
}

fn last_update(mut reply: Reply, request: &Request, limits: &ReplyLimits) -> Latest {
    if reply.finish == Finish::ContextFull && reply.usage.output_tokens == 0 {
        return Err(Failure::too_long(
            request.settings.context.unwrap_or_default(),
            &reply.usage.input_tokens.to_string(),
        ));
    }
    if limits.one_call {
        reply.calls.truncate(1);
    }
    Ok(Update::Done(
        stopped(&reply, &limits.stops).unwrap_or(reply),
    ))
}

impl Engine {
    pub fn start(model: Local) -> Result<Self> {
        let runtime = Builder::new_current_thread()
            .global_queue_interval(1)
            .build()?;
        let thread = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        Ok(Self {
            model: Arc::new(model),
            thread,
        })
    }

    /// `place` is the request's queue permit, released when the work ends or is cancelled.
    pub fn submit(
        &self,
        request: Request,
        rewritten: Option<RewrittenTools>,
        limits: ReplyLimits,
        streams: bool,
        place: OwnedSemaphorePermit,
    ) -> Job {
        let model = self.model.clone();
        let (updates, job) = watch::channel(Ok(Update::Partial(Reply::default())));
        self.thread.spawn(async move {
            let stops = &limits.stops;
            let (stop, mut has_stopped) = watch::channel(None);
            let watcher = |so_far: Reply| match stopped(&so_far, stops) {
                Some(reply) => drop(stop.send(Some(reply))),
                None if streams => drop(updates.send(Ok(Update::Partial(Reply {
                    text: before_partial(&so_far.text, stops).into(),
                    ..so_far
                })))),
                None => {}
            };
            let watcher = (streams || !stops.is_empty()).then_some(&watcher as &Watcher);
            let reply = tokio::select! {
                biased;
                () = updates.closed() => return,
                _ = has_stopped.changed() => Ok(stop.borrow().clone().unwrap_or_default()),
                reply = model.reply_watched(&request, watcher) => reply,
            };
            drop(place);
            drop(
                updates.send(
                    reply
                        .map_err(Failure::from)
                        .map(|reply| for_the_client(reply, rewritten.as_ref()))
                        .and_then(|reply| last_update(reply, &request, &limits)),
                ),
            );
        });
        Job(job)
    }
}
