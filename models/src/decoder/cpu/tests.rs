//! Each kernel against candle's expansion of the same blocks, summed in f64.

use candle_core::quantized::GgmlDType;

use super::inputs::Rows;
use super::{Isa, attention, matmul};
use crate::decoder::{Decoder, KvPrecision, on_cpu};
use crate::engine::selfcheck::{self, weight_types};
use crate::random::Random;
use crate::weights::{Stored, WeightType};

fn product(stored: &Stored, x: &[f32], isa: Isa) -> Vec<f32> {
    matmul::load(stored, isa)
        .unwrap()
        .multiply(&Rows::new(x.to_vec(), stored.width()))
        .values
}

/// Whole numbers with 127 in every 32, which rounding to bytes leaves exact.
fn exact_activations(count: usize, random: &mut Random) -> Vec<f32> {
    (0..count)
        .map(|at| {
            if at % 32 == 5 {
                127.0
            } else {
                random.below(255) as f32 - 127.0
            }
        })
        .collect()
}

fn assert_close(stored: &Stored, x: &[f32], tolerance: f64) {
    let weights = stored.floats(0..stored.rows()).unwrap();
    let width = stored.width();
    let pairs = x
        .chunks(width)
        .flat_map(|x| weights.chunks(width).map(move |row| (x, row)));
    let found = product(stored, x, Isa::best());
    for isa in Isa::available() {
        assert_eq!(product(stored, x, isa), found, "on {isa:?}");
    }
    assert_eq!(found.len(), stored.rows() * x.len() / width);
    for ((x, row), found) in pairs.zip(found) {
        let terms = || {
            x.iter()
                .zip(row)
                .map(|(&x, &weight)| f64::from(x) * f64::from(weight))
        };
        let error = (terms().sum::<f64>() - f64::from(found)).abs();
        assert!(
            error <= tolerance * terms().map(f64::abs).sum::<f64>(),
            "{:?} is off by {error}",
            stored.weight_type()
        );
    }
}

#[test]
fn products_match_the_expanded_weights() {
    let mut random = Random::new(1);
    for dtype in weight_types() {
        // Rows that end inside a tile and inside a stripe, and a last group of one token.
        for (rows, tokens) in [(1, 1), (13, 3), (75, 33)] {
            let width = if dtype.block_size() == 1 { 45 } else { 512 };
            assert_close(
                &Stored::random(dtype, rows, width).unwrap(),
                &exact_activations(tokens * width, &mut random),
                1e-6,
            );
        }
    }
}

#[test]
fn the_largest_bytes_overflow_no_partial_sum() {
    for dtype in weight_types().filter(|dtype| dtype.block_size() > 1) {
        let scales: &[usize] = match dtype.nearest() {
            _ if dtype == WeightType::Iq4Xs => &[0],
            GgmlDType::Q4_1 | GgmlDType::Q5_1 | GgmlDType::Q4K | GgmlDType::Q5K => &[0, 2],
            GgmlDType::Q2K => &[80, 82],
            GgmlDType::Q3K => &[108],
            GgmlDType::Q6K => &[208],
            _ => &[0],
        };
        for (byte, activation) in [
            (0xff, 127.0),
            (0xff, -127.0),
            (0x80, 127.0),
            (0x80, -127.0),
            (0x7f, 127.0),
        ] {
            let mut block = vec![byte; dtype.block_bytes()];
            for (index, &at) in scales.iter().enumerate() {
                block[at..at + 2]
                    .copy_from_slice(&half::f16::from_f32(1.0 + 2.0 * index as f32).to_le_bytes());
            }
            assert_close(
                &Stored::repeating(block, dtype, 8, 256),
                &[activation; 256],
                1e-6,
            );
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_and_on_any_instruction_set() {
    let mut random = Random::new(2);
    for dtype in weight_types() {
        let stored = Stored::random(dtype, 21, 256).unwrap();
        let x: Vec<f32> = (0..35 * 256).map(|_| random.around_zero(3.0)).collect();
        let alone: Vec<f32> = x
            .chunks(256)
            .flat_map(|row| product(&stored, row, Isa::best()))
            .collect();
        for isa in Isa::available() {
            assert_eq!(product(&stored, &x, isa), alone, "{dtype:?} on {isa:?}");
        }
    }
}

#[test]
fn an_overflow_in_the_activations_reaches_the_output() {
    for dtype in weight_types() {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut x = [0.5; 256];
            x[77] = bad;
            assert!(
                product(&Stored::random(dtype, 8, 256).unwrap(), &x, Isa::best())
                    .iter()
                    .all(|sum| !sum.is_finite()),
                "{dtype:?}"
            );
        }
    }
}

#[test]
fn whole_models_have_the_same_bits_on_every_instruction_set() {
    let sliding = selfcheck::architectures().swap_remove(selfcheck::WITH_MOST_PARTS);
    let recurrent = selfcheck::other_architectures().swap_remove(4);
    for ((name, config), kv) in [(sliding, KvPrecision::Half), (recurrent, KvPrecision::Full)] {
        let weights = selfcheck::model(&config, GgmlDType::Q4_0).unwrap();
        let logits = |isa| {
            let decoder = Decoder::new(&weights, attention::PAGE, 1, || on_cpu(isa, kv, &weights));
            selfcheck::exercise(&decoder.unwrap(), attention::PAGE + 10).unwrap()
        };
        let expected = logits(Isa::Portable);
        for isa in Isa::available() {
            assert!(logits(isa) == expected, "{name} on {isa:?}");
            println!("{name} has the same bits on {}", isa.name());
        }
    }
}
