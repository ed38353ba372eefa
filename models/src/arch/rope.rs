//! RoPE's frequencies, and the ways in which models stretch them for long contexts.

use std::f64::consts::TAU;

use crate::fields::Fields;
use crate::{Result, bad_input};

const MAX_HEAD_DIM: usize = 4096;

/// What multiplies queries and keys while they are turned.
#[derive(Clone, Copy, PartialEq)]
pub struct RopeScaling {
    /// YaRN's factor on both.
    pub magnitude: f64,
    /// Llama 4's growth of queries with their position, or zero.
    pub query_beta: f64,
    /// Queries grow each time the position passes a multiple of this.
    pub query_period: usize,
}

impl RopeScaling {
    pub const NONE: Self = Self {
        magnitude: 1.0,
        query_beta: 0.0,
        query_period: 1,
    };

    /// What a query at this position is multiplied by, beyond the magnitude.
    pub fn query_factor(&self, position: usize) -> f64 {
        let periods = position / self.query_period.max(1);
        1.0 + self.query_beta * (periods as f64).ln_1p()
    }
}

/// One RoPE, as a model's files give it.
pub(super) struct Rope {
    pub frequencies: Vec<f32>,
    pub magnitude: f64,
}

/// RoPE frequencies, each divided by `divisor(pair, frequency)`.
pub(super) fn stretched(
    base: f64,
    dim: usize,
    divisor: impl Fn(usize, f64) -> f64,
) -> Result<Rope> {
    if !(2..=MAX_HEAD_DIM).contains(&dim) || !dim.is_multiple_of(2) {
        return Err(bad_input!(
            "a head size of {dim} is not an even number from 2 to {MAX_HEAD_DIM}"
        ));
    }
    if base <= 0.0 {
        return Err(bad_input!(
            "its RoPE base is {base}, and must be above zero"
        ));
    }
    let plain = (0..dim / 2).map(|pair| (pair, base.powf(-2.0 * pair as f64 / dim as f64)));
    let frequencies = plain.map(|(pair, frequency)| (frequency / divisor(pair, frequency)) as f32);
    Ok(Rope {
        frequencies: frequencies.collect(),
        magnitude: 1.0,
    })
}

pub(super) fn plain(base: f64, dim: usize) -> Result<Rope> {
    stretched(base, dim, |_, _| 1.0)
}

/// Frequencies for a head of `dim` dimensions, of which only `rotary_dims` turn. The decoder moves
/// those to where the first pairs are.
pub(super) fn partial(base: f64, rotary_dims: usize, dim: usize) -> Result<Rope> {
    let pairs = plain(base, dim)?.frequencies.len();
    let mut rope = plain(base, rotary_dims)?;
    if rope.frequencies.len() > pairs {
        return Err(bad_input!(
            "RoPE cannot turn {rotary_dims} dimensions of a head of {dim}"
        ));
    }
    rope.frequencies.resize(pairs, 0.0);
    Ok(rope)
}

pub(super) struct Yarn {
    pub factor: f64,
    pub original_context: f64,
    pub beta_fast: f64,
    pub beta_slow: f64,
    /// Whether the ramp starts and ends on whole pairs.
    pub truncate: bool,
    /// The magnitude itself, where the files give it.
    pub attention_factor: Option<f64>,
    pub mscale: f64,
    /// Zero where the files have none.
    pub mscale_all_dim: f64,
}

impl Yarn {
    pub fn rope(&self, base: f64, dim: usize) -> Result<Rope> {
        // The pair that turns so many times over the original context.
        let pair_with = |turns: f64| {
            dim as f64 * (self.original_context / (TAU * turns)).ln() / (2.0 * base.ln())
        };
        let mut low = pair_with(self.beta_fast);
        let mut high = pair_with(self.beta_slow);
        if self.truncate {
            low = low.floor();
            high = high.ceil();
        }
        let low = low.max(0.0);
        let high = high.min(dim as f64 - 1.0);
        let span = if high == low { 0.001 } else { high - low };
        let rope = stretched(base, dim, |pair, _| {
            let ramp = ((pair as f64 - low) / span).clamp(0.0, 1.0);
            1.0 / (1.0 - ramp + ramp / self.factor)
        })?;
        Ok(Rope {
            magnitude: self.attention_factor.unwrap_or(self.magnitude()),
            ..rope
        })
    }

    fn magnitude(&self) -> f64 {
        let growth = |mscale: f64| 1.0 + 0.1 * mscale * self.factor.max(1.0).ln();
        if self.mscale == 0.0 || self.mscale_all_dim == 0.0 {
            return growth(1.0);
        }
        growth(self.mscale) / growth(self.mscale_all_dim)
    }

    fn from_transformers(scaling: &Fields) -> Result<Self> {
        Ok(Self {
            factor: scaling.need("factor")?,
            original_context: scaling.need("original_max_position_embeddings")?,
            beta_fast: scaling.or("beta_fast", 32.0)?,
            beta_slow: scaling.or("beta_slow", 1.0)?,
            truncate: scaling.or("truncate", true)?,
            attention_factor: scaling.get("attention_factor")?,
            mscale: scaling.or("mscale", 0.0)?,
            mscale_all_dim: scaling.or("mscale_all_dim", 0.0)?,
        })
    }
}

/// `scaling` is `config.json`'s `rope_parameters` or `rope_scaling`. `share` of each head turns.
pub(super) fn from_transformers(
    scaling: &Fields,
    base: f64,
    dim: usize,
    share: f64,
) -> Result<Rope> {
    let factor: f64 = scaling.or("factor", 1.0)?;
    let kind = scaling.or("rope_type", scaling.or("type", "default".to_owned())?)?;
    match kind.as_str() {
        "proportional" => {
            let rotary_pairs = (share * dim as f64 / 2.0) as usize;
            stretched(base, dim, |pair, _| {
                if pair < rotary_pairs {
                    factor
                } else {
                    f64::INFINITY
                }
            })
        }
        _ if share != 1.0 => Err(bad_input!(
            "`partial_rotary_factor` is not supported with RoPE of type `{kind}` in this family"
        )),
        "default" => plain(base, dim),
        "linear" => stretched(base, dim, |_, _| factor),
        "llama3" => {
            let low: f64 = scaling.need("low_freq_factor")?;
            let high: f64 = scaling.need("high_freq_factor")?;
            let trained: f64 = scaling.need("original_max_position_embeddings")?;
            // Llama 3 RoPE scaling: low frequencies are divided by the factor, high ones are
            // unchanged, and those between are interpolated.
            stretched(base, dim, |_, frequency| {
                let kept = ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                1.0 / (kept + (1.0 - kept) / factor)
            })
        }
        "yarn" => Yarn::from_transformers(scaling)
            .map_err(|error| error.within("RoPE of type `yarn`"))?
            .rope(base, dim),
        other => Err(bad_input!("RoPE of type `{other}` is not supported")),
    }
}
