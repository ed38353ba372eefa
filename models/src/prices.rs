//! What a served model's tokens cost, from `prices.toml` and the user's own file.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::chat::{Reply, Usage};
use crate::{Error, Origin, Result, files, remote};

const BUILT_IN: &str = include_str!("../prices.toml");

/// Dollars for a million tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rates {
    input: f64,
    cached: Option<f64>,
    cache_write: Option<f64>,
    output: f64,
    /// In `long`: the input tokens that a request must exceed.
    above: Option<u64>,
    long: Option<Box<Rates>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    date: toml::Value,
    models: BTreeMap<String, Rates>,
}

/// One model's rates.
#[derive(Clone, Debug)]
pub struct Price {
    /// That of the file that it came from.
    pub date: String,
    rates: Rates,
}

/// The prices of served models.
#[derive(Clone, Default)]
pub struct Prices(BTreeMap<String, Price>);

impl Rates {
    fn check(&self, is_long: bool) -> Result<(), &'static str> {
        let mut all = [
            Some(self.input),
            self.cached,
            self.cache_write,
            Some(self.output),
        ]
        .into_iter()
        .flatten();
        if !all.all(|rate| (0.0..1e6).contains(&rate)) {
            return Err("a price must be from 0 to a million");
        }
        if self.above.is_some() != is_long {
            return Err("`above` belongs in `long`, which needs it");
        }
        self.long.as_ref().map_or(Ok(()), |long| long.check(true))
    }

    fn dollars(&self, usage: Usage) -> f64 {
        if let Some(long) = self
            .long
            .as_ref()
            .filter(|long| Some(usage.input_tokens) > long.above)
        {
            return long.dollars(usage);
        }
        let fresh = usage
            .input_tokens
            .saturating_sub(usage.cached_tokens)
            .saturating_sub(usage.cache_write_tokens);
        let parts = [
            (fresh, self.input),
            (usage.cached_tokens, self.cached.unwrap_or(self.input)),
            (
                usage.cache_write_tokens,
                self.cache_write.unwrap_or(self.input),
            ),
            (usage.output_tokens, self.output),
        ];
        parts
            .iter()
            .map(|&(tokens, rate)| tokens as f64 * rate)
            .sum::<f64>()
            / 1e6
    }
}

/// `gpt-5.4` for `gpt-5.4-2026-03-05`, and `claude-haiku-4-5` for `claude-haiku-4-5-20251001`.
fn undated(model: &str) -> Option<&str> {
    ["-20dd-dd-dd", "-20dddddd"].into_iter().find_map(|shape| {
        let (name, date) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
        let fits = |(found, wanted): (char, char)| {
            found == wanted || (wanted == 'd' && found.is_ascii_digit())
        };
        date.chars().zip(shape.chars()).all(fits).then_some(name)
    })
}

/// Whether the provider's responses say what they cost.
pub fn reports_cost(origin: &Origin) -> bool {
    let Origin::Remote { provider, .. } = origin else {
        return false;
    };
    remote::ALL
        .iter()
        .any(|it| it.name == provider && it.reports_cost)
}

impl Prices {
    /// The built-in prices, with those of the user's file in place of any that it names.
    pub fn load(own: Option<&Path>) -> Result<Self> {
        let mut prices = Self::default();
        prices.add(BUILT_IN).map_err(Error::Fatal)?;
        if let Some(path) = own {
            prices
                .add(&files::read_text(path)?)
                .map_err(|cause| Error::reading(path, cause))?;
        }
        Ok(prices)
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        let File { date, models } = toml::from_str(text).map_err(|error| error.to_string())?;
        let date = date
            .as_str()
            .map_or_else(|| date.to_string(), str::to_owned);
        for (name, rates) in models {
            let Some((provider, _)) = name.split_once(':') else {
                return Err(format!(
                    "`{name}` needs its provider, as in \"openai:{name}\""
                ));
            };
            let known: Vec<&str> = remote::ALL.iter().map(|it| it.name).collect();
            if !known.contains(&provider) {
                return Err(format!(
                    "`{name}`: there is no provider `{provider}`; {}",
                    crate::suggest(provider, known)
                ));
            }
            rates
                .check(false)
                .map_err(|cause| format!("`{name}`: {cause}"))?;
            // The table shows a `compat:` model with its address.
            self.0.insert(
                name.split("@http").next().unwrap_or_default().into(),
                Price {
                    date: date.clone(),
                    rates,
                },
            );
        }
        Ok(())
    }

