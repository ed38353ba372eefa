//! Files as Google, Ollama and fine-tuners publish them, imitated by editing the fixtures.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use edgeval_models::chat::Settings;
use edgeval_models::engine::{DeviceChoice, Local, Options};
use edgeval_models::weights::Checkpoint;
use edgeval_models::{ENGINE_REVISION, Model, Origin};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::decoder::{largest_error, logits_of, oracle};
use crate::fixture;
use crate::loading::{copy_model, edit_tensors};
use crate::rendering::exchange;

struct Gguf {
    keys: HashMap<String, Value>,
    tensors: HashMap<String, QTensor>,
}

impl Gguf {
    fn read(name: &str) -> Self {
        let mut file = File::open(fixture(name)).unwrap();
        let content = gguf_file::Content::read(&mut file).unwrap();
        let mut tensors = HashMap::new();
        for name in content.tensor_infos.keys() {
            let tensor = content.tensor(&mut file, name, &Device::Cpu).unwrap();
            tensors.insert(name.clone(), tensor);
        }
        Self {
            keys: content.metadata,
            tensors,
        }
    }

    fn remove(&mut self, key: &str) -> Value {
        self.keys.remove(key).expect(key)
    }

    fn set_text(&mut self, key: &str, text: &str) {
        self.keys.insert(key.into(), Value::String(text.into()));
    }

    fn set_token(&mut self, id: usize, text: Value) {
        if let Some(Value::Array(tokens)) = self.keys.get_mut("tokenizer.ggml.tokens") {
            tokens[id] = text;
        }
    }

    fn add_tensors(&mut self, names: &[&str]) {
        for name in names {
            let ones = Tensor::ones((2, 32), DType::F32, &Device::Cpu).unwrap();
            let tensor = QTensor::quantize(&ones, GgmlDType::F16).unwrap();
            self.tensors.insert(name.to_string(), tensor);
        }
    }

    fn save(&self) -> NamedTempFile {
        let keys: Vec<_> = self.keys.iter().map(|(key, it)| (&**key, it)).collect();
        let tensors: Vec<_> = self.tensors.iter().map(|(key, it)| (&**key, it)).collect();
        let mut file = NamedTempFile::new().unwrap();
        gguf_file::write(&mut file, &keys, &tensors).unwrap();
        file
    }
}

pub fn without_template(name: &str) -> NamedTempFile {
    let mut gguf = Gguf::read(name);
    gguf.remove("tokenizer.chat_template");
    gguf.save()
}

fn model(path: &Path) -> Local {
    let options = Options {
        device: DeviceChoice::Cpu,
        ..Options::default()
    };
    Local::open("published", path, options).unwrap()
}

/// How far the key has moved on from that of the first release.
fn corrections(path: &Path) -> u32 {
    match model(path).identity().origin {
        Origin::Local {
            engine_revision, ..
        } => engine_revision - ENGINE_REVISION,
        _ => panic!("it is not local"),
    }
}

fn prompt(path: &Path) -> Vec<u32> {
    let checkpoint = Checkpoint::open(path).unwrap();
    let (prompter, ..) = Options::default().load_prompter(&checkpoint).unwrap();
    let request = exchange(&json!({"to": "pisa"}), "a train");
    prompter.encode(&request).unwrap()
}

fn assert_matches_transformers(path: &Path, kind: &str) {
    let (tokens, expected) = oracle(kind);
    let found = logits_of(&Checkpoint::open(path).unwrap(), &tokens);
    let worst = largest_error(&expected, &found);
    assert!(worst < 1e-3, "off by {worst}");
}

#[test]
fn googles_gemma_3_gets_no_space_prefix_a_new_key_and_its_makers_sampling() {
    let converted = fixture("gemma3-text.gguf");
    let mut gguf = Gguf::read("gemma3-text.gguf");
    gguf.remove("tokenizer.ggml.add_space_prefix");
    let file = gguf.save();
    assert_eq!(prompt(file.path()), prompt(&converted));
    assert_eq!([corrections(&converted), corrections(file.path())], [0, 1]);
    let settings = model(file.path()).resolve_settings(&Settings::default());
    let settings = settings.unwrap();
    assert_eq!(
        (settings.temperature, settings.top_k, settings.top_p),
        (Some(1.0), Some(64), Some(0.95))
    );
}

