//! What else a model might have written in one field of a reply, and how often.

use std::sync::Arc;

use serde_json::Value;

use super::guide::{Guide, Lexicon};
use super::sampler::{Sampler, argmax, suppress};
use super::{DEFAULT_CONTEXT, Local};
use crate::chat::{Reply, Request, Settings};
use crate::decoder::{Cache, Decoder};
use crate::format::CallSyntax;
use crate::json::pointer_step;
use crate::{Result, bad_input};

/// The search for a value's tokenisations ends when those left could add less than this share.
const PRECISION: f64 = 1e-3;
/// Or when those left could add less than this.
const NEGLIGIBLE: f64 = 1e-9;
/// Or after this many forward steps beyond the first whole tokenisation.
const MOST_DETOURS: usize = 64;
/// A greedy value is given up on when it is this many tokens long.
const LONGEST_VALUE: usize = 256;

pub struct Probe<'a> {
    model: &'a Local,
    decoder: Decoder,
    lexicon: Arc<Lexicon>,
    syntax: CallSyntax,
    /// The last context replayed, most of which the next one usually shares.
    cache: Cache,
}

pub struct Question<'a> {
    /// What the model was asked, with the settings that it used.
    pub request: &'a Request,
    pub reply: &'a Reply,
    /// Which of the reply's calls, and a JSON pointer to a plain value in its arguments.
    pub call: usize,
    pub pointer: &'a str,
    /// The values that would have been right; none for a field that should have been left out.
    pub right: &'a [Value],
    /// The ways of sampling to give the odds for.
    pub samplings: &'a [Settings],
}

#[derive(Clone, Debug, PartialEq)]
pub struct Odds {
    /// For each way of sampling, the chance that the field gets a right value.
    pub right: Vec<f64>,
    /// Likewise, that it gets the value that it got.
    pub written: Vec<f64>,
    /// What it gets at temperature 0: null if it is left out, and `None` if that is no value at all.
    pub greedy: Option<Value>,
}

/// A way of going on from the start of the field.
#[derive(Clone)]
struct Path {
    cache: Cache,
    guide: Option<Guide>,
    /// The token drawn but not yet fed.
    next: Option<u32>,
    /// How much of the target is written.
    length: usize,
    /// For each way of sampling.
    chances: Vec<f64>,
}

/// The place where a field begins, with the logits there.
struct Start {
    path: Path,
    logits: Vec<f32>,
}

/// Counts the plain values before the one at `pointer`, and says whether that is one too.
fn count_leaves(value: &Value, pointer: Option<&str>, count: &mut usize) -> bool {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(entries) => entries.iter().map(|(key, item)| (pointer_step(key), item)).collect(),
        _ if pointer == Some("") => return true,
        _ => {
            *count += 1;
            return false;
        }
    };
    children.into_iter().any(|(step, child)| {
        let rest = pointer.and_then(|pointer| pointer.strip_prefix('/')?.strip_prefix(&step));
        count_leaves(child, rest.filter(|rest| rest.is_empty() || rest.starts_with('/')), count)
    })
}

/// Where the entry begins whose value follows `before`: at its comma, if it has one.
fn entry_start(before: &[u8], pointer: &str) -> usize {
    let name = pointer.rsplit('/').next().unwrap_or_default();
    // The key itself may hold either mark.
    let at_key = before.windows(name.len().max(1)).rposition(|window| window == name.as_bytes());
    let outside = &before[..at_key.unwrap_or(before.len())];
    outside.iter().rposition(|byte| b",{".contains(byte)).map_or(0, |at| at + usize::from(outside[at] == b'{'))
}

fn continues_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+-.".contains(byte)
}

impl<'a> Probe<'a> {
    /// Loads the weights. `context` is the longest that will be replayed.
    pub fn new(model: &'a Local, context: Option<usize>) -> Result<Self> {
        // The likeliest value may run on past where the reply had to end.
        let (decoder, _) = model.load(context.unwrap_or(DEFAULT_CONTEXT) + LONGEST_VALUE)?;
        let syntax = model.prompter.format().syntax();
        Ok(Self { model, lexicon: model.lexicon()?, syntax, cache: decoder.new_cache(), decoder })
    }

    fn logits(&self, path: &mut Path, tokens: &[u32]) -> Result<Vec<f32>> {
        let mut logits = self.decoder.feed(&mut path.cache, tokens, 1)?.pop().unwrap_or_default();
        suppress(&mut logits, &self.model.generation.suppressed_tokens);
        path.guide.as_mut().map(|guide| guide.mask(&mut logits)).transpose()?;
        Ok(logits)
    }

