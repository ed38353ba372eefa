//! Text to tokens and back, with control tokens kept out of reach of ordinary text.

mod bytes;
mod escape;
mod gguf;

use std::collections::HashMap;

use tokenizers::AddedToken;

pub(crate) use self::escape::is_escape;
pub use self::escape::{Markers, unescape_markers};
use crate::{Error, Result, bad_input};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::tokenizer::*;

/// A text model may share a tokenizer that has a few tokens for images.
const MAX_SPARE_TOKENS: usize = 16;
/// Embedding tables are padded to a round size.
const MAX_SPARE_ROWS: usize = 4096;

/// How many tokens two sequences share at their start.
pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// A tokenizer as a checkpoint ships it.
pub struct Vocabulary {
    /// The tokenizer as it was read.
    pub tokenizer: tokenizers::Tokenizer,
    /// The token that starts a sequence; empty if there is none.
    pub bos: String,
    /// The token that ends one; empty if there is none.
    pub eos: String,
}

impl Vocabulary {
    /// Refuses a tokenizer that cannot belong to an embedding table of so many rows.
    pub(crate) fn check_size(&self, rows: usize) -> Result<()> {
        let tokens = self.tokenizer.get_vocab_size(true);
        if tokens > rows + MAX_SPARE_TOKENS || rows > tokens + MAX_SPARE_ROWS {
            return Err(bad_input!(
                "the tokenizer has {tokens} tokens, but the weights are for {rows}; it is \
                 another model's"
            ));
        }
        Ok(())
    }
}

/// A tokenizer that tells markers from text that only looks like them.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    markers: Markers,
    marker_ids: HashMap<u32, String>,
}

fn failed(error: tokenizers::Error) -> Error {
    bad_input!("the tokenizer failed: {error}")
}

impl Tokenizer {
    /// The markers are the vocabulary's special tokens, and those of `syntax` that are one token.
    pub fn new(mut inner: tokenizers::Tokenizer, syntax: &[&str]) -> Result<Self> {
        let known: Vec<AddedToken> = (syntax
            .iter()
            .filter(|marker| inner.token_to_id(marker).is_some()))
        .map(|marker| AddedToken::from(*marker, true))
        .collect();
        inner.add_special_tokens(known).map_err(failed)?;
        // `encode` finds the markers itself; whatever reaches the inner tokenizer is text.
        inner.set_encode_special_tokens(true);
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(failed)?;
        let added = inner.get_added_tokens_decoder().into_iter();
        let marker_ids: HashMap<u32, String> = added
            .filter(|(_, token)| token.special && token.content.chars().count() > 1)
            .map(|(id, token)| (id, token.content))
            .collect();
        Ok(Self {
            markers: Markers::new(marker_ids.values())?,
            marker_ids,
            inner,
        })
    }

    /// The markers that it knows.
    pub fn markers(&self) -> &Markers {
        &self.markers
    }

    /// The id of the token with this text.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Whether the token is syntax.
    pub fn is_marker(&self, token: u32) -> bool {
        self.marker_ids.contains_key(&token)
    }

    /// Whether the token is one byte, whose text depends on the bytes around it.
    pub fn is_byte(&self, token: u32) -> bool {
        self.inner
            .id_to_token(token)
            .is_some_and(|text| text.len() == 6 && text.starts_with("<0x"))
    }

    fn encode_plainly(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self
            .inner
            .encode_fast(text, false)
            .map_err(failed)?
            .get_ids()
            .to_vec())
    }

    fn encode_text(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let text = unescape_markers(text);
        let encoded = self.encode_plainly(&text)?;
        let spelled = encoded
            .iter()
            .filter_map(|id| self.marker_ids.get(id))
            .find_map(|marker| text.find(marker));
        // A vocabulary whose merges can spell a marker gets that text in two pieces.
        let Some(start) = spelled else {
            tokens.extend(encoded);
            return Ok(());
        };
        let (before, after) = text.split_at(text.ceil_char_boundary(start + 1));
        self.encode_text(&self.markers.escape(before), tokens)?;
        self.encode_text(&self.markers.escape(after), tokens)
    }

    /// Each marker in `prompt` becomes its token, unless it is escaped. Nothing is added.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let mut done = 0;
        for found in self.markers.find_in(prompt) {
            self.encode_text(&prompt[done..found.start], &mut tokens)?;
            tokens.extend(self.id(&prompt[found.clone()]));
            done = found.end;
        }
        self.encode_text(&prompt[done..], &mut tokens)?;
        Ok(tokens)
    }

    /// The reverse of [`Self::encode`]: a marker that was spelled out in ordinary tokens comes
    /// back escaped, so that no parser takes it for the real one.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        let mut text = String::new();
        for run in tokens.split_inclusive(|token| self.marker_ids.contains_key(token)) {
            let marker = run.last().and_then(|last| self.marker_ids.get(last));
            let plain = &run[..run.len() - usize::from(marker.is_some())];
            text += &self
                .markers
                .escape(&self.inner.decode(plain, false).map_err(failed)?);
            text += marker.map_or("", String::as_str);
        }
        Ok(text)
    }
}
