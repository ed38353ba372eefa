//! What else a model might have written in one field of a reply, and how often.

mod field;
mod search;

use std::sync::Arc;

use serde_json::Value;

use self::field::leaves_before;
use self::search::{Continuation, Search};
use super::grammar_matcher::TokenTable;
use super::sampler::{Sampler, argmax, suppress};
use super::{DEFAULT_CONTEXT, Local};
use crate::chat::{Reply, Request, Settings, Tool};
use crate::decoder::{Cache, CacheLayout, Checkpoint, Decoder};
use crate::format::Spelling;
use crate::schema::{Path, Schema};
use crate::tokenizer::common_prefix;
use crate::{Result, bad_input};

/// A greedy value is given up on when it is this many tokens long.
const MAX_VALUE_LENGTH: usize = 256;

/// Reads the chances of values off a local model's logits.
pub struct Probe<'a> {
    model: &'a Local,
    decoder: Decoder,
    token_table: Arc<TokenTable>,
    /// The last context replayed, most of which the next one usually shares.
    cache: Cache,
    /// Where that parted from earlier ones, and where it ends, in order.
    checkpoints: Vec<Arc<Checkpoint>>,
    /// Whether the search computes each continuation again, for want of room to keep them all.
    recomputes: bool,
}

/// One field of a stored reply, to be probed.
pub struct Question<'a> {
    /// What the model was asked, with the settings that it used.
    pub request: &'a Request,
    /// The reply, with its tokens.
    pub reply: &'a Reply,
    /// Which of the reply's calls, and a JSON pointer to a plain value in its arguments.
    pub call: usize,
    /// The JSON pointer.
    pub pointer: &'a str,
    /// The values that would have been right; none for a field that should have been left out.
    pub right: &'a [Value],
    /// The ways of sampling to give the odds for.
    pub samplings: &'a [Settings],
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, PartialEq)]
pub struct Odds {
    /// For each way of sampling, the chance that the field gets a right value.
    pub right: Vec<f64>,
    /// Likewise, that it gets the value that it got.
    pub written: Vec<f64>,
    /// What it gets at temperature 0: null if it is left out, and `None` if that is no value at
    /// all.
    pub greedy: Option<Value>,
}

/// The place where a field begins, with the logits there.
struct Start {
    branch: Continuation,
    logits: Vec<f32>,
}

fn continues_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(byte)
}

impl<'a> Probe<'a> {
    /// Loads the weights. `context` is the longest that will be replayed.
    pub fn new(model: &'a Local, context: Option<usize>) -> Result<Self> {
        // The likeliest value may run on past where the reply had to end.
        let context = context.unwrap_or(DEFAULT_CONTEXT) + MAX_VALUE_LENGTH;
        let layout = CacheLayout::of(model.checkpoint.weights.architecture());
        // Room for the checkpoints, each with its own window or state, and for the search.
        let window = layout.longest_window().unwrap_or(0);
        let fork_tokens = window.min(context) / 2 + MAX_VALUE_LENGTH;
        let (decoder, tokens) =
            model.load(context, |capacity| capacity.with_forks(5, fork_tokens))?;
        Ok(Self {
            model,
            token_table: model.token_table()?,
            checkpoints: Vec::new(),
            recomputes: layout.is_recurrent() || (layout.forgets() && tokens < context),
            cache: decoder.new_cache(),
            decoder,
        })
    }

    fn logits(&self, branch: &mut Continuation, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut logits = self
            .decoder
            .feed(&mut branch.cache, tokens, 1)?
            .pop()
            .unwrap_or_default();
        suppress(&mut logits, &self.model.generation.suppressed_tokens);
        if let Some(grammar) = &mut branch.grammar {
            grammar.mask(&mut logits)?;
        }
        Ok(logits)
    }

    fn advance(&self, start: &Start, branch: &mut Continuation) -> Result<Vec<f32>> {
        let Some(token) = branch.next.take() else {
            return Ok(start.logits.clone());
        };
        if let Some(grammar) = &mut branch.grammar {
            grammar.accept(token)?;
        }
        let logits = self.logits(branch, &[token])?;
        if self.recomputes {
            branch
                .cache
                .release_after(start.branch.cache.tokens().len());
        }
        Ok(logits)
    }

