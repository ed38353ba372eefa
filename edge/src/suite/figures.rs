//! Suite-specific metrics, computed from the metadata on each episode's score.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::stats::Difference;

/// One scored episode of a row.
pub struct Marked {
    pub group: Option<String>,
    pub pair: Option<String>,
    /// The seed and the repeat, which the two episodes of a pair share.
    pub draw: (Option<i64>, u32),
    pub passed: bool,
    /// Shared among episodes that have the same.
    pub marks: Arc<Value>,
}

pub struct Figure {
    /// The field in JSON and CSV. With spaces for its underscores, it is also the heading.
    pub key: &'static str,
    pub amount: Amount,
}

pub enum Amount {
    Share { count: u64, out_of: u64 },
    Difference(Option<Difference>),
    Text(String),
}

/// How a suite's own columns are made.
#[derive(Clone, Copy)]
pub struct Columns {
    pub figures: fn(&[&Marked]) -> Vec<Figure>,
    /// Whether each group of tasks gets them too.
    pub by_group: bool,
}

impl Figure {
    /// The share of `episodes` for which `holds`.
    pub fn share<T>(key: &'static str, episodes: impl IntoIterator<Item = T>, holds: impl Fn(T) -> bool) -> Self {
        let (count, out_of) =
            episodes.into_iter().fold((0, 0), |(count, all), one| (count + u64::from(holds(one)), all + 1));
        Self { key, amount: Amount::Share { count, out_of } }
    }

    /// The mean over pairs of the first group's score less the second's.
    pub fn gap(key: &'static str, episodes: &[&Marked], groups: [&str; 2]) -> Self {
        let mut pairs: std::collections::BTreeMap<_, [crate::stats::Outcomes; 2]> = Default::default();
        for episode in episodes {
            let Some(side) = groups.iter().position(|group| episode.group.as_deref() == Some(group)) else { continue };
            let own = &mut pairs.entry(&episode.pair).or_default()[side];
            (own.passed, own.scored) = (own.passed + u64::from(episode.passed), own.scored + 1);
        }
        let gaps: Vec<f64> =
            pairs.values().filter_map(|[first, second]| Some(first.rate()? - second.rate()?)).collect();
        Self { key, amount: Amount::Difference(Difference::paired(&gaps)) }
    }

    pub fn fields(&self) -> Map<String, Value> {
        let fields = match &self.amount {
            &Amount::Share { count, out_of } => {
                vec![
                    ("", json!((out_of > 0).then(|| count as f64 / out_of as f64))),
                    ("_count", json!(count)),
                    ("_of", json!(out_of)),
                ]
            }
            Amount::Difference(gap) => {
                let gap = json!(gap);
                [("", "mean"), ("_low", "low"), ("_high", "high"), ("_pairs", "pairs")]
                    .map(|(end, part)| (end, gap[part].clone()))
                    .into()
            }
            Amount::Text(text) => vec![("", json!(text))],
        };
        fields.into_iter().map(|(end, value)| (format!("{}{end}", self.key), value)).collect()
    }
}

impl Marked {
    pub fn is_in(&self, group: &str) -> bool {
        self.group.as_deref() == Some(group)
    }

    pub fn count(&self, mark: &str) -> u64 {
        self.marks[mark].as_u64().unwrap_or(0).min(u32::MAX.into())
    }
}
