//! Where a model is served, and the key for that place.

use reqwest::Url;

use super::Provider;
use crate::{Result, bad_input, files};

pub struct Address {
    pub model: String,
    pub base: String,
    /// Whether it is the provider's own service.
    pub is_default: bool,
    pub key: Option<String>,
}

impl Address {
    /// `text` is what follows `PROVIDER:`.
    pub fn find(provider: &Provider, text: &str) -> Result<Self> {
        let (model, base) = match provider.service {
            Some((default, variable)) => {
                let base = files::variable(variable).map(|url| base(provider, url.trim()));
                (
                    text,
                    base.transpose()
                        .map_err(|error| error.within(variable))?
                        .unwrap_or(default.into()),
                )
            }
            None => {
                let at = text.find("@http").ok_or_else(|| usage(provider))?;
                let base = base(provider, &text[at + 1..])?;
                let base = base.trim_end_matches("/chat/completions");
                (
                    &text[..at],
                    if base.matches('/').count() == 2 {
                        format!("{base}/v1")
                    } else {
                        base.into()
                    },
                )
            }
        };
        if model.is_empty()
            || (provider.service.is_some() && model.contains(['?', '#', '%', ' ', '\\']))
        {
            return Err(usage(provider));
        }
        if provider.service.is_some() && model.contains("@http") {
            return Err(bad_input!(
                "only compat:NAME@BASE_URL takes an address in the model's name"
            ));
        }
        let key = provider
            .key_variables
            .iter()
            .find_map(|name| Some((name, files::variable(name)?)));
        if let Some((name, _)) = key
            .as_ref()
            .filter(|(_, key)| !key.trim().bytes().all(|it| it.is_ascii_graphic()))
        {
            return Err(bad_input!(
                "{name} has a space or another character that no key has"
            ));
        }
        let is_default = provider.service.is_some_and(|(default, _)| default == base);
        Ok(Self {
            model: model.to_owned(),
            base,
            is_default,
            key: key.map(|(_, key)| key.trim().to_owned()),
        })
    }
}

fn usage(provider: &Provider) -> crate::Error {
    match provider.service {
        Some(_) => bad_input!("a model there is written {}:NAME", provider.name),
        None => {
            bad_input!(
                "a served model is written compat:NAME@BASE_URL, like \
                 compat:gemma@http://localhost:8080/v1"
            )
        }
    }
}

fn base(provider: &Provider, text: &str) -> Result<String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or_else(|| bad_input!("the address must be like http://localhost:8080/v1"))?;
    if !url.username().is_empty()
        || url.password().is_some()
        || url.query().is_some()
        || url.fragment().is_some()
    {
        return Err(bad_input!(
            "the address is stored with the results, so it cannot hold a login or a query; put a \
             key in {}",
            provider.key_variables[0]
        ));
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
