//! The tools of one episode of a user's task, and the user who follows up.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::canned::CannedResults;
use super::turns;
use crate::types::{Score, Task, ToolError, Toolbox, Transcript};

pub struct TaskToolbox<'a> {
    /// Answers the calls that have no canned result.
    tools: Box<dyn Toolbox + 'a>,
    canned: CannedResults,
    follow_ups: std::slice::Iter<'a, Value>,
    is_single_turn: bool,
}

impl<'a> TaskToolbox<'a> {
    pub fn new(task: &'a Task, tools: Box<dyn Toolbox + 'a>, is_single_turn: bool) -> Self {
        Self {
            tools,
            // They were checked when the task was read.
            canned: CannedResults::read(task).unwrap_or_default(),
            follow_ups: turns::follow_ups(task).iter(),
            is_single_turn,
        }
    }
}

#[async_trait]
impl Toolbox for TaskToolbox<'_> {
    async fn call(
        &mut self,
        name: &str,
        arguments: &Map<String, Value>,
    ) -> Result<String, ToolError> {
        match self.canned.answer(name, arguments) {
            Some(answer) => answer,
            None => self.tools.call(name, arguments).await,
        }
    }

    fn is_single_turn(&self) -> bool {
        self.is_single_turn
    }

    fn follow_up(&mut self) -> Option<String> {
        self.follow_ups.next()?["content"]
            .as_str()
            .map(String::from)
    }

    async fn close(&mut self, transcript: &Transcript) -> Result<Option<Score>, String> {
        self.tools.close(transcript).await
    }
}
