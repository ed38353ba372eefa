//! LoRA adapters against PEFT's logits.

use std::path::Path;

use candle_core::{DType, Device, Tensor};
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::engine::selfcheck::difference;
use edgeval_models::weights::{Checkpoint, Quant};
use edgeval_models::{Error, Result};
use serde_json::json;

use crate::decoder::{every_way, largest_error, logits_of, oracle};
use crate::fixture;
use crate::loading::{copy_model, edit_json, edit_tensors};

/// Each with its base, and whether llama.cpp has converted it.
const ADAPTERS: [(&str, &str, bool); 8] = [
    ("llama-lora", "llama", true),
    ("qwen2-lora", "qwen2", false),
    ("gemma3-lora", "gemma3-text", false),
    ("gemma3-embeddings-lora", "gemma3-text", false),
    ("gemma4-lora", "gemma4-edge", false),
    ("granite-lora", "granite-hybrid", true),
    ("qwen35-lora", "qwen35", true),
    ("lfm2-lora", "lfm2", true),
];

fn adapted(base: &str, adapter: &Path) -> Result<Checkpoint> {
    Checkpoint::open(&fixture(base))?.with_adapter(adapter)
}

fn refusal(base: &str, adapter: &Path) -> String {
    match adapted(base, adapter) {
        Err(Error::Input(message)) => message,
        Err(other) => panic!("not charged to the input: {other}"),
        Ok(_) => panic!("{base} took {}", adapter.display()),
    }
}

#[test]
fn adapters_of_either_form_match_peft_on_bases_of_either_form() {
    for (adapter, base, is_converted) in ADAPTERS {
        let (tokens, expected) = oracle(adapter);
        let plain = logits_of(&Checkpoint::open(&fixture(base)).unwrap(), &tokens);
        assert!(largest_error(&expected, &plain) > 0.1, "{adapter} is idle");
        let endings = if is_converted {
            &["", ".gguf"][..]
        } else {
            &[""]
        };
        for ending in endings {
            for base in [base.to_owned(), format!("{base}.gguf")] {
                let path = fixture(&format!("{adapter}{ending}"));
                let weights = adapted(&base, &path).unwrap().weights;
                let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Full, 2).unwrap();
                for (way, found) in every_way(&decoder, &tokens) {
                    let worst = largest_error(&expected, &found);
                    assert!(worst < 1e-3, "{adapter}{ending} on {base} {way}: {worst}");
                }
            }
        }
    }
}

#[test]
fn an_adapter_works_over_quantised_weights() {
    let cases = [
        ("gemma3-lora", "gemma3-text-Q8_0.gguf"),
        ("gemma3-embeddings-lora", "gemma3-text"),
        ("qwen2-lora", "qwen2"),
        ("llama-lora", "llama"),
    ];
    for (adapter, base) in cases {
        let (tokens, expected) = oracle(adapter);
        let median_difference = |checkpoint: Checkpoint| {
            let weights = checkpoint.quantised(Quant::Q8_0).unwrap();
            assert!(weights.is_quantised());
            let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 1).unwrap();
            let found = decoder.feed(&mut decoder.new_cache(), &tokens, tokens.len());
            let rows = expected.iter().zip(found.unwrap());
            let mut differences: Vec<f32> = rows.map(|(a, b)| difference(a, &b)).collect();
            differences.sort_by(f32::total_cmp);
            differences[differences.len() / 2]
        };
        let with = median_difference(adapted(base, &fixture(adapter)).unwrap());
        let without = median_difference(Checkpoint::open(&fixture(base)).unwrap());
        assert!(with < 0.05 && without > 0.1, "{adapter}: {with}, {without}");
    }
}