    fn replay(
        &mut self,
        request: &Request,
        prompt: &[u32],
        output: &[u32],
        samplings: usize,
    ) -> Result<Start> {
        let mut grammar = self.model.grammar(request, prompt)?;
        if let Some(grammar) = &mut grammar {
            for &token in output.iter() {
                grammar.accept(token)?;
            }
        }
        let tokens = [prompt, output].concat();
        let known = common_prefix(self.cache.tokens(), &tokens[..tokens.len() - 1]);
        let mut cache = std::mem::replace(&mut self.cache, self.decoder.new_cache());
        cache.restore(known);
        let resumed = cache.tokens().len();
        // The earliest is usually the end of what all of a suite's prompts share.
        let earliest = self.checkpoints.first().map_or(0, |it| it.length);
        let kept = [earliest.min(resumed), resumed];
        self.checkpoints.retain(|it| kept.contains(&it.length));
        self.decoder.feed(&mut cache, &tokens[resumed..known], 0)?;
        self.checkpoints.extend(cache.checkpoint(known));
        let mut branch = Continuation {
            cache,
            grammar,
            next: None,
            length: 0,
            chances: vec![1.0; samplings],
        };
        let logits = self.logits(&mut branch, &tokens[known..])?;
        self.checkpoints
            .extend(branch.cache.checkpoint(tokens.len()));
        self.cache = branch.cache.clone();
        Ok(Start { branch, logits })
    }

    /// The chance of writing `target`, summed over its tokenisations from the likeliest down.
    fn chance(&self, start: &Start, target: &[u8], samplers: &[Sampler]) -> Result<Vec<f64>> {
        let mut search = Search {
            found: vec![0.0; samplers.len()],
            open: vec![start.branch.clone()],
            detours: 0,
        };
        while let Some(mut branch) = search.next_branch() {
            let logits = self.advance(start, &mut branch)?;
            let (finished, mut children) = self.expand(&branch, &logits, target, samplers);
            children.sort_by(|a, b| {
                search
                    .promise(&a.chances)
                    .total_cmp(&search.promise(&b.chances))
            });
            search.open.extend(children);
            for (sampler, chance) in finished {
                search.found[sampler] += chance;
            }
        }
        Ok(search.found)
    }

    /// Tries every next token. Gives the chance of each that finishes the target, with the index of
    /// its sampler, and a longer continuation for each that writes only a part of what is left.
    fn expand(
        &self,
        branch: &Continuation,
        logits: &[f32],
        target: &[u8],
        samplers: &[Sampler],
    ) -> (Vec<(usize, f64)>, Vec<Continuation>) {
        let rest = &target[branch.length..];
        // A number is whole only once something else follows it.
        let needs_end = target.last().is_some_and(continues_word);
        let ends_value =
            |after: &[u8]| !needs_end || after.first().is_some_and(|next| !continues_word(next));
        let mut finished = Vec::new();
        let mut children: Vec<Continuation> = Vec::new();
        for (index, sampler) in samplers.iter().enumerate() {
            for (token, chance) in sampler.chances(logits) {
                let bytes = self.token_table.marked(token);
                let chance = chance * branch.chances[index];
                if bytes.is_empty() {
                    continue;
                }
                if bytes.strip_prefix(rest).is_some_and(ends_value) {
                    finished.push((index, chance));
                } else if rest.starts_with(bytes) {
                    let known = children.iter().position(|child| child.next == Some(token));
                    let child = known.unwrap_or_else(|| {
                        children.push(branch.extended(token, bytes.len()));
                        children.len() - 1
                    });
                    children[child].chances[index] = chance;
                }
            }
        }
        (finished, children)
    }

    /// `lead` is what the first tokens must spell, and `key` is what then opens the field, if it
    /// may be left out.
    fn greedy(
        &self,
        start: &Start,
        spelling: Spelling,
        lead: &[u8],
        key: &[u8],
    ) -> Result<Option<Value>> {
        let mut branch = start.branch.clone();
        let mut text = Vec::new();
        let opening = [lead, key].concat();
        let lead = lead.trim_ascii_end();
        let opening = opening.trim_ascii_end();
        for _ in 0..MAX_VALUE_LENGTH {
            let mut logits = self.advance(start, &mut branch)?;
            if let Some(rest) = lead.get(text.len()..).filter(|rest| !rest.is_empty()) {
                let fits = |bytes: &[u8]| {
                    !bytes.is_empty() && (bytes.starts_with(rest) || rest.starts_with(bytes))
                };
                for (_, logit) in (0..)
                    .zip(&mut logits)
                    .filter(|(token, _)| !fits(self.token_table.text(*token)))
                {
                    *logit = f32::NEG_INFINITY;
                }
            }
            let token = argmax(&logits).0;
            text.extend_from_slice(self.token_table.text(token));
            if !text.starts_with(opening) && !opening.starts_with(&text) {
                return Ok(Some(Value::Null));
            }
            let value = String::from_utf8_lossy(text.get(opening.len()..).unwrap_or_default());
            match spelling.read_value(&value) {
                Ok((read, length)) if length < value.len() || read.is_string() => {
                    return Ok(Some(read));
                }
                Err(error) if error.kind != crate::chat::ParseErrorKind::Truncated => break,
                _ if self.token_table.is_stop(token) => break,
                _ => branch.next = Some(token),
            }
        }
        Ok(None)
    }

