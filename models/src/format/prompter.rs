//! One model's template, tokenizer and call format, working together.

use std::ops::Range;

use serde_json::{Value, json};

use super::{Format, Template, losses, parse_so_far, parse_with_tools, past_calls};
use crate::chat::{Malformed, Message, Reply, Request, SchemaLoss, Tool, ToolCall, Usage};
use crate::schema::Path;
use crate::schema::simplify::simplify;
use crate::tokenizer::{Tokenizer, Vocabulary, unescape_markers};
use crate::{Result, bad_input};

/// Writes one model's prompts and reads its replies.
pub struct Prompter {
    format: &'static dyn Format,
    template: Template,
    tokenizer: Tokenizer,
    bos: String,
    eos: String,
    /// SmolLM3's first template reads its tools from `xml_tools`.
    reads_xml_tools: bool,
    /// Whether past calls go into the text of their turns, since the template leaves them out.
    pub(super) replays_calls: bool,
    /// Whether past thinking is left out, since the template fails on it, as Ministral Instruct's does.
    drops_thinking: bool,
}

/// A tool as the template is given it.
struct Shown {
    tool: Tool,
    /// Fields that it shows as optional, though some branch of a union requires them.
    conditionally_required: Vec<Path>,
}

/// The same JSON with `change` applied to every string and key.
fn map_text(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_text(item, change)).collect(),
        Value::Object(entries) => entries
            .iter()
            .map(|(key, item)| (change(key), map_text(item, change)))
            .collect(),
        other => other.clone(),
    }
}

fn without_thinking(messages: &[Message]) -> Vec<Message> {
    let mut messages = messages.to_vec();
    for message in &mut messages {
        if let Message::Assistant(reply) = message {
            reply.reasoning = None;
        }
    }
    messages
}

pub(super) fn question() -> [Message; 1] {
    [Message::User {
        content: "?".into(),
    }]
}

impl Prompter {
    /// Joins a format to a model's own template and tokenizer.
    pub fn new(
        format: &'static dyn Format,
        template: &str,
        vocabulary: Vocabulary,
    ) -> Result<Self> {
        let Vocabulary {
            tokenizer,
            bos,
            eos,
        } = vocabulary;
        let mut syntax = [format.stops(), format.markers()].concat();
        syntax.extend(format.thinking().into_iter().flatten());
        let syntax: Vec<&str> = syntax
            .into_iter()
            .chain([bos.as_str(), eos.as_str()])
            .collect();
        let mut prompter = Self {
            format,
            template: Template::new(template)?,
            tokenizer: Tokenizer::new(tokenizer, &syntax)?,
            bos,
            eos,
            reads_xml_tools: template.contains("xml_tools"),
            replays_calls: false,
            drops_thinking: false,
        };
        prompter.drops_thinking = prompter.fails_on_thinking();
        if !prompter.shows_past_calls() {
            prompter.replays_calls = true;
            prompter.replays_calls = prompter.shows_past_calls();
        }
        Ok(prompter)
    }

