use std::fs;
use std::path::PathBuf;

use edgeval_models::files::read_json;
use edgeval_models::tokenizer::{Tokenizer, Vocabulary, unescape_markers};
use edgeval_models::weights::Checkpoint;
use proptest::prelude::*;

use crate::{fixture, present, property_settings};

/// A vocabulary from llama.cpp's source tree, which `LLAMA_CPP_SOURCE` names.
pub fn real_vocabulary(name: &str) -> Option<PathBuf> {
    let source = std::env::var("LLAMA_CPP_SOURCE").unwrap_or("$LLAMA_CPP_SOURCE".into());
    present(PathBuf::from(source).join(format!("models/ggml-vocab-{name}.gguf")))
}

fn of_fixture(name: &str) -> Tokenizer {
    Tokenizer::new(
        Checkpoint::open(&fixture(name))
            .unwrap()
            .chat_files()
            .unwrap()
            .vocabulary
            .tokenizer,
        &["<bos>", "<|turn>", "<turn|>", "<|tool_call>", "<|\"|>"],
    )
    .unwrap()
}

#[test]
fn real_headers_pass_llama_cpps_test_vectors() {
    for name in [
        "gemma-4",
        "llama-spm",
        "llama-bpe",
        "qwen2",
        "qwen35",
        "gpt-2",
    ] {
        let Some(path) = real_vocabulary(name) else {
            return;
        };
        let tokenizer =
            Tokenizer::new(Vocabulary::read_gguf(&path).unwrap().tokenizer, &[]).unwrap();
        let [texts, tokens] = ["gguf.inp", "gguf.out"]
            .map(|ending| fs::read_to_string(path.with_extension(ending)).unwrap());
        let cases: Vec<(&str, &str)> = texts
            .split("\n__ggml_vocab_test__\n")
            .zip(tokens.lines())
            .collect();
        assert!(cases.len() > 40);
        for (text, tokens) in cases {
            // Qwen's own tokenizer composes accents first, as ours does. llama.cpp's does not.
            if name == "qwen35" && text.contains(['\u{300}', '\u{301}']) {
                continue;
            }
            let expected: Vec<u32> = tokens
                .split_whitespace()
                .map(|token| token.parse().unwrap())
                .collect();
            assert_eq!(
                tokenizer.encode(text).unwrap(),
                expected,
                "{name}: {text:?}"
            );
            let prefix = if name == "llama-spm" && !text.is_empty() {
                " "
            } else {
                ""
            };
            assert_eq!(
                tokenizer.decode(&expected).unwrap(),
                format!("{prefix}{text}"),
                "{name}"
            );
        }
    }
}

#[test]
fn gemma_3s_kind_of_header_matches_sentencepiece() {
    let tokenizer = of_fixture("gemma3-text.gguf");
    for case in read_json(&fixture("sentencepiece.json"))
        .unwrap()
        .as_array()
        .unwrap()
    {
        assert_eq!(
            serde_json::json!(tokenizer.encode(case["text"].as_str().unwrap()).unwrap()),
            case["tokens"],
            "{}",
            case["text"]
        );
    }
}

#[test]
fn shielded_text_never_becomes_a_marker_and_comes_back_whole() {
    let pieces = prop::sample::select(&[
        "<|turn>",
        "<turn|>",
        "<|tool_call>",
        "<|\"|>",
        "<bos>",
        "<|",
        "turn>",
        "<",
        "è ",
        "\u{fdd0}",
        "\u{fdd1}",
        "\n",
    ]);
    let [from_json, from_gguf] = ["gemma4-edge", "gemma4-edge.gguf"].map(of_fixture);
    proptest!(property_settings(500), |(pieces in prop::collection::vec(pieces, 0..10))| {
        let text = pieces.concat();
        let prompt = format!("<|turn>{}<turn|>", from_json.markers().escape(&text));
        let tokens = from_json.encode(&prompt).unwrap();
        prop_assert_eq!(&from_gguf.encode(&prompt).unwrap(), &tokens);
        let markers: Vec<u32> = tokens.iter().copied().filter(|token| [2, 48, 52, 105, 106].contains(token)).collect();
        prop_assert_eq!(markers, [105, 106]);
        prop_assert_eq!(&from_json.decode(&tokens).unwrap(), &prompt);
        prop_assert_eq!(unescape_markers(&prompt), format!("<|turn>{text}<turn|>"));
    });
}
