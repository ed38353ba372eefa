use std::collections::HashMap;
use std::fs;
use std::path::Path;

use candle_core::{Device, Tensor};
use edgeval_models::Error;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::engine::Options;
use edgeval_models::format::ALL;
use edgeval_models::weights::Checkpoint;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{fixture, property_settings};

pub fn edit_tensors(file: &Path, edit: impl FnOnce(&mut HashMap<String, Tensor>)) {
    let mut tensors = candle_core::safetensors::load(file, &Device::Cpu).unwrap();
    edit(&mut tensors);
    candle_core::safetensors::save(&tensors, file).unwrap();
}

/// Copies a fixture's folder, passing each tensor through `change`.
pub fn copy_model(name: &str, to: &Path, change: impl Fn(&str, &Tensor) -> Tensor) {
    for entry in fs::read_dir(fixture(name)).unwrap().flatten() {
        let copy = to.join(entry.file_name());
        fs::copy(entry.path(), &copy).unwrap();
        if copy
            .extension()
            .is_some_and(|extension| extension == "safetensors")
        {
            edit_tensors(&copy, |tensors| {
                tensors
                    .iter_mut()
                    .for_each(|(name, tensor)| *tensor = change(name, tensor))
            });
        }
    }
}

pub fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut json = edgeval_models::files::read_json(path).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn refusal(path: &Path) -> String {
    match Checkpoint::open(path) {
        Err(Error::Input(message)) => message,
        Err(other) => panic!("not charged to the input: {other}"),
        Ok(_) => panic!("it opened"),
    }
}

#[test]
fn a_config_that_does_not_fit_or_is_not_supported_is_refused_by_name() {
    let cases = [
        ("hidden_size", json!(64), "token_embd.weight"),
        (
            "num_hidden_layers",
            json!(3),
            "blk.2.attn_norm.weight` is missing",
        ),
        ("num_hidden_layers", json!(1), "has no place"),
        ("num_hidden_layers", json!(1u64 << 40), "limit"),
        ("num_key_value_heads", json!(0), "key heads"),
        ("head_dim", json!("wide"), "`head_dim`"),
        ("attention_bias", json!(true), "attention_bias"),
        ("hidden_act", json!("relu"), "relu"),
        ("model_type", json!("mamba"), "mamba"),
        ("rope_parameters", json!({"rope_type": "yarn"}), "yarn"),
    ];
    for (key, value, expected) in cases {
        let folder = tempfile::tempdir().unwrap();
        copy_model("qwen3", folder.path(), |_, tensor| tensor.clone());
        edit_json(&folder.path().join("config.json"), |config| {
            config["layer_types"] = Value::Null;
            config[key] = value
        });
        let message = refusal(folder.path());
        assert!(message.contains(expected), "{key}: {message}");
    }
}

#[test]
fn a_cut_off_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    copy_model("qwen3", folder.path(), |_, tensor| tensor.clone());
    for (whole, cut, opened) in [
        ("qwen3.gguf", "m.gguf", "m.gguf"),
        ("qwen3/model.safetensors", "model.safetensors", ""),
    ] {
        let bytes = fs::read(fixture(whole)).unwrap();
        for length in [0, 3, 20, 900, bytes.len() / 2, bytes.len() - 1] {
            fs::write(folder.path().join(cut), &bytes[..length]).unwrap();
            assert!(refusal(&folder.path().join(opened)).contains(cut));
        }
    }
}

#[test]
fn unused_keys_of_borrowing_layers_are_allowed() {
    let folder = tempfile::tempdir().unwrap();
    copy_model("gemma4-edge", folder.path(), |_, tensor| tensor.clone());
    edit_tensors(&folder.path().join("model.safetensors"), |tensors| {
        for part in ["k_proj", "v_proj", "k_norm"] {
            let name =
                |layer| format!("model.language_model.layers.{layer}.self_attn.{part}.weight");
            assert!(tensors.insert(name(5), tensors[&name(3)].clone()).is_none());
        }
    });
    assert_eq!(
        Checkpoint::open(folder.path())
            .unwrap()
            .weights
            .config()
            .layers[5]
            .kv_layer,
        3
    );
}

