use edgeval_models::arch::Config;
use edgeval_models::catalog;
use edgeval_models::decoder::KvPrecision;
use edgeval_models::engine::memory::Layout;
use edgeval_models::files::read_json;
use edgeval_models::weights::{Quant, Weights};

use crate::shared;

/// Layers, hidden size, first and last MLP width, query heads, sliding and global key heads, the
/// period of global layers, the window, and the KiB of global 16-bit KV for each token.
type Published = [usize; 10];

const PUBLISHED: [(&str, &str, Published); 8] = [
    (
        "gemma-4-E2B-it.config.json",
        "gemma-4-e2b",
        [35, 1536, 6144, 12288, 8, 1, 1, 5, 512, 6],
    ),
    (
        "gemma-4-E4B-it.config.json",
        "gemma-4-e4b",
        [42, 2560, 10240, 10240, 8, 2, 2, 6, 512, 16],
    ),
    (
        "gemma-4-12B-it.config.reconstructed.json",
        "gemma-4-12b",
        [48, 3840, 15360, 15360, 16, 8, 1, 6, 1024, 16],
    ),
    (
        "gemma-4-26B-A4B.config.json",
        "gemma-4-26b-a4b",
        [30, 2816, 2112, 2112, 16, 8, 2, 6, 1024, 20],
    ),
    (
        "gemma-4-31B-it-nvfp4.config.json",
        "gemma-4-31b",
        [60, 5376, 21504, 21504, 32, 16, 4, 6, 1024, 80],
    ),
    (
        "functiongemma-270m-it.config.json",
        "functiongemma-270m",
        [18, 640, 2048, 2048, 4, 1, 1, 6, 512, 3],
    ),
    (
        "gemma-3-1b-it.config.json",
        "gemma-3-1b",
        [26, 1152, 6912, 6912, 4, 1, 1, 6, 512, 4],
    ),
    (
        "gemma-3-12b.config.json",
        "gemma-3-12b",
        [48, 3840, 15360, 15360, 16, 8, 8, 6, 1024, 64],
    ),
];

fn figures(config: &Config) -> Published {
    let period = config
        .layers
        .iter()
        .position(|layer| layer.heads.window.is_none())
        .unwrap()
        + 1;
    let first = &config.layers[0];
    let global = &config.layers[period - 1];
    let last = config.layers.last().unwrap();
    let global_kv: usize = config
        .kv_owners()
        .filter(|layer| layer.heads.window.is_none())
        .map(|layer| 4 * layer.heads.kv * layer.heads.dim)
        .sum();
    let heads = &first.heads;
    [
        config.layers.len(),
        config.hidden,
        first.mlp,
        last.mlp,
        heads.query,
        heads.kv,
        global.heads.kv,
        period,
        heads.window.unwrap(),
        global_kv / 1024,
    ]
}

#[test]
fn real_configs_and_the_catalog_give_the_published_shapes() {
    let Some(folder) = shared("chat/configs") else {
        return;
    };
    let names = std::fs::read_dir(&folder)
        .unwrap()
        .flatten()
        .map(|entry| entry.file_name().into_string().unwrap());
    assert_eq!(
        names.filter(|name| name.contains(".config.")).count(),
        PUBLISHED.len()
    );
    for (file, name, published) in PUBLISHED {
        let config = Config::from_transformers(&read_json(&folder.join(file)).unwrap()).unwrap();
        assert_eq!(figures(&config), published, "{file}");
        let listed = catalog::find(name).unwrap().shape().unwrap();
        assert!(
            Config {
                ropes: config.ropes.clone(),
                ..listed
            } == config,
            "the catalog's {name}"
        );

        let global = &config.ropes[1];
        match name {
            "gemma-4-e2b" => assert_eq!(
                [15, 34].map(|layer| config.layers[layer].kv_layer),
                [13, 14]
            ),
            "gemma-4-e4b" => assert_eq!(
                [24, 41].map(|layer| config.layers[layer].kv_layer),
                [22, 23]
            ),
            "gemma-3-12b" => assert_eq!(
                (global[0], config.ropes[0][0], config.vocab),
                (0.125, 1.0, 262_208)
            ),
            _ => {}
        }
        if name.starts_with("gemma-4") {
            assert_eq!(
                (
                    global.len(),
                    global.iter().filter(|frequency| **frequency > 0.0).count()
                ),
                (256, 64)
            );
            assert_eq!(
                config.layers.last().unwrap().value_is_key,
                !name.contains("-e")
            );
        }
    }
}

