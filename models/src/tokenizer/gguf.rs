//! Rebuilds a tokenizer from the vocabulary in a GGUF header.

use serde_json::{Value, json};
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::{AddedToken, DecoderWrapper, NormalizerWrapper, PreTokenizerWrapper};

use super::{Vocabulary, failed};
use crate::fields::Fields;
use crate::{Result, bad_input};

const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

// The patterns by which each vocabulary splits text into words before it merges.
const LLAMA3_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN_WORDS: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
/// These take a word that is a token as it is, whatever the merges would make of it.
const IGNORING_MERGES: [&str; 5] = ["llama-bpe", "llama3", "smaug-bpe", "lfm2", "tekken"];

/// How text is prepared for the merges and restored after them, in `tokenizer.json`'s terms.
struct Stages {
    normalizer: Value,
    pre_tokenizer: Value,
    decoder: Value,
}

/// Raw text with `▁` for a space, and byte tokens for what the vocabulary lacks.
fn metaspace_stages(space_prefix: bool) -> Stages {
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", "▁")];
    if space_prefix {
        normalizers.push(json!({"type": "Prepend", "prepend": "▁"}));
    }
    Stages {
        normalizer: json!({"type": "Sequence", "normalizers": normalizers}),
        pre_tokenizer: Value::Null,
        decoder: json!({
            "type": "Sequence",
            "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}],
        }),
    }
}

/// GPT-2's printable bytes, after the word split that `name` stands for.
fn byte_level_stages(name: &str) -> Result<Stages> {
    let bytes = |gpt2_words| {
        json!({
            "type": "ByteLevel",
            "add_prefix_space": false,
            "trim_offsets": false,
            "use_regex": gpt2_words,
        })
    };
    let words = |pattern: &str| {
        json!([
            {
                "type": "Split",
                "pattern": {"Regex": pattern},
                "behavior": "Isolated",
                "invert": false,
            },
            bytes(false),
        ])
    };
    let steps = match name {
        "gpt-2" => json!([bytes(true)]),
        "smollm" => json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
        "llama-bpe" | "llama3" | "dbrx" | "smaug-bpe" | "lfm2" => words(LLAMA3_WORDS),
        "qwen2" => words(QWEN2_WORDS),
        "qwen35" => words(QWEN35_WORDS),
        "tekken" => words(TEKKEN_WORDS),
        other => {
            return Err(bad_input!(
                "the pre-tokenizer `{other}` is not supported; gpt-2, smollm, llama-bpe, dbrx, \
                 smaug-bpe, lfm2, qwen2, qwen35 and tekken are"
            ));
        }
    };
    Ok(Stages {
        normalizer: if name.starts_with("qwen") {
            json!({"type": "NFC"})
        } else {
            Value::Null
        },
        pre_tokenizer: json!({"type": "Sequence", "pretokenizers": steps}),
        decoder: bytes(false),
    })
}

fn listed_merges(keys: &Fields) -> Result<Vec<(String, String)>> {
    let split = |merge: String| {
        let (space, _) = merge
            .char_indices()
            .skip(1)
            .find(|(_, character)| *character == ' ')?;
        Some((merge[..space].to_owned(), merge[space + 1..].to_owned()))
    };
    let merges = keys
        .or("merges", Vec::<String>::new())?
        .into_iter()
        .map(split)
        .collect::<Option<_>>();
    merges.ok_or_else(|| bad_input!("one of the tokenizer's merges is not a pair"))
}

/// SentencePiece joins whichever neighbours make the best-scored token, so every way to split a
/// token in two is a merge, ranked by that token's score.
fn scored_merges(
    tokens: &[String],
    kinds: &[i32],
    scores: &[f64],
    ids: &Vocab,
) -> Vec<(String, String)> {
    let mut merges = Vec::new();
    for ((token, _), score) in tokens
        .iter()
        .zip(kinds)
        .zip(scores)
        .filter(|((_, kind), _)| **kind == NORMAL)
    {
        let halves = token
            .char_indices()
            .skip(1)
            .map(|(at, _)| token.split_at(at));
        let known =
            halves.filter(|(left, right)| ids.contains_key(*left) && ids.contains_key(*right));
        merges.extend(known.map(|(left, right)| (score, (left.to_owned(), right.to_owned()))));
    }
    merges.sort_by(|a, b| b.0.total_cmp(a.0));
    merges.into_iter().map(|(_, pair)| pair).collect()
}