    /// The price of a model, if it is known.
    pub fn of(&self, origin: &Origin) -> Option<&Price> {
        let Origin::Remote {
            provider, model, ..
        } = origin
        else {
            return None;
        };
        [Some(model.as_str()), undated(model)]
            .into_iter()
            .find_map(|name| self.0.get(&format!("{provider}:{}", name?)))
    }

    /// What these replies cost; `None` if that is not known for every one.
    pub fn dollars<'a>(
        &self,
        origin: &Origin,
        replies: impl Iterator<Item = &'a Reply>,
    ) -> Option<f64> {
        if !matches!(origin, Origin::Remote { .. }) {
            return None;
        }
        let price = self.of(origin);
        let mut total = price.map(|_| 0.0);
        for reply in replies {
            // A reply that stands for a refused request was free.
            let was_refused = reply.raw.is_none() && reply.usage == Usage::default();
            let dollars = match reply.usage.billed {
                Some(billed) => billed,
                None if was_refused && reports_cost(origin) => 0.0,
                None if was_refused => continue,
                None if has_token_counts(reply) => price?.rates.dollars(reply.usage),
                None => return None,
            };
            *total.get_or_insert(0.0) += dollars;
        }
        total
    }
}

/// A count that the server left out is stored as 0, which no prompt and no written reply really
/// has.
fn has_token_counts(reply: &Reply) -> bool {
    let is_empty = reply.text.is_empty() && reply.calls.is_empty();
    reply.usage.input_tokens > 0 && (reply.usage.output_tokens > 0 || is_empty)
}

#[cfg(test)]
mod tests {
    use super::{Origin, Prices, Reply, Usage};

    fn dollars(model: &str, usage: Usage) -> Option<f64> {
        let origin = Origin::Remote {
            provider: "openai".into(),
            model: model.into(),
            base_url: None,
        };
        let mut prices = Prices::load(None).unwrap();
        let rates = "input = 2, cached = 1, cache_write = 3, output = 10, long = { above = 1000, \
            input = 4, output = 20 }";
        prices
            .add(&format!(
                "date = 2026-01-01\n[models]\n'openai:m' = {{ {rates} }}"
            ))
            .unwrap();
        prices
            .dollars(
                &origin,
                [Reply {
                    usage,
                    text: "Yes.".into(),
                    raw: Some("{}".into()),
                    ..Reply::default()
                }]
                .iter(),
            )
            .map(|dollars| (dollars * 1e6).round())
    }

    #[test]
    fn each_kind_of_token_has_its_rate_and_what_is_unknown_is_not_zero() {
        let usage = Usage {
            input_tokens: 1000,
            cached_tokens: 600,
            cache_write_tokens: 100,
            output_tokens: 7,
            ..Usage::default()
        };
        assert_eq!(
            ["m", "m-2026-03-05", "m-20260305"].map(|name| dollars(name, usage)),
            [Some(1570.0); 3]
        );
        assert_eq!(
            dollars(
                "m",
                Usage {
                    input_tokens: 1001,
                    ..usage
                }
            ),
            Some(4144.0)
        );
        assert_eq!(
            (dollars("m-mini", usage), dollars("m", Usage::default())),
            (None, None)
        );
        assert_eq!(
            dollars(
                "m",
                Usage {
                    output_tokens: 0,
                    ..usage
                }
            ),
            None
        );
        assert_eq!(
            dollars(
                "other",
                Usage {
                    billed: Some(0.5),
                    ..usage
                }
            ),
            Some(500_000.0)
        );
    }
}
