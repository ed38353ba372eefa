use candle_core::{DType, Device};
use edgeval_models::decoder::{Backend, Decoder, KvPrecision, Step};
use edgeval_models::engine::selfcheck::{self, difference};
use edgeval_models::weights::Checkpoint;

use crate::fixture;

const KINDS: [&str; 15] = [
    "llama",
    "qwen3",
    "gemma3-text",
    "gemma3-multimodal",
    "gemma3-deep",
    "gemma4-edge",
    "gemma4-unified",
    "gemma4-experts",
    "granite",
    "granite-hybrid",
    "smollm3",
    "qwen2",
    "ministral3",
    "qwen35",
    "lfm2",
];

pub type Logits = Vec<Vec<f32>>;

/// The tokens that an oracle was given, and its logits.
pub fn oracle(name: &str) -> (Vec<u32>, Logits) {
    let tensors =
        candle_core::safetensors::load(fixture(&format!("{name}.logits")), &Device::Cpu).unwrap();
    (
        tensors["tokens"]
            .to_dtype(DType::U32)
            .unwrap()
            .to_vec1()
            .unwrap(),
        tensors["logits"].to_vec2().unwrap(),
    )
}

pub fn load(file: &str, backend: &Backend, kv: KvPrecision, threads: usize) -> Decoder {
    Decoder::load(
        &Checkpoint::open(&fixture(file)).unwrap().weights,
        backend,
        kv,
        threads,
    )
    .unwrap()
}

/// The same logits, reached in each way that the engine can reach them.
pub fn every_way(decoder: &Decoder, tokens: &[u32]) -> Vec<(&'static str, Logits)> {
    let feed = |cache: &mut _, tokens: &[u32]| decoder.feed(cache, tokens, tokens.len()).unwrap();
    let in_chunks = |size| {
        let mut cache = decoder.new_cache();
        tokens
            .chunks(size)
            .flat_map(|chunk| feed(&mut cache, chunk))
            .collect()
    };
    let whole: Logits = in_chunks(tokens.len());
    let after =
        |cache: &mut _, start: usize| [&whole[..start], &feed(cache, &tokens[start..])].concat();
    let detour: Vec<u32> = tokens.iter().rev().copied().collect();

    let mut prefix = decoder.new_cache();
    assert!(
        decoder
            .feed(&mut prefix, &tokens[..37], 0)
            .unwrap()
            .is_empty()
    );
    let mut rewound = prefix.clone();
    let mut fork = prefix.clone();
    feed(&mut rewound, &detour);
    let after_fork = after(&mut fork, 37);
    rewound.rewind(21);

    let mut other = prefix.clone();
    let mut fresh = decoder.new_cache();
    let mut batch = decoder
        .step(&mut [
            Step {
                cache: &mut other,
                tokens: &detour[..5],
                logits: 0,
            },
            Step {
                cache: &mut fresh,
                tokens: &tokens[..40],
                logits: 40,
            },
            Step {
                cache: &mut prefix,
                tokens: &tokens[37..],
                logits: tokens.len() - 40,
            },
            Step {
                cache: &mut decoder.new_cache(),
                tokens: &detour[..1],
                logits: 1,
            },
        ])
        .unwrap();
    batch.pop();
    vec![
        ("token by token", in_chunks(1)),
        ("in chunks", in_chunks(13)),
        ("after a fork", after_fork),
        ("after a rewind", after(&mut rewound, 21)),
        ("in a batch", batch),
        ("in one pass", whole),
    ]
}

pub fn largest_error(expected: &Logits, found: &Logits) -> f32 {
    assert_eq!(expected.len(), found.len());
    let rows = expected.iter().zip(found);
    let errors = rows.flat_map(|(a, b)| a.iter().zip(b).map(|(a, b)| (a - b).abs()));
    errors.fold(0.0, f32::max)
}

