//! Constrained decoding. A model chooses freely whether to call; once it has opened a call, it may
//! write only what fits a tool's schema.

use std::sync::{Arc, OnceLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::chat::Tool;
use crate::format::{Bare, CallSyntax, Prompter, grammar};
use crate::random::hash_text;
use crate::tokenizer::Tokenizer;
use crate::{Error, Result};

/// llguidance's prefix byte for special tokens. It never occurs in UTF-8, so ordinary
/// text cannot be mistaken for a special token.
const MARK: u8 = TokTrie::SPECIAL_TOKEN_MARKER;

/// The vocabulary as a byte trie for llguidance, with the stop tokens. Requests share it.
pub struct TokenTable {
    tokens: TokEnv,
    stops: Vec<u32>,
    factory: OnceLock<Result<ParserFactory>>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    // After the cause, llguidance quotes the grammar, which no user wrote.
    let cause = error.to_string();
    let lines = cause
        .lines()
        .map(str::trim)
        .take_while(|line| !line.contains(" | "))
        .take(5);
    Error::Outage(format!(
        "decoding cannot be constrained: {}",
        lines.collect::<Vec<_>>().join(" ")
    ))
}

impl TokenTable {
    /// The bytes of the first `vocab` tokens, of which `stops` end a reply.
    pub fn new(tokenizer: &Tokenizer, vocab: usize, stops: Vec<u32>) -> Result<Self> {
        let mut words = tokenizer.bytes(vocab);
        for (_, word) in (0..)
            .zip(&mut words)
            .filter(|(token, _)| tokenizer.is_marker(*token))
        {
            word.insert(0, MARK);
        }
        let stop = stops
            .iter()
            .find(|&&stop| (stop as usize) < vocab)
            .ok_or_else(|| failed("there is no stop token"))?;
        let trie = TokTrie::from(&TokRxInfo::new(vocab as u32, *stop), &words);
        Ok(Self {
            tokens: Arc::new(ApproximateTokEnv::new(trie)),
            stops,
            factory: OnceLock::new(),
        })
    }

    pub(super) fn trie(&self) -> &TokTrie {
        self.tokens.tok_trie()
    }

    /// A token's bytes, with the special-token prefix byte if it is a special token.
    pub(super) fn marked(&self, token: u32) -> &[u8] {
        self.trie().token(token)
    }

    /// A token's bytes as they appear in raw output.
    pub(super) fn text(&self, token: u32) -> &[u8] {
        match self.marked(token) {
            [MARK, text @ ..] if !text.is_empty() => text,
            text => text,
        }
    }

    pub(super) fn is_stop(&self, token: u32) -> bool {
        self.stops.contains(&token)
    }

    /// The bytes of a marker such as `<tool_call>`, with the special-token prefix byte
    /// if the vocabulary has it as one special token.
    pub(super) fn mark(&self, marker: &str) -> Vec<u8> {
        let marked = [&[MARK], marker.as_bytes()].concat();
        if self.trie().token_id_at_bytes(&marked).is_some() {
            marked
        } else {
            marker.into()
        }
    }

    fn matcher(&self, grammar: String) -> Result<Matcher> {
        let factory = self.factory.get_or_init(|| {
            let mut factory = ParserFactory::new_simple(&self.tokens).map_err(failed)?;
            factory.quiet();
            Ok(factory)
        });
        let parser = factory
            .as_ref()
            .map_err(Error::clone)?
            .create_parser(TopLevelGrammar::from_lark(grammar));
        Ok(Matcher::new(Ok(parser.map_err(failed)?)))
    }
}

/// What is the same throughout a reply.
struct Rules {
    /// Of the grammar's text.
    hash: u64,
    token_table: Arc<TokenTable>,
    syntax: CallSyntax,
    opener: Option<Vec<u8>>,
    /// The markers around thinking, for formats that ignore tool calls inside thinking.
    thinking: Option<[Vec<u8>; 2]>,
}

/// Constrained-decoding state for one reply: free text until a tool call opens, then
/// a grammar masks the logits until the call ends.
#[derive(Clone)]
pub struct GrammarMatcher {
    rules: Arc<Rules>,
    /// The grammar's matcher in its initial state, cloned for each new call.
    fresh: Matcher,
    /// The call that is being written.
    call: Option<Matcher>,
    /// What was written since the last call.
    text: Vec<u8>,
    has_called: bool,
}

fn last(text: &[u8], marker: &[u8]) -> Option<usize> {
    text.windows(marker.len())
        .rposition(|window| window == marker)
}

impl GrammarMatcher {
    /// Starts to follow the reply to `prompt`.
    pub fn new(
        token_table: Arc<TokenTable>,
        prompter: &Prompter,
        tools: &[Tool],
        prompt: &[u32],
    ) -> Result<Self> {
        let format = prompter.format();
        let syntax = prompter.format().syntax();
        let grammar = grammar(format, prompter.tokenizer(), tools)?;
        let hash = hash_text(&grammar);
        let fresh = token_table.matcher(grammar)?;
        let text = Some(prompter.lead(prompt))
            .filter(|lead| !lead.is_empty())
            .map(|lead| token_table.mark(lead));
        let thinking = if syntax.drafts {
            format.thinking()
        } else {
            None
        };
        let rules = Rules {
            hash,
            opener: syntax.opener.map(|opener| token_table.mark(opener)),
            thinking: thinking.map(|pair| pair.map(|marker| token_table.mark(marker))),
            syntax,
            token_table,
        };
        Ok(Self {
            rules: rules.into(),
            fresh,
            call: None,
            text: text.unwrap_or_default(),
            has_called: false,
        })
    }

    /// Where the grammar takes over, if `text` has opened a call.
    fn opening(&self, text: &[u8]) -> Option<usize> {
        let Rules {
            syntax,
            opener,
            thinking,
            ..
        } = &*self.rules;
        let answer = match thinking
            .as_ref()
            .map(|pair| pair.each_ref().map(|marker| last(text, marker)))
        {
            Some([Some(_), None]) => return None,
            Some([_, Some(closed)]) => closed,
            _ => 0,
        };
        let marked = opener
            .as_ref()
            .and_then(|opener| Some(answer + last(&text[answer..], opener)? + opener.len()));
        let brace = match syntax.bare {
            Bare::Nowhere => None,
            Bare::WholeReply => text.iter().position(|byte| !byte.is_ascii_whitespace()),
            Bare::Anywhere => last(text, b"{"),
        };
        marked.or(brace.filter(|&at| {
            text[at] == b'{' && text[at + 1..].trim_ascii_start().starts_with(b"\"name\"")
        }))
    }

    /// Whether the token, outside a call, would make the bare call before it unreadable.
    fn spoils_call(&self, token: u32) -> bool {
        let mut text = self.text.iter().chain(self.rules.token_table.marked(token));
        let next = text.find(|byte| !byte.is_ascii_whitespace());
        self.has_called
            && match self.rules.syntax.bare {
                Bare::WholeReply => next.is_some(),
                Bare::Anywhere => next == Some(&b'}'),
                Bare::Nowhere => false,
            }
    }

    /// The same for matchers of the same grammar.
    pub(super) fn hash(&self) -> u64 {
        self.rules.hash
    }

    /// The tokens that no mask rules out, but that [`Self::accept`] would refuse. Whether a token
    /// opens a call and breaks it is slow to tell, so that is asked only of the `likeliest`.
    pub(super) fn refused(&self, likeliest: &[u32]) -> Result<Vec<u32>> {
        let token_table = &self.rules.token_table;
        let mut refused = Vec::new();
        if self.call.is_some() {
            return Ok(refused);
        }
        if self.has_called && self.rules.syntax.bare != Bare::Nowhere {
            let all = 0..token_table.trie().vocab_size() as u32;
            refused.extend(all.filter(|&it| self.spoils_call(it) && !token_table.is_stop(it)));
        }
        for &token in likeliest {
            let text = [&self.text, token_table.marked(token)].concat();
            let enters_call = self.opening(&text).is_some_and(|at| at < text.len());
            if enters_call && !self.clone().accept(token)? {
                refused.push(token);
            }
        }
        Ok(refused)
    }

    /// Takes the next token, or says that it is not allowed and stays as it was.
    pub fn accept(&mut self, token: u32) -> Result<bool> {
        let token_table = &self.rules.token_table.clone();
        let was_open = self.call.is_some();
        let (mut call, tokens) = match self.call.take() {
            Some(call) => (call, vec![token]),
            None if token_table.is_stop(token) => return Ok(true),
            None => {
                let text = [&self.text, token_table.marked(token)].concat();
                match self.opening(&text) {
                    _ if self.spoils_call(token) => return Ok(false),
                    Some(at) => (
                        self.fresh.deep_clone(),
                        token_table.trie().greedy_tokenize(&text[at..]),
                    ),
                    None => {
                        self.text = text;
                        return Ok(true);
                    }
                }
            }
        };
        if call.validate_tokens(&tokens).map_err(failed)? < tokens.len() {
            self.call = was_open.then_some(call);
            return Ok(false);
        }
        call.consume_tokens(&tokens).map_err(failed)?;
        self.text.clear();
        self.has_called = true;
        self.call = (!call.is_accepting().map_err(failed)?).then_some(call);
        Ok(true)
    }

    /// Rules out the tokens that cannot continue an open call.
    pub(super) fn mask(&mut self, logits: &mut [f32]) -> Result<()> {
        if let Some(call) = &mut self.call {
            let allowed = call.compute_mask().map_err(failed)?;
            for (_, logit) in (0..)
                .zip(logits)
                .filter(|(token, _)| !allowed.is_allowed(*token))
            {
                *logit = f32::NEG_INFINITY;
            }
        }
        Ok(())
    }

    /// Draws the next token among those allowed, and takes it.
    pub fn draw(&mut self, logits: &[f32], draw: impl Fn(&[f32]) -> u32) -> Result<u32> {
        let mut logits = logits.to_vec();
        self.mask(&mut logits)?;
        self.draw_masked(logits, draw)
    }

    /// The same, for logits that have been through [`Self::mask`].
    pub(super) fn draw_masked(
        &mut self,
        mut logits: Vec<f32>,
        draw: impl Fn(&[f32]) -> u32,
    ) -> Result<u32> {
        // Outside a call there is no mask, so use rejection sampling. Rejections are rare:
        // for example, one token that both opens a call and breaks its grammar.
        loop {
            let token = draw(&logits);
            if logits[token as usize] == f32::NEG_INFINITY {
                return Err(failed("no token that the model may write fits the schema"));
            }
            if self.accept(token)? {
                return Ok(token);
            }
            logits[token as usize] = f32::NEG_INFINITY;
        }
    }
}
