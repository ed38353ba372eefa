//! candle-transformers as a further oracle, for the families whose models there are correct.

use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::{granitemoehybrid, lfm2, qwen2, smol::smollm3};
use edgeval_models::random::Random;
use edgeval_models::weights::Checkpoint;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::decoder::{largest_error, logits_of};

/// The logits after one token at a position.
type Forward = Box<dyn FnMut(&Tensor, usize) -> candle_core::Result<Tensor>>;

fn read<T: DeserializeOwned>(config: &Value) -> T {
    serde_json::from_value(config.clone()).unwrap()
}

fn fill_at_random(variables: &VarMap) {
    let variables = variables.data().lock().unwrap();
    let mut names: Vec<&String> = variables.keys().collect();
    names.sort();
    let mut random = Random::new(1);
    for name in names {
        let variable = &variables[name];
        let mean = if name.contains("norm") { 1.0 } else { 0.0 };
        let values =
            (0..variable.elem_count()).map(|_| mean + random.below(601) as f32 / 1000.0 - 0.3);
        let tensor = Tensor::from_iter(values, &Device::Cpu).unwrap();
        let tensor = tensor.reshape(variable.shape()).unwrap();
        variable.set(&tensor).unwrap();
    }
}

fn assert_matches(own_keys: Value, build: impl Fn(&Value, VarBuilder) -> Forward) {
    let mut config = json!({
        "vocab_size": 50,
        "hidden_size": 64,
        "intermediate_size": 256,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "rope_theta": 500.0,
        "rms_norm_eps": 1e-5,
        "hidden_act": "silu",
        "tie_word_embeddings": true,
    });
    let own_keys = own_keys.as_object().unwrap().clone();
    config.as_object_mut().unwrap().extend(own_keys);
    let variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    // The first model only names the tensors: some copy their weights as they are built.
    drop(build(&config, builder.clone()));
    fill_at_random(&variables);
    let mut forward = build(&config, builder);

    let tokens: Vec<u32> = (0..40).map(|at| at * 7 % 50).collect();
    let mut expected = Vec::new();
    for (position, token) in tokens.iter().enumerate() {
        let input = Tensor::new(&[[*token]], &Device::Cpu).unwrap();
        let logits = forward(&input, position).unwrap();
        expected.push(logits.flatten_all().unwrap().to_vec1().unwrap());
    }
    let folder = tempfile::tempdir().unwrap();
    let weights = folder.path().join("model.safetensors");
    variables.save(weights).unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let found = logits_of(&Checkpoint::open(folder.path()).unwrap(), &tokens);
    let worst = largest_error(&expected, &found);
    assert!(worst < 1e-3, "off by {worst}");
}

#[test]
fn granite_matches_candle() {
    let keys = json!({
        "model_type": "granitemoehybrid",
        "layer_types": ["attention", "attention", "attention", "attention"],
        "position_embedding_type": "rope",
        "num_local_experts": 0,
        "shared_intermediate_size": 96,
        "attention_multiplier": 0.1,
        "embedding_multiplier": 5.0,
        "residual_multiplier": 0.4,
        "logits_scaling": 2.0,
    });
    assert_matches(keys, |config, builder| {
        use granitemoehybrid::*;
        let config = read::<GraniteMoeHybridConfig>(config).into_config(false);
        let model = GraniteMoeHybrid::load(builder, &config).unwrap();
        let mut cache =
            GraniteMoeHybridCache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
        Box::new(move |input, position| model.forward(input, position, &mut cache))
    });
}

#[test]
fn smollm3_matches_candle() {
    let keys = json!({"model_type": "smollm3", "no_rope_layer_interval": 2});
    assert_matches(keys, |config, builder| {
        let mut model = smollm3::ModelForCausalLM::new(&read(config), builder).unwrap();
        Box::new(move |input, position| model.forward(input, position))
    });
}

#[test]
fn qwen2_matches_candle() {
    let keys = json!({
        "model_type": "qwen2",
        "tie_word_embeddings": false,
        "use_sliding_window": false,
        "sliding_window": 128,
        "max_window_layers": 4,
    });
    assert_matches(keys, |config, builder| {
        // It takes an output matrix of its own only if there is one already.
        builder.get((50, 64), "lm_head.weight").unwrap();
        let mut model = qwen2::ModelForCausalLM::new(&read(config), builder).unwrap();
        Box::new(move |input, position| model.forward(input, position))
    });
}

#[test]
fn lfm2_matches_candle() {
    let keys = json!({
        "model_type": "lfm2",
        "layer_types": ["conv", "full_attention", "conv", "full_attention"],
        "tie_embedding": true,
        "block_auto_adjust_ff_dim": false,
    });
    assert_matches(keys, |config, builder| {
        let config = read::<lfm2::Lfm2Config>(config).into_config(false);
        let model = lfm2::Model::new(&config, builder).unwrap();
        let mut cache = lfm2::Cache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
        Box::new(move |input, position| model.forward(input, position, &mut cache))
    });
}