#[test]
fn a_real_gguf_header_gives_the_same_shape_as_the_config() {
    let Some(folder) = shared("chat/configs") else {
        return;
    };
    let config =
        Config::from_transformers(&read_json(&folder.join("gemma-4-26B-A4B.config.json")).unwrap())
            .unwrap();
    // The header comes without its tensors, of which only these two matter here.
    let weights = Weights::random_at(&config, Quant::Q4_0).unwrap();
    let tensors = ["token_embd.weight"]
        .map(|name| (name.to_owned(), weights.tensor(name).unwrap().clone()))
        .into();
    let header = Config::from_gguf(
        &read_json(&folder.join("gemma-4-26B-A4B.gguf-metadata.json")).unwrap(),
        &tensors,
    )
    .unwrap();
    assert_eq!(header.ropes[1][..64], config.ropes[1][..64]);
    assert!(
        Config {
            ropes: config.ropes.clone(),
            ..header
        } == config
    );
}

#[test]
fn every_catalog_entry_is_usable() {
    for entry in catalog::entries() {
        edgeval_models::format::by_name(&entry.call_format).unwrap();
        edgeval_models::Spec::parse(&entry.name.to_uppercase()).unwrap();
        let shape = entry.shape().unwrap();
        assert_eq!(entry.random_weights().unwrap().config(), &shape);
        // A `Config` lacks their recurrent layers, and Ministral's names round down. A test beside
        // the catalog counts those.
        if ["qwen3.5", "lfm2", "mistral"].contains(&entry.call_format.as_str()) {
            continue;
        }
        let sizes = shape.tensors().into_iter();
        let count: usize = sizes
            .map(|(_, shape)| shape.iter().product::<usize>())
            .sum();
        let millions = count as f64 / 1e6;
        // A name gives the size, apart from the "effective" E2B and E4B.
        let size = |part: &str| {
            part.strip_suffix('m').map_or_else(
                || Some(1000.0 * part.strip_suffix('b')?.parse::<f64>().ok()?),
                |millions| millions.parse().ok(),
            )
        };
        if let Some(named) = entry.name.split('-').find_map(size) {
            assert!(
                (millions / named - 1.0).abs() < 0.08,
                "{} has {millions} million weights",
                entry.name
            );
        }
    }
}

#[test]
fn the_plan_fits_12b_on_an_orin_nx_and_e2b_on_an_orin_nano() {
    // An 8 GB Orin Nano is reported to leave 5.2 GB; the same 2.8 GB is taken off the 16 GB board.
    let orin_nano = 5_200_000_000;
    let orin_nx = 13_200_000_000;
    let need = |name: &str| {
        let weights =
            Weights::random_at(&catalog::find(name).unwrap().shape().unwrap(), Quant::Q4_0)
                .unwrap();
        Layout {
            quant: Quant::None,
            kv: KvPrecision::Half,
            gpu: true,
        }
        .plan(&weights, 8192)
    };
    assert!((orin_nano..orin_nx).contains(&need("gemma-4-12b").total()));
    assert!(need("gemma-4-e2b").total() < orin_nano);
    // Google's Q4_0 file of the 12B is 6.98 GB.
    assert!((need("gemma-4-12b").weights as f64 / 6.98e9 - 1.0).abs() < 0.01);
}

#[test]
fn one_sequence_takes_at_most_a_quarter_more_cache_than_in_llama_cpp() {
    // MiB, by llama.cpp's rule for a unified cache and batches of 512.
    let llama_cpp = [
        ("gemma-4-e2b", 8192, 60),
        ("gemma-4-e2b", 32_768, 204),
        ("gemma-4-12b", 8192, 608),
        ("gemma-4-12b", 32_768, 992),
    ];
    for (name, context, theirs) in llama_cpp {
        let weights = catalog::find(name).unwrap().random_weights().unwrap();
        for gpu in [false, true] {
            let layout = Layout {
                quant: Quant::None,
                kv: KvPrecision::Half,
                gpu,
            };
            let plan = layout.plan(&weights, context);
            println!("{name} at {context}, on a GPU: {gpu}: {plan}");
            assert!(plan.kv_cache <= (theirs << 20) * 5 / 4, "{name}: {plan}");
            assert!(plan.total() < 13_200_000_000, "an Orin NX: {plan}");
        }
    }
}

#[test]
fn googles_gemma_3_files_are_planned_with_their_16_bit_embeddings() {
    let layout = Layout {
        quant: Quant::None,
        kv: KvPrecision::Half,
        gpu: true,
    };
    let weights = catalog::find("gemma-3-12b").unwrap().random_weights();
    let mib = layout.plan(&weights.unwrap(), 8192).weights >> 20;
    assert!((7680..7710).contains(&mib), "{mib}");
}
