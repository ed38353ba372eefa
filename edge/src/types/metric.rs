//! Suite-specific metrics, computed from the metadata on each episode's score.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{Difference, PairedTasks, Ratio};

/// One scored episode of a row.
#[derive(Clone)]
pub struct ScoredEpisode {
    /// Its task's group.
    pub group: Option<String>,
    /// What its task shares with those that it is paired with.
    pub pair: Option<String>,
    /// The seed and the repeat, which the two episodes of a pair share.
    pub draw: (Option<i64>, u32),
    /// The verdict.
    pub passed: bool,
    /// Shared among episodes that have the same.
    pub marks: Arc<Value>,
}

/// One column of a suite's own, for one row.
pub struct Metric {
    /// The field in JSON and CSV. With spaces for its underscores, it is also the heading.
    pub key: &'static str,
    /// What the row has in it.
    pub amount: MetricValue,
}

/// The value of a [`Metric`].
pub enum MetricValue {
    /// So many out of so many.
    Share {
        /// How many of them count.
        count: u64,
        /// How many there are.
        out_of: u64,
    },
    /// A paired difference; `None` where there are no pairs.
    Difference(Option<Difference>),
    /// Words.
    Text(String),
}

/// How a suite's own columns are made.
#[derive(Clone, Copy)]
pub struct SuiteMetrics {
    /// Makes the columns from a row's episodes.
    pub figures: fn(&[&ScoredEpisode]) -> Vec<Metric>,
    /// Whether each group of tasks gets them too.
    pub by_group: bool,
}

impl Metric {
    /// The share of `episodes` for which `holds`.
    pub fn share<T>(
        key: &'static str,
        episodes: impl IntoIterator<Item = T>,
        holds: impl Fn(T) -> bool,
    ) -> Self {
        let Ratio { count, out_of } = episodes
            .into_iter()
            .map(|episode| Ratio::from(holds(episode)))
            .sum();
        Self {
            key,
            amount: MetricValue::Share { count, out_of },
        }
    }

    /// The mean over pairs of the first group's score less the second's.
    pub fn gap(key: &'static str, episodes: &[&ScoredEpisode], groups: [&str; 2]) -> Self {
        let side = |group| {
            let own = episodes.iter().filter(move |episode| episode.is_in(group));
            own.map(|episode| (&episode.pair, Ratio::from(episode.passed)))
        };
        let gaps = PairedTasks::new(groups.map(side)).differences();
        Self {
            key,
            amount: MetricValue::Difference(Difference::paired(&gaps)),
        }
    }

    /// Its fields in JSON and CSV.
    pub fn fields(&self) -> Map<String, Value> {
        self.amount
            .fields()
            .into_iter()
            .map(|(end, value)| (format!("{}{end}", self.key), value))
            .collect()
    }
}

impl MetricValue {
    /// Its fields in JSON and CSV, by the ends of their names.
    pub(crate) fn fields(&self) -> Vec<(&'static str, Value)> {
        match self {
            &Self::Share { count, out_of } => {
                vec![
                    ("", json!(Ratio::new(count, out_of).rate())),
                    ("_count", json!(count)),
                    ("_of", json!(out_of)),
                ]
            }
            Self::Difference(gap) => {
                let gap = json!(gap);
                [
                    ("", "mean"),
                    ("_low", "low"),
                    ("_high", "high"),
                    ("_pairs", "pairs"),
                ]
                .map(|(end, part)| (end, gap[part].clone()))
                .into()
            }
            Self::Text(text) => vec![("", json!(text))],
        }
    }
}

impl ScoredEpisode {
    /// Whether its task is in this group.
    pub fn is_in(&self, group: &str) -> bool {
        self.group.as_deref() == Some(group)
    }

    /// A count in its metadata; 0 where there is none.
    pub fn count(&self, mark: &str) -> u64 {
        self.marks[mark].as_u64().unwrap_or(0).min(u32::MAX.into())
    }
}
