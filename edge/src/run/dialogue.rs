//! One conversation in progress, kept as the model has it and as the tools have it.

use edgeval_models::chat::{Message, Reply, Request, ToolCall, ToolResult};
use edgeval_models::schema::Rewrite;

use super::episode::validate_call;
use super::rewriting::{Refusal, RewrittenTools};
use crate::types::{Ending, ToolError, Transcript};

pub struct Dialogue {
    /// What the model is asked next.
    pub request: Request,
    given: usize,
    /// `None` where the tools are shown as they are, so that `request` serves both sides.
    original: Option<OriginalSide>,
}

struct OriginalSide {
    tools: RewrittenTools,
    messages: Vec<Message>,
}

/// A call, as its tool would get it.
pub struct Received {
    pub call: ToolCall,
    /// Why it must not be carried out.
    pub refusal: Option<ToolError>,
    /// The same for the model, where that is in other words.
    shown_refusal: Option<String>,
}

impl Dialogue {
    /// `request` has the original tools, and the messages that come with the task.
    pub fn new(mut request: Request, rewrite: Rewrite) -> Self {
        let original = (!rewrite.is_as_is()).then(|| {
            let tools = RewrittenTools::new(&request.tools, rewrite);
            let messages = tools.show_request(&mut request);
            OriginalSide { tools, messages }
        });
        Self {
            given: request.messages.len(),
            request,
            original,
        }
    }

    fn receive(&self, written: &ToolCall) -> Received {
        let Some(OriginalSide { tools, .. }) = &self.original else {
            return Received {
                call: written.clone(),
                refusal: validate_call(written, &self.request.tools).err(),
                shown_refusal: None,
            };
        };
        let (refusal, shown_refusal) = match tools.check(written) {
            Ok(()) => (None, None),
            Err(Refusal {
                shown: ToolError::Refused(why),
                original,
            }) => (Some(original), Some(why)),
            Err(Refusal { shown: outage, .. }) => (Some(outage), None),
        };
        Received {
            call: tools.restore_call(written),
            refusal,
            shown_refusal,
        }
    }

    /// Adds the model's reply, and gives its calls.
    pub fn add_reply(&mut self, reply: Reply) -> Vec<Received> {
        let calls = reply.calls.iter().map(|it| self.receive(it)).collect();
        if let Some(OriginalSide { tools, messages }) = &mut self.original {
            messages.push(Message::Assistant(tools.restore_reply(&reply)));
        }
        self.request.messages.push(Message::Assistant(reply));
        calls
    }

    pub fn add_result(&mut self, received: Received, content: String, is_error: bool) {
        let mut result = ToolResult {
            call_id: received.call.id,
            name: received.call.name,
            content,
            is_error,
        };
        if let Some(OriginalSide { tools, messages }) = &mut self.original {
            messages.push(Message::Tool(result.clone()));
            if is_error {
                let reworded = || tools.show_error(&result.name, &result.content);
                result.content = received.shown_refusal.unwrap_or_else(reworded);
            }
        }
        self.request.messages.push(Message::Tool(result));
    }

    pub fn add_follow_up(&mut self, content: String) {
        let message = Message::User { content };
        if let Some(original) = &mut self.original {
            original.messages.push(message.clone());
        }
        self.request.messages.push(message);
    }

    /// The transcript that is scored, and under a rewrite also the model's own, with its tools.
    pub fn finish(self, ending: Ending) -> (Transcript, Option<Transcript>) {
        let own = Transcript::new(self.request.messages, self.given, ending.clone());
        let Some(original) = self.original else {
            return (own, None);
        };
        let shown = Transcript {
            tools: self.request.tools,
            ..own
        };
        let scored = Transcript::new(original.messages, self.given, ending);
        (scored, Some(shown))
    }
}
