//! Which experts a row goes to. `cuda/kernels/experts.cu` does the same steps on a GPU.

/// `e^x` for `x` up to zero.
///
/// A GPU has no libm, so the router needs its own. The series carries its rounding errors along,
/// which keeps it within the last bit of any good libm. That bit is 29 below the last one of an
/// expert's weight.
fn exp(x: f64) -> f64 {
    const ROUNDER: f64 = 1.5 * (1u64 << 52) as f64;
    // ln 2 in two parts, so that subtracting a multiple of the first is exact.
    const LN_2_HIGH: f64 = 0.693_147_180_369_123_8;
    const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
    if x < -700.0 {
        return 0.0;
    }
    let rounded = x * std::f64::consts::LOG2_E + ROUNDER;
    let power = rounded - ROUNDER;
    let head = x - power * LN_2_HIGH;
    let tail = -power * LN_2_LOW;
    let rest = head + tail;

    // Taylor's series times 18!, whose coefficients are whole numbers that a float holds exactly.
    let mut series = 1.0f64;
    let mut error = 0.0;
    let mut coefficient = 1.0;
    for order in (1..=18).rev() {
        coefficient *= f64::from(order);
        let product = series * rest;
        let next = coefficient + product;
        error = error * rest + (series.mul_add(rest, -product) + (coefficient - next + product));
        series = next;
    }
    error += series * (head - rest + tail);
    let quotient = series / coefficient;
    let correction = ((-quotient).mul_add(coefficient, series) + error) / coefficient;
    (quotient + correction) * f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52)
}

/// The `used` experts with the highest scores, each with its share of the row.
pub fn route(scores: &[f32], used: usize) -> Vec<(usize, f32)> {
    route_with(exp, scores, used)
}

fn route_with(exp: impl Fn(f64) -> f64, scores: &[f32], used: usize) -> Vec<(usize, f32)> {
    let mut chosen: Vec<usize> = (0..scores.len()).collect();
    chosen.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    chosen.truncate(used);
    // A softmax over all experts, renormalised over the chosen, is a softmax over those.
    let odds = |expert: usize| exp(f64::from(scores[expert] - scores[chosen[0]]));
    let total: f64 = chosen.iter().map(|&expert| odds(expert)).sum();
    chosen
        .iter()
        .map(|&expert| (expert, (odds(expert) / total) as f32))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn exp_is_nearly_always_libms_and_never_further_than_its_last_bit() {
        let mut random = Random::new(1);
        let mut different = 0;
        for draw in 0..1_000_000 {
            let x = -f64::from(random.around_zero([1e-3, 1.0, 20.0, 699.0][draw % 4]).abs());
            let apart = exp(x).to_bits().abs_diff(x.exp().to_bits());
            assert!(apart <= 1, "exp({x}) is {apart} from libm's");
            different += apart;
        }
        assert!(different < 2000, "{different} in a million differ");
        assert_eq!([exp(0.0), exp(f64::NEG_INFINITY)], [1.0, 0.0]);
        assert!(exp(f64::NAN).is_nan());
    }

    /// Stored MoE results came from a router that used libm's `exp`, so ours must match it.
    #[test]
    fn the_shares_have_the_bits_that_libm_gives() {
        let mut random = Random::new(2);
        for _ in 0..250_000 {
            let scores: [f32; 12] = std::array::from_fn(|_| random.around_zero(6.0));
            assert_eq!(route(&scores, 8), route_with(f64::exp, &scores, 8));
        }
    }
}
