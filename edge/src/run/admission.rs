//! Starts work in groups, as there is room for it.
//!
//! A local model computes a token once for all the replies that reach it in the same step. An episode
//! that started late would go over its siblings' tokens again, so a task's episodes start together.

use std::iter::{Peekable, from_fn};
use std::task::Poll;

use edgeval_models::Model;
use futures::stream::{self, FuturesUnordered};
use futures::{Stream, StreamExt};

/// So many may be in flight whatever the model says. More would only lose more to an interruption.
const DEFAULT_IN_FLIGHT: usize = 8;

#[derive(Clone, Copy)]
pub enum Admission<'a> {
    /// One at a time, up to this many at once.
    UpTo(usize),
    /// A task at a time, whenever this model's batches have room.
    ByTask(&'a dyn Model),
}

impl<'a> Admission<'a> {
    /// The model must be loaded. `in_a_task` is the most episodes that one task has.
    pub fn of(model: &'a dyn Model, in_a_task: usize) -> Self {
        if model.work().is_some() && model.concurrency() > 1 {
            return Self::ByTask(model);
        }
        Self::UpTo(
            model
                .concurrency()
                .clamp(1, in_a_task.max(DEFAULT_IN_FLIGHT)),
        )
    }

    fn has_room(self, in_flight: usize) -> bool {
        match self {
            Self::UpTo(most) => in_flight < most,
            Self::ByTask(model) => {
                in_flight < DEFAULT_IN_FLIGHT
                    || (in_flight < model.concurrency() && model.wants_more(in_flight))
            }
        }
    }

    fn next_group<T>(
        self,
        items: &mut Peekable<impl Iterator<Item = T>>,
        task: fn(&T) -> i64,
    ) -> Vec<T> {
        let most = match self {
            Self::UpTo(_) => 1,
            Self::ByTask(model) => model.concurrency(),
        };
        let first = items.peek().map(task);
        let same_task = from_fn(|| items.next_if(|item| Some(task(item)) == first));
        same_task.take(most).collect()
    }

    /// The results of `start` on each item, as they come. A task's items must be neighbours.
    pub fn run<T, F: Future>(
        self,
        items: impl Iterator<Item = T>,
        task: fn(&T) -> i64,
        mut start: impl FnMut(T) -> F,
    ) -> impl Stream<Item = F::Output> {
        let mut items = items.peekable();
        let mut running = FuturesUnordered::new();
        stream::poll_fn(move |context| {
            while self.has_room(running.len()) && items.peek().is_some() {
                running.extend(
                    self.next_group(&mut items, task)
                        .into_iter()
                        .map(&mut start),
                );
            }
            match running.is_empty() {
                true => Poll::Ready(None),
                false => running.poll_next_unpin(context),
            }
        })
    }
}