/// A checkpoint's logits after each token, with nothing rounded to 16 bits.
pub fn logits_of(checkpoint: &Checkpoint, tokens: &[u32]) -> Logits {
    let decoder = Decoder::load(&checkpoint.weights, &Backend::Cpu, KvPrecision::Full, 1).unwrap();
    decoder
        .feed(&mut decoder.new_cache(), tokens, tokens.len())
        .unwrap()
}

fn assert_matches_transformers(ending: &str, backend: &Backend) {
    for kind in KINDS {
        let (tokens, expected) = oracle(kind);
        let decoder = load(&format!("{kind}{ending}"), backend, KvPrecision::Full, 2);
        for (way, found) in every_way(&decoder, &tokens) {
            assert_eq!(found.len(), expected.len());
            // The converter drops the spare rows of Gemma 3's vocabulary.
            assert!(found[0].len() + 8 >= expected[0].len());
            let worst = largest_error(&expected, &found);
            assert!(worst < 1e-3, "{kind}{ending} {way} is off by {worst}");
        }
    }
}

#[test]
fn safetensors_match_transformers() {
    assert_matches_transformers("", &Backend::Cpu);
}

#[test]
fn files_from_llama_cpps_converter_match_transformers() {
    assert_matches_transformers(".gguf", &Backend::Cpu);
}

#[test]
fn converted_files_match_llama_cpp() {
    let kinds = KINDS.into_iter().skip_while(|kind| *kind != "granite");
    for kind in kinds {
        let (tokens, expected) = oracle(&format!("{kind}-llama-cpp"));
        let checkpoint = Checkpoint::open(&fixture(&format!("{kind}.gguf"))).unwrap();
        let worst = largest_error(&expected, &logits_of(&checkpoint, &tokens));
        assert!(worst < 1e-3, "{kind} is off by {worst}");
    }
}

#[test]
fn candles_operations_match_transformers() {
    // On bf16 weights they round activations as a GPU does, so these are widened first.
    for kind in KINDS {
        let folder = tempfile::tempdir().unwrap();
        let (tokens, expected) = oracle(kind);
        crate::loading::copy_model(kind, folder.path(), |_, tensor| {
            tensor.to_dtype(DType::F32).unwrap()
        });
        let weights = Checkpoint::open(folder.path()).unwrap().weights;
        let decoder =
            Decoder::load(&weights, &Backend::candle_on_cpu(), KvPrecision::Full, 1).unwrap();
        for (way, found) in every_way(&decoder, &tokens) {
            let worst = largest_error(&expected, &found);
            assert!(
                worst < 1e-3 && found.len() == expected.len(),
                "{kind} {way} is off by {worst}"
            );
        }
    }
}

const QUANTISED: [&str; 7] = [
    "wide-IQ4_NL",
    "wide-IQ4_XS",
    "wide-Q4_K_M",
    "wide-Q5_K_M",
    "gemma3-text-Q8_0",
    "gemma4-edge-Q4_0",
    "gemma4-experts-Q8_0",
];

#[test]
fn quantised_files_stay_close_to_llama_cpp() {
    for name in QUANTISED {
        let (tokens, expected) = oracle(name);
        let decoder = load(&format!("{name}.gguf"), &Backend::Cpu, KvPrecision::Half, 2);
        let found = decoder
            .feed(&mut decoder.new_cache(), &tokens, tokens.len())
            .unwrap();
        let mut rows: Vec<f32> = expected
            .iter()
            .zip(&found)
            .map(|(a, b)| difference(a, b))
            .collect();
        rows.sort_by(f32::total_cmp);
        println!(
            "{name}: median {}, worst {}",
            rows[rows.len() / 2],
            rows[rows.len() - 1]
        );
        assert!(rows[rows.len() / 2] < 0.05, "{name} differs by {rows:?}");
    }
}

