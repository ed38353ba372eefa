//! What a row's timed requests add up to.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::types::{Condition, Timing};

/// The middle and the slow end of some times, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Spread {
    pub median: f64,
    pub p95: f64,
}

/// The requests of one row under one condition.
#[derive(Serialize)]
pub struct Latency {
    pub replies: usize,
    /// The replies that called a tool.
    pub calls: usize,
    pub first_token_seconds: Option<Spread>,
    /// Until a reply with a call was finished.
    pub call_seconds: Option<Spread>,
    /// Until any reply was.
    pub reply_seconds: Option<Spread>,
    pub tokens_per_second: Option<f64>,
    pub joules_per_reply: Option<f64>,
    pub retries: u64,
}

/// Between two neighbours it goes in a straight line, as NumPy's does.
fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let place = share * sorted.len().checked_sub(1)? as f64;
    let below = sorted[place.floor() as usize];
    let above = sorted[place.ceil() as usize];
    Some(below + (above - below) * place.fract())
}

impl Spread {
    fn of(times: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = times.collect();
        sorted.sort_by(f64::total_cmp);
        Some(Self {
            median: quantile(&sorted, 0.5)?,
            p95: quantile(&sorted, 0.95)?,
        })
    }
}

/// From the first token on, where its time is known, so that a long prompt is not taken for slow
/// writing.
fn tokens_per_second(timings: &[&Timing]) -> Option<f64> {
    let mut tokens = 0.0;
    let mut seconds = 0.0;
    for timing in timings {
        let skipped = u64::from(timing.first_token_seconds.is_some());
        if timing.output_tokens > skipped {
            tokens += (timing.output_tokens - skipped) as f64;
            seconds += timing.seconds - timing.first_token_seconds.unwrap_or(0.0);
        }
    }
    (seconds > 0.0).then(|| tokens / seconds)
}

impl Latency {
    fn of(timings: &[&Timing]) -> Self {
        let calls = || timings.iter().filter(|it| it.has_call);
        let joules: Option<f64> = timings.iter().map(|it| it.joules).sum();
        Self {
            replies: timings.len(),
            calls: calls().count(),
            first_token_seconds: Spread::of(timings.iter().filter_map(|it| it.first_token_seconds)),
            call_seconds: Spread::of(calls().map(|it| it.seconds)),
            reply_seconds: Spread::of(timings.iter().map(|it| it.seconds)),
            tokens_per_second: tokens_per_second(timings),
            joules_per_reply: joules.map(|all| all / timings.len() as f64),
            retries: timings.iter().map(|it| u64::from(it.retries)).sum(),
        }
    }
}

/// Times that were taken under different conditions are never pooled.
pub fn latencies(timings: &[Timing]) -> BTreeMap<Condition, Latency> {
    let mut sorted: Vec<&Timing> = timings.iter().collect();
    // By time as well, so that no sum depends on the order in which episodes were stored.
    sorted.sort_by(|a, b| {
        a.condition
            .cmp(&b.condition)
            .then(a.seconds.total_cmp(&b.seconds))
    });
    let alike = sorted.chunk_by(|a, b| a.condition == b.condition);
    alike
        .map(|own| (own[0].condition, Latency::of(own)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::{Condition, Spread, Timing, latencies};

    #[test]
    fn each_condition_has_its_own_percentiles_and_rates() {
        let timing = |condition, seconds: f64| Timing {
            condition,
            seconds,
            first_token_seconds: Some(seconds - 0.5),
            output_tokens: 11,
            has_call: seconds > 2.0,
            joules: Some(10.0 * seconds),
            retries: 0,
        };
        let warm = [4.0, 1.0, 2.0, 3.0, 9.0].map(|it| timing(Condition::Warm, it));
        let all = latencies(&[&warm[..], &[timing(Condition::Cold, 100.0)]].concat());
        let warm = &all[&Condition::Warm];
        // numpy.percentile([4, 1, 2, 3, 9], [50, 95]) is 3 and 8.
        let Spread { median, p95 } = warm.reply_seconds.unwrap();
        assert!(median == 3.0 && (p95 - 8.0).abs() < 1e-12);
        assert_eq!(warm.call_seconds.unwrap().median, 4.0);
        assert_eq!(warm.first_token_seconds.unwrap().median, 2.5);
        assert_eq!(warm.tokens_per_second, Some(20.0));
        assert_eq!(warm.joules_per_reply, Some(38.0));
        assert_eq!(all[&Condition::Cold].reply_seconds.unwrap().p95, 100.0);
    }
}