/// Two tokens with one text mean that a converter has garbled some, as in one of Google's uploads of
/// Gemma 4. Their real texts are lost.
fn refuse_duplicates(tokens: &[String], kinds: &[i32], ids: &Vocab) -> Result<()> {
    for (id, (token, kind)) in (0..).zip(tokens.iter().zip(kinds)) {
        if *kind == NORMAL && !token.is_empty() && ids[token] != id {
            return Err(bad_input!(
                "its vocabulary is damaged: tokens {id} and {} are both {token:?}. If it came \
                 from the hub, `edgeval model pull` fetches the latest upload",
                ids[token]
            ));
        }
    }
    Ok(())
}

fn stage<T: serde::de::DeserializeOwned>(description: Value) -> Result<Option<T>> {
    serde_json::from_str(&description.to_string()).map_err(|error| failed(error.into()))
}

impl Vocabulary {
    /// `keys` are those under `tokenizer.ggml.`.
    pub(crate) fn from_gguf(keys: Fields) -> Result<Self> {
        let model: String = keys.need("model")?;
        let pre: String = keys.or("pre", "default".into())?;
        let tokens: Vec<String> = keys.need("tokens")?;
        let kinds = keys.or("token_type", vec![NORMAL; tokens.len()])?;
        if kinds.len() != tokens.len() {
            return Err(bad_input!(
                "the tokenizer has {} tokens but {} token types",
                tokens.len(),
                kinds.len()
            ));
        }
        let ids: Vocab = tokens.iter().cloned().zip(0..).collect();
        refuse_duplicates(&tokens, &kinds, &ids)?;
        let (merges, stages) = match model.as_str() {
            "gpt2" => (listed_merges(&keys)?, byte_level_stages(&pre)?),
            "gemma4" => (listed_merges(&keys)?, metaspace_stages(false)),
            "llama" => {
                let merges =
                    scored_merges(&tokens, &kinds, &keys.need::<Vec<f64>>("scores")?, &ids);
                (merges, metaspace_stages(keys.or("add_space_prefix", true)?))
            }
            other => {
                return Err(bad_input!(
                    "the tokenizer `{other}` is not supported; gpt2, llama and gemma4 are"
                ));
            }
        };
        let bpe = BPE::builder()
            .vocab_and_merges(ids, merges)
            .byte_fallback(model != "gpt2")
            .ignore_merges(IGNORING_MERGES.contains(&pre.as_str()));
        let mut tokenizer = tokenizers::Tokenizer::new(bpe.build().map_err(failed)?);
        tokenizer
            .with_normalizer(stage::<NormalizerWrapper>(stages.normalizer)?)
            .map_err(failed)?;
        tokenizer.with_pre_tokenizer(stage::<PreTokenizerWrapper>(stages.pre_tokenizer)?);
        tokenizer.with_decoder(stage::<DecoderWrapper>(stages.decoder)?);
        let added = tokens
            .iter()
            .zip(&kinds)
            .filter(|(_, kind)| matches!(**kind, UNKNOWN | CONTROL | USER_DEFINED));
        let added = added
            .map(|(token, kind)| AddedToken::from(token, *kind != USER_DEFINED).normalized(false));
        tokenizer.add_tokens(added).map_err(failed)?;

        let named = |key| {
            Ok::<_, crate::Error>(
                keys.get(key)?
                    .and_then(|id: usize| tokens.get(id))
                    .cloned()
                    .unwrap_or_default(),
            )
        };
        Ok(Self {
            tokenizer,
            bos: named("bos_token_id")?,
            eos: named("eos_token_id")?,
        })
    }
}
