//! What a served model's tokens cost, from `prices.toml` and the user's own file.

use std::collections::BTreeMap;
use std::path::Path;

use chrono::{NaiveDate, Utc};
use serde::Deserialize;

use crate::chat::{Reply, Usage};
use crate::{Error, Origin, Result, files, remote};

const BUILT_IN: &str = include_str!("../prices.toml");
const FROM_BELONGS_IN_LATER: &str = "`from` belongs in `later`";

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
    /// In `later`: the first day, in UTC, on which it applies.
    from: Option<toml::Value>,
    later: Option<Box<Rates>>,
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
pub struct Prices {
    by_name: BTreeMap<String, Price>,
    /// The names that only the user's file has.
    own_names: Vec<String>,
}

/// TOML has dates of its own, and people also write them in quotes.
fn date_text(date: &toml::Value) -> String {
    date.as_str()
        .map_or_else(|| date.to_string(), str::to_owned)
}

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
        if let Some(later) = &self.later {
            if is_long || later.first_day() <= self.first_day() {
                return Err("`later` goes beside `long`, and needs a later `from`, as YYYY-MM-DD");
            }
            later.check(false)?;
        }
        match &self.long {
            Some(long) if long.from.is_some() => Err(FROM_BELONGS_IN_LATER),
            Some(long) => long.check(true),
            None => Ok(()),
        }
    }

    fn first_day(&self) -> Option<NaiveDate> {
        date_text(self.from.as_ref()?).parse().ok()
    }

    fn on(&self, day: NaiveDate) -> &Self {
        match &self.later {
            Some(later) if later.first_day() <= Some(day) => later.on(day),
            _ => self,
        }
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

/// The names that a model's price may be under, the most exact first.
fn names(origin: &Origin) -> Vec<String> {
    let Origin::Remote {
        provider, model, ..
    } = origin
    else {
        return Vec::new();
    };
    let models = [model.as_str()].into_iter().chain(undated(model));
    models.map(|model| format!("{provider}:{model}")).collect()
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
            let built_in = prices.by_name.clone();
            prices
                .add(&files::read_text(path)?)
                .map_err(|cause| Error::reading(path, cause))?;
            let names = prices.by_name.keys().cloned();
            prices.own_names = names.filter(|name| !built_in.contains_key(name)).collect();
        }
        Ok(prices)
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        let File { date, models } = toml::from_str(text).map_err(|error| error.to_string())?;
        let date = date_text(&date);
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
            if rates.from.is_some() {
                return Err(format!("`{name}`: {FROM_BELONGS_IN_LATER}"));
            }
            rates
                .check(false)
                .map_err(|cause| format!("`{name}`: {cause}"))?;
            // The table shows a `compat:` model with its address.
            self.by_name.insert(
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
        names(origin).iter().find_map(|name| self.by_name.get(name))
    }

    /// The names in the user's file that are neither built in nor those of these models.
    pub fn unmatched<'a>(&self, origins: impl IntoIterator<Item = &'a Origin>) -> Vec<&str> {
        let matched: Vec<String> = origins.into_iter().flat_map(names).collect();
        let unmatched = self.own_names.iter().filter(|name| !matched.contains(name));
        unmatched.map(String::as_str).collect()
    }

    /// What these replies cost today; `None` if that is not known for every one.
    pub fn dollars<'a>(
        &self,
        origin: &Origin,
        replies: impl Iterator<Item = &'a Reply>,
    ) -> Option<f64> {
        self.dollars_on(Utc::now().date_naive(), origin, replies)
    }

    /// The same, at the prices of another day.
    pub fn dollars_on<'a>(
        &self,
        day: NaiveDate,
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
            // Gateways write a cost of 0 where they do not know it. OpenRouter has free models.
            let can_be_free = reports_cost(origin) && price.is_none();
            let billed = reply.usage.billed.filter(|it| *it > 0.0 || can_be_free);
            let dollars = match billed {
                Some(billed) => billed,
                None if was_refused && reports_cost(origin) => 0.0,
                None if was_refused => continue,
                None if has_token_counts(reply) => price?.rates.on(day).dollars(reply.usage),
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
    fn a_price_changes_on_its_day() {
        let origin = Origin::Remote {
            provider: "gemini".into(),
            model: "gemini-3.8-flash".into(),
            base_url: None,
        };
        let mut reply = Reply::default();
        reply.usage.input_tokens = 1_000_000;
        reply.usage.output_tokens = 1_000_000;
        let prices = Prices::load(None).unwrap();
        let on = |day: &str| prices.dollars_on(day.parse().unwrap(), &origin, [&reply].into_iter());
        assert_eq!([on("2026-12-31"), on("2027-01-01")], [Some(4.5), Some(9.0)]);

        for wrong in ["from = 2027-01-01", "later = { input = 1, output = 1 }"] {
            let file = format!("date = 1\n[models.'openai:m']\ninput = 1\noutput = 1\n{wrong}");
            assert!(prices.clone().add(&file).unwrap_err().contains("`from`"));
        }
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