    /// The call format.
    pub fn format(&self) -> &'static dyn Format {
        self.format
    }

    /// The tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// The tokens that end a reply.
    pub fn stop_tokens(&self) -> impl Iterator<Item = u32> {
        self.format
            .stops()
            .iter()
            .copied()
            .chain([self.eos.as_str()])
            .filter_map(|stop| self.tokenizer.id(stop))
    }

    fn as_shown(&self, tool: &Tool) -> Result<Shown> {
        if !self.format.needs_plain_schemas() {
            return Ok(Shown {
                tool: tool.clone(),
                conditionally_required: Vec::new(),
            });
        }
        let simple = simplify(&tool.parameters)
            .map_err(|error| error.within(format!("the tool `{}`", tool.name)))?;
        let tool = Tool {
            parameters: simple.schema,
            ..tool.clone()
        };
        Ok(Shown {
            tool,
            conditionally_required: simple.conditionally_required,
        })
    }

    /// Whether the tool is shown otherwise than it was at schema revision 0.
    pub(crate) fn has_revised_prompt(&self, tool: &Tool) -> bool {
        self.format.needs_plain_schemas()
            && simplify(&tool.parameters).is_ok_and(|simple| simple.is_revised)
    }

    /// Renders the chat template. Special-token text in messages and tools is escaped, so
    /// only what the template itself writes can become a special token.
    pub(super) fn fill(
        &self,
        messages: &[Message],
        tools: &[Tool],
        thinking: Option<bool>,
    ) -> Result<String> {
        let conversation = if self.drops_thinking {
            self.format.conversation(&without_thinking(messages), tools)
        } else {
            self.format.conversation(messages, tools)
        };
        let escape = |values: Vec<Value>| {
            map_text(&values.into(), &|text| {
                self.tokenizer.markers().escape(text)
            })
        };
        let mut context = json!({
            "messages": escape(conversation.messages),
            // Llama's template takes an empty list for having tools.
            "tools": (!conversation.tools.is_empty()).then(|| escape(conversation.tools)),
            "add_generation_prompt": true,
            "bos_token": self.bos,
            "eos_token": self.eos,
        });
        if self.reads_xml_tools {
            context["xml_tools"] = context["tools"].clone();
        }
        if self.replays_calls {
            past_calls::move_into_text(self.format, &mut context["messages"]);
        }
        if let Some(thinking) = thinking {
            context["enable_thinking"] = thinking.into();
        }
        self.template.render(&context)
    }

    fn escaped_prompt(&self, request: &Request) -> Result<String> {
        let tools = request
            .tools
            .iter()
            .map(|tool| Ok(self.as_shown(tool)?.tool))
            .collect::<Result<Vec<_>>>()?;
        self.fill(&request.messages, &tools, request.settings.thinking)
    }

    /// The prompt as text.
    pub fn render(&self, request: &Request) -> Result<String> {
        self.escaped_prompt(request)
            .map(|prompt| unescape_markers(&prompt))
    }

    /// The prompt as tokens. Only the template writes BOS, so it is never doubled.
    pub fn encode(&self, request: &Request) -> Result<Vec<u32>> {
        let tokens = self.tokenizer.encode(&self.escaped_prompt(request)?)?;
        match (&tokens[..], self.tokenizer.id(&self.bos)) {
            ([], _) => Err(bad_input!("the chat template wrote an empty prompt")),
            ([first, second, ..], Some(bos)) if [*first, *second] == [bos; 2] => {
                Err(bad_input!("the chat template writes BOS twice"))
            }
            _ => Ok(tokens),
        }
    }

    /// Refuses a template that leaves the conversation out, for which a model would be blamed.
    pub fn check(&self) -> Result<()> {
        let prompt = |content: &str| {
            self.fill(
                &[Message::User {
                    content: content.into(),
                }],
                &[],
                None,
            )
        };
        if prompt("one")? == prompt("two")? {
            return Err(bad_input!(
                "the chat template never shows the user's message"
            ));
        }
        Ok(())
    }

    /// Refuses a tokenizer that would spell out the marker with which the template ends a turn.
    pub(crate) fn check_tokenizer(&self) -> Result<()> {
        let prompt = self.fill(&question(), &[], None)?;
        match self
            .format
            .stops()
            .iter()
            .find(|stop| prompt.contains(*stop) && self.tokenizer.id(stop).is_none())
        {
            Some(stop) => Err(bad_input!(
                "the tokenizer has no token `{stop}`, which the chat template writes, so one of \
                 them is another model's; to use them all the same, give --call-format {}",
                self.format.name()
            )),
            None => Ok(()),
        }
    }

    /// Whether the model thinks unless told otherwise; `None` where its template has no switch.
    pub fn thinks_by_default(&self) -> Result<Option<bool>> {
        let prompt = |thinking| self.fill(&question(), &[], thinking);
        let on = prompt(Some(true))?;
        let off = prompt(Some(false))?;
        Ok((on != off).then_some(prompt(None)? == on))
    }

    /// The parts of the tools' schemas that never reach the prompt.
    pub fn schema_losses(&self, tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        let render = |tool: &Tool| self.fill(&question(), std::slice::from_ref(tool), None);
        let mut all = Vec::new();
        for tool in tools {
            let shown = self.as_shown(tool)?;
            all.extend(losses::find(&shown.tool, &render)?);
            for path in &shown.conditionally_required {
                all.push(losses::loss(tool, path, Some("dependentRequired")));
            }
        }
        Ok(all)
    }

    /// Whether the prompt ends inside a thought, and how many tokens of the output are thinking.
    fn thinking_in(&self, prompt: &[u32], output: &[u32]) -> (bool, u64) {
        let Some([open, close]) = self
            .format
            .thinking()
            .map(|pair| pair.map(|marker| self.tokenizer.id(marker)))
        else {
            return (false, 0);
        };
        let markers = || self.format.markers().iter().chain(self.format.stops());
        let enders: Vec<Option<u32>> = markers()
            .map(|marker| self.tokenizer.id(marker))
            .chain([close])
            .collect();
        let ends = |token: u32| enders.contains(&Some(token));
        let opened = prompt
            .iter()
            .rev()
            .find(|&&token| Some(token) == open || ends(token))
            .is_some_and(|&last| Some(last) == open);
        let mut inside = opened;
        let mut count = 0;
        for &token in output {
            inside |= Some(token) == open;
            count += u64::from(inside && (!ends(token) || Some(token) == close));
            inside &= !ends(token);
        }
        (opened, count)
    }

    /// The thinking opener, such as `<think>`, if the prompt ends inside thinking, or else
    /// "". It is prepended to the output before parsing.
    pub(crate) fn lead(&self, prompt: &[u32]) -> &'static str {
        match self.format.thinking() {
            Some([open, _]) if self.thinking_in(prompt, &[]).0 => open,
            _ => "",
        }
    }

    /// Where the output's text has each argument that is not an array or object.
    pub(crate) fn leaves(
        &self,
        tools: &[Tool],
        prompt: &[u32],
        output: &[u32],
    ) -> Result<Vec<Range<usize>>> {
        let lead = self.lead(prompt);
        let written = self.tokenizer.decode(output)?;
        let offset = |at: usize| unescape_markers(&written[..at - lead.len()]).len();
        let leaves = parse_with_tools(self.format, &format!("{lead}{written}"), tools).leaves;
        Ok(leaves
            .into_iter()
            .map(|leaf| offset(leaf.start)..offset(leaf.end))
            .collect())
    }

    /// The text and reasoning of an unfinished output, as far as later tokens cannot change them.
    pub fn read_so_far(&self, prompt: &[u32], output: &[u32]) -> Result<Reply> {
        let settled = output.len()
            - output
                .iter()
                .rev()
                .take_while(|token| self.tokenizer.is_byte(**token))
                .count();
        let so_far = parse_so_far(
            self.format,
            &format!(
                "{}{}",
                self.lead(prompt),
                self.tokenizer.decode(&output[..settled])?
            ),
        );
        let text = unescape_markers(&so_far.text);
        let reasoning = Some(unescape_markers(&so_far.reasoning)).filter(|it| !it.is_empty());
        Ok(Reply {
            text,
            reasoning,
            usage: self.usage(prompt, output),
            ..Reply::default()
        })
    }

    /// Whether the output so far may yet be closed as a thought that was never opened.
    pub(crate) fn may_be_a_thought(&self, prompt: &[u32], output: &[u32]) -> bool {
        let Some(markers) = self.format.thinking() else {
            return false;
        };
        let markers = markers.map(|marker| self.tokenizer.id(marker));
        let is_marker = |token: &u32| markers.contains(&Some(*token));
        // Some families think in only some of their models, and the others have no such token.
        markers[1].is_some() && self.lead(prompt).is_empty() && !output.iter().any(is_marker)
    }

    fn usage(&self, prompt: &[u32], output: &[u32]) -> Usage {
        let input_tokens = prompt.len() as u64;
        let output_tokens = output.len() as u64;
        Usage {
            input_tokens,
            output_tokens,
            reasoning_tokens: self.thinking_in(prompt, output).1,
            ..Usage::default()
        }
    }

    /// Parses what the model wrote. `stopped` says that the last token is a stop token.
    pub fn read(
        &self,
        request: &Request,
        prompt: &[u32],
        output: &[u32],
        stopped: bool,
    ) -> Result<Reply> {
        let lead = self.lead(prompt);
        // A checkpoint may list stop tokens that the format does not know, so it gets one it does.
        let written = self
            .tokenizer
            .decode(&output[..output.len() - usize::from(stopped)])?;
        let parsed = parse_with_tools(
            self.format,
            &format!(
                "{lead}{written}{}",
                if stopped { self.format.stops()[0] } else { "" }
            ),
            &request.tools,
        );
        let raw = unescape_markers(&self.tokenizer.decode(output)?);

        let calls = match parsed.error {
            Some(mut error) => {
                let at = written.floor_char_boundary(error.position.saturating_sub(lead.len()));
                error.position = unescape_markers(&written[..at]).len();
                error.expected = unescape_markers(&error.expected);
                let name = parsed
                    .calls
                    .last()
                    .map(|call| unescape_markers(&call.name))
                    .unwrap_or_default();
                let malformed = Some(Malformed {
                    raw: raw.clone(),
                    error,
                });
                vec![ToolCall {
                    id: request.call_id(0),
                    name,
                    malformed,
                    ..ToolCall::default()
                }]
            }
            None => (parsed.calls.iter().enumerate())
                .map(|(index, call)| ToolCall {
                    id: request.call_id(index),
                    name: unescape_markers(&call.name),
                    arguments: call
                        .arguments
                        .iter()
                        .map(|(key, value)| {
                            (unescape_markers(key), map_text(value, &unescape_markers))
                        })
                        .collect(),
                    malformed: None,
                })
                .collect(),
        };
        let mut reply = Reply {
            text: unescape_markers(&parsed.text),
            calls,
            raw: Some(raw),
            tokens: output.to_vec(),
            ..Reply::default()
        };
        reply.reasoning =
            (!parsed.reasoning.is_empty()).then(|| unescape_markers(&parsed.reasoning));
        reply.usage = self.usage(prompt, output);
        Ok(reply)
    }
}
