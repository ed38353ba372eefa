//! How probable a local model's output is at each temperature.

use serde::{Deserialize, Serialize, Serializer};

use super::Settings;

/// The temperatures that are always kept are the multiples of 1/20, from 0 to 2.
const GRID_DIVISOR: f64 = 20.0;
const GRID_POINTS: usize = 41;

/// The probability that a model writes these very tokens, at each of several temperatures, under one
/// choice of top-k, top-p and min-p.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Likelihood {
    #[serde(flatten)]
    pub(crate) scope: Scope,
    /// The natural logarithm at each temperature; `None` where the probability is zero.
    #[serde(serialize_with = "rounded")]
    log_p: Vec<Option<f64>>,
}

/// The filters and the temperatures of a [`Likelihood`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scope {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_k: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_p: Option<f64>,
    /// The temperatures that come after those of the grid.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    also_at: Vec<f64>,
}

/// Four decimals give a probability to one part in 20,000, and keep an episode's record short.
fn rounded<S: Serializer>(log_p: &[Option<f64>], serializer: S) -> Result<S::Ok, S::Error> {
    // Adding zero turns -0 into 0.
    let round = |value: f64| (value * 1e4).round() / 1e4 + 0.0;
    serializer.collect_seq(log_p.iter().map(|value| value.map(round)))
}

impl Scope {
    pub fn temperatures(&self) -> impl Iterator<Item = f64> {
        let grid = (0..GRID_POINTS).map(|step| step as f64 / GRID_DIVISOR);
        grid.chain(self.also_at.iter().copied())
    }
}

impl Likelihood {
    /// That of no tokens at all, under the filters of these settings. It is kept at each multiple
    /// of 0.05 from 0 to 2, and at `temperatures`.
    pub fn of_nothing(settings: &Settings, temperatures: &[f64]) -> Self {
        let mut scope = Scope {
            top_k: settings.top_k,
            top_p: settings.top_p,
            min_p: settings.min_p,
            also_at: Vec::new(),
        };
        for &temperature in temperatures {
            if scope.temperatures().all(|known| known != temperature) {
                scope.also_at.push(temperature);
            }
        }
        Self {
            log_p: scope.temperatures().map(|_| Some(0.0)).collect(),
            scope,
        }
    }

    /// Whether its top-k, top-p and min-p are those of the other.
    pub fn has_same_filters(&self, other: &Self) -> bool {
        let filters = |scope: &Scope| (scope.top_k, scope.top_p, scope.min_p);
        filters(&self.scope) == filters(&other.scope)
    }

    /// Whether they are those in these settings.
    pub fn has_filters_of(&self, settings: &Settings) -> bool {
        let own = &self.scope;
        (own.top_k, own.top_p, own.min_p) == (settings.top_k, settings.top_p, settings.min_p)
    }

    /// The temperatures at which it is known.
    pub fn temperatures(&self) -> impl Iterator<Item = f64> {
        self.scope.temperatures()
    }

    /// The natural logarithm of the probability, which may be minus infinity. `None` if this
    /// temperature was not kept.
    pub fn log_at(&self, temperature: f64) -> Option<f64> {
        let index = self.temperatures().position(|it| it == temperature)?;
        Some(self.log_p.get(index)?.unwrap_or(f64::NEG_INFINITY))
    }

    /// That of writing both. `None` unless they have the same filters and temperatures.
    pub fn and(mut self, other: &Self) -> Option<Self> {
        if self.scope != other.scope {
            return None;
        }
        self.multiply(other.log_p.iter().copied());
        Some(self)
    }

    /// `log_p` has an item for each temperature.
    pub(crate) fn multiply(&mut self, log_p: impl Iterator<Item = Option<f64>>) {
        for (sum, term) in self.log_p.iter_mut().zip(log_p) {
            *sum = sum.zip(term).map(|(sum, term)| sum + term);
        }
    }
}
