//! The crate against its oracles. `../oracle/make_fixtures.py` wrote the fixtures.

mod adapters;
mod candle_models;
mod checkpoints;
mod configs;
mod constrained;
mod decoder;
mod dialects;
mod engine;
mod families;
mod gpu;
mod likelihoods;
mod loading;
mod parsing;
mod paths;
mod probe;
mod published_files;
mod random_schemas;
mod real_models;
mod rendering;
mod rewrites;
mod schemas;
mod selfcheck;
mod templates;
mod tokenizers;

use std::path::{Path, PathBuf};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// Says so past the test runner's capture, so that a skip is never silent.
fn present(path: PathBuf) -> Option<PathBuf> {
    use std::io::Write;
    if !path.exists() {
        std::io::stderr()
            .write_all(format!("skipped: {} is absent\n", path.display()).as_bytes())
            .unwrap();
    }
    path.exists().then_some(path)
}

/// Outside test data, which is not part of the project.
fn shared(name: &str) -> Option<PathBuf> {
    present(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../shared/data")
            .join(name),
    )
}

fn json_lines(path: &Path) -> Vec<serde_json::Value> {
    std::fs::read_to_string(path)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Seeded, so that a failure is the same on every run.
fn property_settings(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