    fn advance(&self, start: &Start, path: &mut Path) -> Result<Vec<f32>> {
        let Some(token) = path.next.take() else { return Ok(start.logits.clone()) };
        path.guide.as_mut().map(|guide| guide.accept(token)).transpose()?;
        self.logits(path, &[token])
    }

    fn replay(&mut self, request: &Request, prompt: &[u32], output: &[u32], samplings: usize) -> Result<Start> {
        let mut guide = self.model.guide(request, prompt)?;
        if let Some(guide) = &mut guide {
            output.iter().try_for_each(|&token| guide.accept(token).map(drop))?;
        }
        let tokens = [prompt, output].concat();
        let known = self.cache.tokens().iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count();
        let mut cache = std::mem::replace(&mut self.cache, self.decoder.new_cache());
        cache.rewind(known);
        let mut path = Path { cache, guide, next: None, length: 0, chances: vec![1.0; samplings] };
        let logits = self.logits(&mut path, &tokens[known..])?;
        self.cache = path.cache.clone();
        Ok(Start { path, logits })
    }

    /// The chance of writing `target`, summed over its tokenisations from the likeliest down.
    fn chance(&self, start: &Start, target: &[u8], samplers: &[Sampler]) -> Result<Vec<f64>> {
        // A number is whole only once something else follows it.
        let needs_end = target.last().is_some_and(continues_word);
        let (mut found, mut open, mut detours) = (vec![0.0; samplers.len()], vec![start.path.clone()], 0);
        while detours < MOST_DETOURS {
            let enough: Vec<f64> = found.iter().map(|found| found * PRECISION + NEGLIGIBLE).collect();
            let promise = |chances: &[f64]| {
                chances.iter().zip(&enough).map(|(chance, enough)| chance / enough).fold(0.0, f64::max)
            };
            let left: Vec<f64> = (0..samplers.len()).map(|at| open.iter().map(|path| path.chances[at]).sum()).collect();
            let best = (0..open.len()).max_by(|&a, &b| promise(&open[a].chances).total_cmp(&promise(&open[b].chances)));
            let Some(best) = best.filter(|_| promise(&left) > 1.0) else { break };
            // The newest path is the longest, so this reaches the end once before it looks around.
            let diving = found.iter().all(|chance| *chance == 0.0) && promise(&open[open.len() - 1].chances) > 1.0;
            detours += usize::from(!diving);
            let mut path = open.remove(if diving { open.len() - 1 } else { best });
            let (logits, rest) = (self.advance(start, &mut path)?, &target[path.length..]);

            let mut children: Vec<Path> = Vec::new();
            for (at, sampler) in samplers.iter().enumerate() {
                for (token, chance) in sampler.chances(&logits) {
                    let (bytes, chance) = (self.lexicon.marked(token), chance * path.chances[at]);
                    let after = bytes.strip_prefix(rest).filter(|_| !bytes.is_empty());
                    if after.is_some_and(|after| !needs_end || after.first().is_some_and(|next| !continues_word(next)))
                    {
                        found[at] += chance;
                    } else if !bytes.is_empty() && rest.starts_with(bytes) {
                        let known = children.iter().position(|child| child.next == Some(token));
                        let child = known.unwrap_or_else(|| {
                            let (length, chances) = (path.length + bytes.len(), vec![0.0; samplers.len()]);
                            children.push(Path { next: Some(token), length, chances, ..path.clone() });
                            children.len() - 1
                        });
                        children[child].chances[at] = chance;
                    }
                }
            }
            children.sort_by(|a, b| promise(&a.chances).total_cmp(&promise(&b.chances)));
            open.extend(children);
        }
        Ok(found)
    }