#[test]
fn a_non_finite_logit_is_an_error_even_under_a_softcap() {
    for (backend, factor) in [
        (Backend::Cpu, f64::NAN),
        (Backend::Cpu, 1e38),
        (Backend::candle_on_cpu(), f64::NAN),
        (Backend::candle_on_cpu(), 3e38),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let spoil = |name: &str, tensor: &Tensor| {
            if name == "model.norm.weight" {
                (tensor * (3.0 * factor)).unwrap()
            } else {
                tensor.clone()
            }
        };
        copy_model("gemma4-experts", folder.path(), spoil);
        let decoder = Decoder::load(
            &Checkpoint::open(folder.path()).unwrap().weights,
            &backend,
            KvPrecision::Half,
            1,
        )
        .unwrap();
        let mut cache = decoder.new_cache();
        assert!(
            decoder
                .feed(&mut cache, &[2, 17], 1)
                .unwrap_err()
                .to_string()
                .contains("non-finite")
        );
        assert!(cache.tokens().is_empty());
    }
}

proptest! {
    #![proptest_config(property_settings(300))]

    #[test]
    fn a_damaged_gguf_header_never_panics(damage in prop::collection::vec((prop_oneof![0..1500usize, 0..14_000usize], any::<u8>()), 1..3)) {
        let mut bytes = fs::read(fixture("gemma4-experts-Q8_0.gguf")).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        damage.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        fs::write(&file, bytes).unwrap();
        let run = Checkpoint::open(file.path()).and_then(|checkpoint| {
            checkpoint.chat_files()?;
            let decoder = Decoder::load(&checkpoint.weights, &Backend::Cpu, KvPrecision::Half, 1)?;
            decoder.feed(&mut decoder.new_cache(), &[2, 17], 1)
        });
        prop_assert!(!matches!(run, Err(Error::Fatal(_))), "{:?}", run.err());
    }
}

#[test]
fn another_models_tokenizer_is_refused() {
    let load = |model: &str, edit: &dyn Fn(&mut Value), call_format| {
        let folder = tempfile::tempdir().unwrap();
        copy_model(model, folder.path(), |_, tensor| tensor.clone());
        edit_json(&folder.path().join("tokenizer.json"), edit);
        let options = Options {
            call_format,
            ..Options::default()
        };
        options
            .load_prompter(&Checkpoint::open(folder.path()).unwrap())
            .map(drop)
            .map_err(|error| error.to_string())
    };
    let take = |model: &'static str| {
        move |json: &mut Value| {
            *json =
                edgeval_models::files::read_json(&fixture(model).join("tokenizer.json")).unwrap()
        }
    };
    assert!(
        load("gemma4-trained", &take("llama"), None)
            .unwrap_err()
            .contains("no token `<turn|>`")
    );
    assert_eq!(load("gemma4-trained", &take("llama"), Some(ALL[0])), Ok(()));
    assert!(
        load("llama", &take("gemma4-trained"), None)
            .unwrap_err()
            .contains("384 tokens, but the weights are for 260")
    );

    let image_token = |json: &mut Value| json["model"]["vocab"]["<image_soft_token>"] = 260.into();
    assert_eq!(load("llama", &image_token, None), Ok(()));

    let padded = |rows: usize| {
        let folder = tempfile::tempdir().unwrap();
        copy_model("llama", folder.path(), |_, tensor| match tensor.dims() {
            [260, _] => tensor.pad_with_zeros(0, 0, rows - 260).unwrap(),
            _ => tensor.clone(),
        });
        edit_json(&folder.path().join("config.json"), |config| {
            config["vocab_size"] = rows.into()
        });
        Checkpoint::open(folder.path())
            .unwrap()
            .chat_files()
            .is_ok()
    };
    assert!(padded(1024) && !padded(8192));
}