    /// A value's spelling in the bytes of the lexicon, after `lead`.
    fn target(&self, lead: &[u8], spelling: &[u8]) -> Vec<u8> {
        let syntax = self.model.prompter.format().syntax();
        let quoted = syntax.quote.and_then(|quote| {
            Some((
                self.token_table.mark(quote),
                spelling
                    .strip_prefix(quote.as_bytes())?
                    .strip_suffix(quote.as_bytes())?,
            ))
        });
        quoted.map_or_else(
            || [lead, spelling].concat(),
            |(quote, inside)| [lead, &quote, inside, &quote].concat(),
        )
    }

    /// Replays the context up to the last token boundary before the field's value, or before its
    /// key if it should have been left out.
    pub fn ask(&mut self, question: &Question) -> Result<Odds> {
        let Question {
            request,
            reply,
            call,
            pointer,
            right,
            samplings,
        } = *question;
        let prompt = self.model.prompter.encode(request)?;
        if prompt.len() as u64 != reply.usage.input_tokens {
            return Err(bad_input!(
                "the prompt is not the one that the reply was written for"
            ));
        }
        let calls: Value = reply
            .calls
            .iter()
            .map(|call| Value::Object(call.arguments.clone()))
            .collect();
        let path = Path::from_pointer(&format!("/{call}{pointer}"), &calls);
        let leaves = self
            .model
            .prompter
            .leaves(&request.tools, &prompt, &reply.tokens)?;
        let span = leaves_before(&calls, &path).and_then(|index| leaves.get(index).cloned());
        let text: Vec<u8> = reply
            .tokens
            .iter()
            .flat_map(|&token| self.token_table.text(token))
            .copied()
            .collect();
        // Offsets in the text are those in the bytes only if the bytes so far are valid UTF-8.
        let span = span.filter(|span| {
            text.get(..span.end)
                .is_some_and(|so_far| str::from_utf8(so_far).is_ok())
        });
        let span = span.ok_or_else(|| {
            bad_input!("the value at {pointer} cannot be placed among the reply's tokens")
        })?;
        let is_called = |tool: &&Tool| tool.name == reply.calls[call].name;
        let schema = request.tools.iter().find(is_called).map(Tool::schema);
        let root = schema.as_ref().map_or(Schema::any(), |it| it.root());
        let spelling = Spelling::of(self.model.prompter.format(), root, &path);
        let ending = spelling.ending().as_bytes();
        let from = if right.is_empty() {
            spelling.entry_start(&text[..span.start], &path)
        } else {
            span.start
        };
        let ends = reply.tokens.iter().scan(0, |end, &token| {
            *end += self.token_table.text(token).len();
            Some(*end)
        });
        let (count, boundary) = (1..)
            .zip(ends)
            .take_while(|(_, end)| *end <= from)
            .last()
            .unwrap_or_default();

        let start = self.replay(request, &prompt, &reply.tokens[..count], samplings.len())?;
        let samplers: Vec<Sampler> = samplings
            .iter()
            .map(|settings| Sampler {
                settings: settings.clone(),
                key: 0,
            })
            .collect();
        let lead = &text[boundary..from];
        let key = &text[from..span.start];
        let mut odds = Odds {
            right: vec![0.0; samplings.len()],
            written: self.chance(
                &start,
                &self.target(&[lead, key].concat(), &[&text[span], ending].concat()),
                &samplers,
            )?,
            greedy: self.greedy(&start, spelling, lead, key)?,
        };
        if right.is_empty() {
            let reached = if lead.is_empty() {
                start.branch.chances.clone()
            } else {
                self.chance(&start, lead, &samplers)?
            };
            let opened = self.chance(&start, [lead, key].concat().trim_ascii_end(), &samplers)?;
            odds.right = reached
                .iter()
                .zip(opened)
                .map(|(reached, opened)| (reached - opened).max(0.0))
                .collect();
        }
        for spelt in right.iter().flat_map(|value| spelling.spell(value)) {
            let target = self.target(lead, &[spelt.as_bytes(), ending].concat());
            let chances = self.chance(&start, &target, &samplers)?;
            for (sum, chance) in odds.right.iter_mut().zip(chances) {
                *sum += chance;
            }
        }
        Ok(odds)
    }
}
