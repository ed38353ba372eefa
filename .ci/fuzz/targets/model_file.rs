//! The header of a GGUF file whose weights are all zero, or a `config.json`.
#![no_main]

use edgeval_fuzz::write;
use edgeval_models::arch::Config;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::weights::Checkpoint;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(json) = serde_json::from_slice(bytes) {
        Config::from_transformers(&json)
            .map(|config| config.tensors())
            .ok();
        return;
    }
    let path = write("model.gguf", bytes);
    std::fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .set_len(1 << 20)
        .unwrap();
    let Ok(checkpoint) = Checkpoint::open(&path) else {
        return;
    };
    if let Ok(files) = checkpoint.chat_files() {
        files.vocabulary.tokenizer.encode("Città 12", false).ok();
    }
    if let Ok(decoder) = Decoder::load(&checkpoint.weights, &Backend::Cpu, KvPrecision::Half, 1) {
        decoder.feed(&mut decoder.new_cache(), &[2, 17], 1).ok();
    }
});