#[test]
fn the_key_follows_an_adapters_weights_and_config_but_not_its_place() {
    let hash = |adapter: &Path| adapted("llama", adapter).unwrap().hash().unwrap();
    let copy = |change: fn(&str, &Tensor) -> Tensor| {
        let folder = tempfile::tempdir().unwrap();
        copy_model("llama-lora", folder.path(), change);
        folder
    };
    let same = copy(|_, tensor| tensor.clone());
    let original = hash(same.path());
    let moved = tempfile::tempdir().unwrap();
    let place = moved.path().join("elsewhere");
    std::fs::rename(same.path(), &place).unwrap();
    assert_eq!(hash(&place), original);
    assert_eq!(hash(&place.join("adapter_model.safetensors")), original);

    let base = Checkpoint::open(&fixture("llama")).unwrap().hash().unwrap();
    let retrained = copy(|_, tensor| tensor.neg().unwrap());
    edit_json(&place.join("adapter_config.json"), |config| {
        config["lora_alpha"] = 70.into()
    });
    for other in [base, hash(retrained.path()), hash(&place)] {
        assert_ne!(other, original);
    }
}

#[test]
fn an_adapter_is_given_the_template_that_it_was_saved_with() {
    let folder = tempfile::tempdir().unwrap();
    copy_model("llama-lora", folder.path(), |_, tensor| tensor.clone());
    let template = || {
        let files = adapted("llama.gguf", folder.path()).unwrap().chat_files();
        files.unwrap().template.unwrap()
    };
    let own = format!("{{# tuned #}}{}", template());
    std::fs::write(folder.path().join("chat_template.jinja"), &own).unwrap();
    assert_eq!(template(), own);
}

#[test]
fn an_adapter_for_another_base_is_refused() {
    let cases = [
        ("qwen3", "llama-lora", "trained on `llama`"),
        ("qwen3.gguf", "llama-lora.gguf", "trained on `llama`"),
        ("wide-Q4_K_M.gguf", "llama-lora.gguf", "another base"),
        ("gemma4-experts", "gemma4-lora", "another base"),
        ("gemma4-trained", "gemma4-lora", "has the shape"),
        ("llama", "qwen3.gguf", "not of a LoRA adapter"),
        ("llama", "qwen3", "no adapter_config.json"),
    ];
    for (base, adapter, expected) in cases {
        let message = refusal(base, &fixture(adapter));
        assert!(message.contains(expected), "{adapter} on {base}: {message}");
    }
    for adapter in ["llama-lora", "llama-lora.gguf"] {
        let error = Checkpoint::open(&fixture(adapter)).err().unwrap();
        assert!(error.to_string().contains("give this with --lora"));
    }
}

#[test]
fn an_adapter_of_another_kind_is_refused_by_name() {
    let cases = [
        ("use_dora", json!(true), "DoRA"),
        ("peft_type", json!("IA3"), "IA3"),
        ("init_lora_weights", json!("pissa_niter_4"), "pissa"),
        ("trainable_token_indices", json!([3]), "trainable tokens"),
        ("alpha_pattern", json!({"(": 2}), "alpha_pattern"),
        ("lora_alpha", json!("high"), "lora_alpha"),
    ];
    for (key, value, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        copy_model("llama-lora", folder.path(), |_, tensor| tensor.clone());
        edit_json(&folder.path().join("adapter_config.json"), |config| {
            config[key] = value
        });
        let message = refusal("llama", folder.path());
        assert!(message.contains(expected), "{key}: {message}");
    }

    let extras = [
        ("embed_tokens.lora_embedding_A", "embeddings"),
        ("layers.0.mlp.extra.lora_A.weight", "is missing"),
        ("layers.0.mlp.up_proj.bias", "which this Llama model lacks"),
    ];
    for (name, expected) in extras {
        let folder = tempfile::tempdir().unwrap();
        copy_model("llama-lora", folder.path(), |_, tensor| tensor.clone());
        edit_tensors(&folder.path().join("adapter_model.safetensors"), |all| {
            let tensor = Tensor::ones((4, 32), DType::F32, &Device::Cpu).unwrap();
            all.insert(format!("base_model.model.model.{name}"), tensor);
        });
        let message = refusal("llama", folder.path());
        assert!(message.contains(expected), "{name}: {message}");
    }
}