    /// `lead` is what the first tokens must spell, and `key` is what then opens the field, if it may
    /// be left out.
    fn greedy(&self, start: &Start, lead: &[u8], key: &[u8]) -> Result<Option<Value>> {
        let (mut path, mut text) = (start.path.clone(), Vec::new());
        let opening = [lead, key].concat();
        let (lead, opening) = (lead.trim_ascii_end(), opening.trim_ascii_end());
        for _ in 0..LONGEST_VALUE {
            let mut logits = self.advance(start, &mut path)?;
            if let Some(rest) = lead.get(text.len()..).filter(|rest| !rest.is_empty()) {
                let fits = |bytes: &[u8]| !bytes.is_empty() && (bytes.starts_with(rest) || rest.starts_with(bytes));
                (0..)
                    .zip(&mut logits)
                    .filter(|(token, _)| !fits(self.lexicon.text(*token)))
                    .for_each(|(_, logit)| *logit = f32::NEG_INFINITY);
            }
            let token = argmax(&logits).0;
            text.extend_from_slice(self.lexicon.text(token));
            if !text.starts_with(opening) && !opening.starts_with(&text) {
                return Ok(Some(Value::Null));
            }
            let value = String::from_utf8_lossy(text.get(opening.len()..).unwrap_or_default());
            match self.syntax.read_value(&value) {
                Ok((read, length)) if length < value.len() || read.is_string() => return Ok(Some(read)),
                Err(error) if error.kind != crate::chat::ParseErrorKind::Truncated => break,
                _ if self.lexicon.is_stop(token) => break,
                _ => path.next = Some(token),
            }
        }
        Ok(None)
    }

    /// A value's spelling in the bytes of the lexicon, after `lead`.
    fn target(&self, lead: &[u8], spelling: &[u8]) -> Vec<u8> {
        let quoted = self.syntax.quote.and_then(|quote| {
            Some((self.lexicon.mark(quote), spelling.strip_prefix(quote.as_bytes())?.strip_suffix(quote.as_bytes())?))
        });
        quoted.map_or_else(|| [lead, spelling].concat(), |(quote, inside)| [lead, &quote, inside, &quote].concat())
    }

    /// Replays the context up to the last token boundary before the field's value, or before its
    /// key if it should have been left out.
    pub fn ask(&mut self, question: &Question) -> Result<Odds> {
        let Question { request, reply, call, pointer, right, samplings } = *question;
        let prompt = self.model.prompter.encode(request)?;
        if prompt.len() as u64 != reply.usage.input_tokens {
            return Err(bad_input!("the prompt is not the one that the reply was written for"));
        }
        let (mut leaf, arguments) = (0, reply.calls.iter().map(|call| Value::Object(call.arguments.clone())));
        let is_leaf = count_leaves(&arguments.collect(), Some(&format!("/{call}{pointer}")), &mut leaf);
        let span = self.model.prompter.leaves(&prompt, &reply.tokens)?.into_iter().nth(leaf).filter(|_| is_leaf);
        let text: Vec<u8> = reply.tokens.iter().flat_map(|&token| self.lexicon.text(token)).copied().collect();
        // Offsets in the text are those in the bytes only if the bytes so far are valid UTF-8.
        let span = span.filter(|span| text.get(..span.end).is_some_and(|so_far| str::from_utf8(so_far).is_ok()));
        let span =
            span.ok_or_else(|| bad_input!("the value at {pointer} cannot be placed among the reply's tokens"))?;
        let from = if right.is_empty() { entry_start(&text[..span.start], pointer) } else { span.start };
        let ends = reply.tokens.iter().scan(0, |end, &token| {
            *end += self.lexicon.text(token).len();
            Some(*end)
        });
        let (count, boundary) = (1..).zip(ends).take_while(|(_, end)| *end <= from).last().unwrap_or_default();

        let start = self.replay(request, &prompt, &reply.tokens[..count], samplings.len())?;
        let samplers: Vec<Sampler> =
            samplings.iter().map(|settings| Sampler { settings: settings.clone(), key: 0 }).collect();
        let (lead, key) = (&text[boundary..from], &text[from..span.start]);
        let mut odds = Odds {
            right: vec![0.0; samplings.len()],
            written: self.chance(&start, &self.target(&[lead, key].concat(), &text[span]), &samplers)?,
            greedy: self.greedy(&start, lead, key)?,
        };
        if right.is_empty() {
            let reached =
                if lead.is_empty() { start.path.chances.clone() } else { self.chance(&start, lead, &samplers)? };
            let opened = self.chance(&start, [lead, key].concat().trim_ascii_end(), &samplers)?;
            odds.right = reached.iter().zip(opened).map(|(reached, opened)| (reached - opened).max(0.0)).collect();
        }
        for value in right {
            let chances = self.chance(&start, &self.target(lead, self.syntax.spell(value).as_bytes()), &samplers)?;
            odds.right.iter_mut().zip(chances).for_each(|(sum, chance)| *sum += chance);
        }
        Ok(odds)
    }
}
