//! A call of a tool as the model's own template writes one, to draft its syntax and keys from.

use super::Prompter;
use super::prompter::question;
use crate::chat::{Message, Reply, Tool, ToolCall};
use crate::schema::Sampler;
use crate::tokenizer::common_prefix;

impl Prompter {
    /// Its tokens, and those that the template puts after it. `None` where no call fits the schema,
    /// or the template refuses one.
    pub(crate) fn example_call(&self, tool: &Tool) -> Option<Vec<u32>> {
        let call = ToolCall {
            id: "call_0".into(),
            name: tool.name.clone(),
            arguments: Sampler::example(&tool.schema())?,
            malformed: None,
        };
        let reply = Reply {
            calls: vec![call],
            ..Reply::default()
        };
        let tokens = |messages: &[Message]| {
            let text = self.fill(messages, &[], None).ok()?;
            self.tokenizer().encode(&text).ok()
        };
        let before = tokens(&question())?;
        let mut after = tokens(&[question(), [Message::Assistant(reply)]].concat())?;
        let same = common_prefix(&before, &after);
        Some(after.split_off(same))
    }
}
