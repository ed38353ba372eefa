//! Our GPU kernels at real sizes, on the emulator. There matrices are cut into parts, which tiny
//! models never are.

use std::process::Command;

use edgeval_models::arch::Config;
use edgeval_models::catalog;
use edgeval_models::decoder::{Backend, Capacity, KvPrecision};
use edgeval_models::engine::{Device, DeviceName};
use edgeval_models::weights::{Quant, Weights};
use serde_json::json;

/// Runs the test of this name again under the emulator, and gives the device only there.
fn emulated(test: &str) -> Option<Device> {
    if std::env::var_os("EDGEVAL_EMULATOR_BUILD").is_some() {
        return Some(Device::open(DeviceName::Cuda).unwrap());
    }
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../cross/emulate"));
    command
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", test])
        .env("EDGEVAL_CACHE", cache.path());
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(
        printed.contains("1 passed"),
        "{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    None
}

fn assert_the_cpus_bits(gpu: &Device, name: &str, config: &Config, quant: Quant) {
    let weights = Weights::random_at(config, quant).unwrap();
    let [expected, found] = [&Backend::Cpu.into(), gpu].map(|device| {
        let decoder = device
            .load(&weights, KvPrecision::Half, Capacity::new(32, 32), 0)
            .unwrap();
        decoder
            .feed(&mut decoder.new_cache(), &[2, 17, 900], 2)
            .unwrap()
    });
    assert!(expected == found, "{name}");
}

#[test]
fn layers_of_real_shapes_give_the_cpus_bits() {
    let Some(gpu) = emulated("gpu::layers_of_real_shapes_give_the_cpus_bits") else {
        return;
    };
    for (name, quant) in [
        ("gemma-4-e2b", Quant::Q4K),
        ("gemma-4-12b", Quant::Q4_0),
        ("gemma-4-26b-a4b", Quant::Q4_0),
    ] {
        let mut config = catalog::find(name).unwrap().shape().unwrap();
        let global = config
            .layers
            .iter()
            .position(|layer| layer.heads.window.is_none())
            .unwrap();
        config.layers = vec![config.layers[0].clone(), config.layers[global].clone()];
        config.layers[1].kv_layer = 1;
        config.vocab = 1000;
        assert_the_cpus_bits(&gpu, name, &config, quant);
    }
}

#[test]
fn a_matrix_too_large_for_one_launch_gives_the_cpus_bits() {
    let Some(gpu) = emulated("gpu::a_matrix_too_large_for_one_launch_gives_the_cpus_bits") else {
        return;
    };
    let shape = json!({
        "model_type": "llama",
        "vocab_size": 1_100_003,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    });
    assert_the_cpus_bits(
        &gpu,
        "a long vocabulary",
        &Config::from_transformers(&shape).unwrap(),
        Quant::Q8_0,
    );
}