#[test]
fn no_bit_depends_on_the_batch_the_threads_or_the_instruction_set() {
    for name in QUANTISED
        .into_iter()
        .chain(["llama", "gemma4-unified", "qwen35", "lfm2"])
    {
        let file = format!("{name}.gguf");
        let tokens = oracle(name).0;
        let portable = load(&file, &Backend::Portable, KvPrecision::Half, 1);
        let expected = portable
            .feed(&mut portable.new_cache(), &tokens, tokens.len())
            .unwrap();
        for threads in [1, 3] {
            for (way, found) in every_way(
                &load(&file, &Backend::Cpu, KvPrecision::Half, threads),
                &tokens,
            ) {
                assert!(found == expected, "{name} {way} on {threads} threads");
            }
        }
    }
}

/// Runs on x86-64 and, under qemu, on AArch64. If it fails after a change that was meant to alter
/// results, raise `ENGINE_REVISION` and update the hash.
#[test]
fn every_cpu_gives_the_bits_of_this_engine_revision() {
    let mut bytes = Vec::new();
    for name in [
        "wide-Q4_K_M",
        "gemma3-text-Q8_0",
        "gemma4-edge-Q4_0",
        "gemma4-experts-Q8_0",
        "llama",
    ] {
        let decoder = load(&format!("{name}.gguf"), &Backend::Cpu, KvPrecision::Half, 2);
        let logits = decoder
            .feed(&mut decoder.new_cache(), &oracle(name).0, 72)
            .unwrap();
        bytes.extend(logits.concat().into_iter().flat_map(f32::to_le_bytes));
    }
    let hash = edgeval_models::digest::sha256(bytes);
    assert_eq!(
        (edgeval_models::ENGINE_REVISION, &hash[..16]),
        (1, "7b112189fcd768fe"),
        "on {}",
        Backend::instruction_set()
    );
}

/// The same for the types whose revision is counted in `engine/revision.rs`.
#[test]
fn the_other_weight_types_keep_their_bits() {
    use candle_core::quantized::GgmlDType::*;
    let mut bytes = Vec::new();
    for dtype in [Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q5K] {
        let weights = selfcheck::model(&selfcheck::architectures()[1].1, dtype).unwrap();
        let decoder = Decoder::load(&weights, &Backend::Cpu, KvPrecision::Half, 2).unwrap();
        let logits = decoder
            .feed(&mut decoder.new_cache(), &[2, 17, 9, 200], 4)
            .unwrap();
        bytes.extend(logits.concat().into_iter().flat_map(f32::to_le_bytes));
    }
    assert_eq!(
        &edgeval_models::digest::sha256(bytes)[..16],
        "7299f03f7f6702b6"
    );
}

#[test]
fn both_backends_agree_across_the_gpus_larger_pages() {
    let weights = selfcheck::model(
        &selfcheck::architectures()[3].1,
        candle_core::quantized::GgmlDType::F32,
    )
    .unwrap();
    let [ours, candles] = [Backend::Cpu, Backend::candle_on_cpu()]
        .map(|backend| Decoder::load(&weights, &backend, KvPrecision::Full, 1).unwrap());
    let differences = selfcheck::compare(&ours, &candles, 2 * candles.page_tokens() + 1).unwrap();
    assert!(
        differences.iter().all(|difference| *difference < 1e-4),
        "{differences:?}"
    );
}

#[test]
fn a_fork_shares_pages_and_a_token_copies_none() {
    let decoder = load("llama", &Backend::Cpu, KvPrecision::Half, 1);
    let mut cache = decoder.new_cache();
    decoder.feed(&mut cache, &oracle("llama").0, 0).unwrap();
    let mut fork = cache.clone();
    assert_eq!(decoder.pages_in_use(), 3);
    for _ in 0..4 {
        decoder.feed(&mut fork, &[7], 1).unwrap();
        assert_eq!(
            decoder.pages_in_use(),
            4,
            "only the page being written is copied, once"
        );
    }
    drop(fork);
    cache.rewind(32);
    assert_eq!(decoder.pages_in_use(), 1);
}
