use candle_core::quantized::GgmlDType;
use edgeval_models::decoder::{Backend, Decoder, KvPrecision};
use edgeval_models::engine::selfcheck::{self, Finding, TOLERANCE};
use edgeval_models::weights::Weights;
use serde_json::json;

#[test]
fn candles_operations_pass_on_the_cpu() {
    let findings = selfcheck::run(&Backend::candle_on_cpu());
    assert_eq!(findings.len(), 6 * 15 + 5 * 2);
    let failures: Vec<&Finding> = findings
        .iter()
        .filter(|finding| !finding.passes())
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_check_catches_the_kind_of_mistake_that_gives_fluent_text() {
    let (_, right) = &selfcheck::architectures()[2];
    for (key, value) in [
        ("sliding_window", json!(10)),
        ("rope_local_base_freq", json!(1e6)),
        (
            "rope_scaling",
            json!({"rope_type": "linear", "factor": 8.0}),
        ),
    ] {
        let mut wrong = right.clone();
        wrong[key] = value;
        let load = |config| {
            Decoder::load(
                &selfcheck::model(config, GgmlDType::BF16).unwrap(),
                &Backend::Cpu,
                KvPrecision::Half,
                1,
            )
            .unwrap()
        };
        let differences = selfcheck::compare(&load(right), &load(&wrong), 14).unwrap();
        assert!(
            differences.iter().any(|difference| *difference > TOLERANCE),
            "{key}: {differences:?}"
        );
    }
}

#[test]
fn the_check_catches_a_wrong_quantised_product() {
    let (_, config) = &selfcheck::architectures()[2];
    // Another type's blocks are other numbers, which is how a broken kernel would read them.
    let load = |down| {
        let type_of = |name: &str, _: &[usize]| {
            if name == "blk.1.ffn_down.weight" {
                down
            } else {
                GgmlDType::Q4_0
            }
        };
        let weights = Weights::random(
            selfcheck::model(config, GgmlDType::Q4_0)
                .unwrap()
                .config()
                .clone(),
            type_of,
        );
        Decoder::load(&weights.unwrap(), &Backend::Cpu, KvPrecision::Half, 1).unwrap()
    };
    let differences =
        selfcheck::compare(&load(GgmlDType::Q4_0), &load(GgmlDType::Q4K), 14).unwrap();
    assert!(
        differences
            .iter()
            .all(|difference| *difference > selfcheck::QUANTISED_TOLERANCE),
        "{differences:?}"
    );
}

#[test]
fn only_a_pass_is_remembered_and_only_for_that_device() {
    let notes = tempfile::tempdir().unwrap();
    let found = |difference| {
        move || {
            vec![Finding {
                architecture: "llama",
                weights: "q4_0".into(),
                tolerance: 0.2,
                differences: Ok([0.0, 0.0, difference, 0.0]),
            }]
        }
    };
    for difference in [0.5, f32::NAN] {
        assert!(
            selfcheck::once(notes.path(), "one", found(difference))
                .unwrap_err()
                .to_string()
                .contains("llama at q4_0")
        );
    }
    selfcheck::once(notes.path(), "one", found(0.01)).unwrap();
    selfcheck::once(notes.path(), "one", || panic!("checked twice")).unwrap();
    assert!(selfcheck::once(notes.path(), "other", found(0.5)).is_err());
}