#[test]
fn ollamas_gemma_3_may_have_towers_and_lack_its_rope_factor_epsilon_and_template() {
    let mut gguf = Gguf::read("gemma3-multimodal.gguf");
    gguf.add_tensors(&["v.blk.0.attn_q.weight", "mm.mm_input_projection.weight"]);
    assert_eq!(
        gguf.remove("gemma3.rope.scaling.factor").to_f32().unwrap(),
        8.0
    );
    gguf.remove("gemma3.rope.scaling.type");
    gguf.remove("gemma3.attention.layer_norm_rms_epsilon");
    gguf.remove("tokenizer.chat_template");
    gguf.keys
        .insert("gemma3.context_length".into(), Value::U32(131_072));
    let file = gguf.save();
    assert_matches_transformers(file.path(), "gemma3-multimodal");
    assert_eq!(corrections(file.path()), 1);
}

#[test]
fn ollamas_gemma_4_has_towers_and_other_names_for_its_tokenizer_and_scales() {
    let mut gguf = Gguf::read("gemma4-experts.gguf");
    gguf.add_tensors(&[
        "a.blk.0.attn_q.weight",
        "v.patch_embd.weight",
        "mm.input_projection.weight",
        "model.vision_tower.std_bias",
    ]);
    gguf.set_text("tokenizer.ggml.model", "llama");
    gguf.set_text("tokenizer.ggml.pre", "gemma4");
    gguf.keys.remove("tokenizer.ggml.add_space_prefix");
    let rename = |(name, tensor): (String, QTensor)| {
        let name = name.replace("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale");
        (name, tensor)
    };
    gguf.tensors = gguf.tensors.into_iter().map(rename).collect();
    assert!(
        gguf.tensors
            .contains_key("blk.0.ffn_gate_inp.per_expert_scale")
    );
    let file = gguf.save();
    assert_matches_transformers(file.path(), "gemma4-experts");
    assert_eq!(prompt(file.path()), prompt(&fixture("gemma4-experts.gguf")));
}

#[test]
fn a_function_gemma_without_a_template_is_not_taken_for_gemma_3() {
    let mut gguf = Gguf::read("gemma3-text.gguf");
    gguf.remove("tokenizer.chat_template");
    gguf.set_token(4, Value::String("<start_function_call>".into()));
    let file = gguf.save();
    let files = Checkpoint::open(file.path()).unwrap().chat_files();
    assert_eq!(files.unwrap().template, None);
}

#[test]
fn a_vocabulary_with_duplicate_tokens_is_refused() {
    let mut gguf = Gguf::read("gemma4-edge.gguf");
    gguf.set_token(7, Value::String("a".into()));
    let file = gguf.save();
    let files = Checkpoint::open(file.path()).unwrap().chat_files();
    let message = files.err().unwrap().to_string();
    assert!(message.contains("tokens 6 and 7"), "{message}");
}

#[test]
fn a_fine_tunes_own_head_is_used_though_its_config_says_tied() {
    let (tokens, tied) = oracle("smollm3");
    for (factor, expected_corrections) in [(1.0, 0), (-0.5, 1)] {
        let folder = tempfile::tempdir().unwrap();
        copy_model("smollm3", folder.path(), |_, tensor| tensor.clone());
        edit_tensors(&folder.path().join("model.safetensors"), |tensors| {
            let head = (&tensors["model.embed_tokens.weight"] * factor).unwrap();
            assert!(tensors.insert("lm_head.weight".into(), head).is_none());
        });
        let scale = |row: &Vec<f32>| row.iter().map(|it| it * factor as f32).collect();
        let expected = tied.iter().map(scale).collect();
        let found = logits_of(&Checkpoint::open(folder.path()).unwrap(), &tokens);
        assert!(largest_error(&expected, &found) < 1e-3);
        assert_eq!(corrections(folder.path()), expected_corrections);
    }
}
