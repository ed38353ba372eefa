//! Two rows on the same tasks.

use statrs::distribution::{Binomial, DiscreteCDF};

use crate::types::Ratio;

/// The most additions that counting every assignment of signs may take.
const MAX_WORK: u128 = 500_000_000;
const MAX_SUM: u128 = 10_000_000;

/// An exact two-sided test of whether, on each task, either row is as likely to lead as the other.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PairedTest {
    /// The p-value.
    pub p: f64,
    /// `permutation`, or `sign` where the sizes of the leads are too varied to count.
    pub name: &'static str,
    /// Tasks on which the first row leads, and on which the second does.
    pub leads: [u64; 2],
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The fractions as the smallest whole numbers in the same proportion.
fn whole(fractions: &[(u128, u128)]) -> Option<Vec<u128>> {
    let common = fractions.iter().try_fold(1u128, |lcm, &(_, under)| {
        lcm.checked_mul(under / gcd(lcm, under))
    })?;
    let sizes: Vec<u128> = fractions
        .iter()
        .map(|(over, under)| over.checked_mul(common / under))
        .collect::<Option<_>>()?;
    let unit = sizes.iter().fold(0, |unit, size| gcd(unit, *size));
    Some(sizes.iter().map(|size| size / unit).collect())
}

/// The probability that a random subset of `sizes`, taking each with probability 1/2,
/// sums to at most `most`.
fn chance_of_at_most(sizes: &[u128], most: usize) -> f64 {
    let mut chances = vec![0.0; most + 1];
    chances[0] = 1.0;
    for &size in sizes {
        for sum in (0..=most).rev() {
            let with = (sum as u128)
                .checked_sub(size)
                .map_or(0.0, |rest| chances[rest as usize]);
            chances[sum] = (chances[sum] + with) / 2.0;
        }
    }
    chances.iter().sum()
}

impl PairedTest {
    /// Flips the sign of each task's difference in every possible way. With one episode for each
    /// task, this is McNemar's exact test.
    pub(crate) fn of(pairs: &[[Ratio; 2]]) -> Self {
        let mut fractions = Vec::new();
        let mut first_leads = Vec::new();
        for [a, b] in pairs {
            let [left, right, under] =
                [a.count * b.out_of, b.count * a.out_of, a.out_of * b.out_of].map(u128::from);
            if left != right {
                fractions.push((left.abs_diff(right), under));
                first_leads.push(left > right);
            }
        }
        let leads =
            [true, false].map(|side| first_leads.iter().filter(|it| **it == side).count() as u64);
        let by_sign = Binomial::new(0.5, leads[0] + leads[1])
            .map_or(1.0, |it| it.cdf(leads[0].min(leads[1])));
        let by_size = whole(&fractions).and_then(|sizes| {
            if sizes.iter().all(|size| *size == 1) {
                return Some(by_sign);
            }
            let side = |side: bool| {
                sizes
                    .iter()
                    .zip(&first_leads)
                    .filter(|(_, it)| **it == side)
                    .fold(0, |sum: u128, (size, _)| sum.saturating_add(*size))
            };
            let lesser = side(true).min(side(false));
            (lesser <= MAX_SUM && lesser * sizes.len() as u128 <= MAX_WORK)
                .then(|| chance_of_at_most(&sizes, lesser as usize))
        });
        let name = if by_size.is_some() {
            "permutation"
        } else {
            "sign"
        };
        Self {
            p: (2.0 * by_size.unwrap_or(by_sign)).min(1.0),
            name,
            leads,
        }
    }
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::Random;

    use super::{PairedTest, Ratio};

    #[test]
    fn the_test_agrees_with_trying_every_assignment_of_signs() {
        let mut random = Random::new(3);
        for _ in 0..300 {
            let tasks = random.below(11);
            let most = 1 + random.below(6);
            let mut side = |_| {
                let scored = 1 + random.below(most);
                Ratio::new(random.below(scored + 1) as u64, scored as u64)
            };
            let pairs: Vec<[Ratio; 2]> = (0..tasks).map(|_| [0, 1].map(&mut side)).collect();
            let leads: Vec<f64> = pairs
                .iter()
                .map(|[a, b]| a.rate().unwrap() - b.rate().unwrap())
                .collect();
            let sum = |signs: usize| {
                (0..tasks)
                    .map(|at| {
                        if signs >> at & 1 == 0 {
                            leads[at]
                        } else {
                            -leads[at]
                        }
                    })
                    .sum::<f64>()
                    .abs()
            };
            let as_far = (0..1 << tasks)
                .filter(|&signs| sum(signs) >= sum(0) - 1e-9)
                .count();
            assert!(
                (PairedTest::of(&pairs).p - as_far as f64 / f64::from(1 << tasks)).abs() < 1e-12,
                "{pairs:?}"
            );
        }
    }
}
