//! The one [`Model`] that every provider shares.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::address::Address;
use super::http::{Answer, Endpoint, RetryPolicy};
use super::names::Names;
use super::rejected_settings::RejectedSettings;
use super::{Provider, api_error};
use crate::chat::{Finish, MAX_CALLS, ParseErrorKind, Reply, Request, Settings, Tool, ToolCall};
use crate::schema::{standardize, strict};
use crate::{Error, Identity, Model, Origin, Result, bad_input};

const CONCURRENCY: usize = 4;

/// A model behind an HTTP API.
pub struct Remote {
    provider: &'static Provider,
    identity: Identity,
    model: String,
    endpoint: Endpoint,
    lacks_key: bool,
    refused: Mutex<RejectedSettings>,
}

impl Remote {
    /// `text` is what follows `PROVIDER:`.
    pub fn open(
        provider: &'static Provider,
        text: &str,
        retry_policy: RetryPolicy,
    ) -> Result<Self> {
        let Address {
            model,
            base,
            is_default,
            key,
        } = Address::find(provider, text)?;
        let url = format!("{base}{}", provider.protocol.path(&model));
        let headers = provider.protocol.headers(key.as_deref());
        let origin = Origin::Remote {
            provider: provider.name.into(),
            model: model.clone(),
            base_url: (!is_default).then_some(base),
        };
        Ok(Self {
            provider,
            identity: Identity {
                name: format!("{}:{text}", provider.name),
                origin,
            },
            model,
            lacks_key: key.is_none() && provider.service.is_some(),
            endpoint: Endpoint::new(url, headers, key, retry_policy)?,
            refused: Mutex::default(),
        })
    }

    fn refused(&self) -> MutexGuard<'_, RejectedSettings> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Classifies an API error. An unparsable tool call or a full context becomes a reply
    /// to be scored; anything else stays an error.
    fn explain(&self, request: &Request, said: &str, cause: String) -> Result<Reply> {
        if api_error::is_unreadable_call(said) {
            let call = ToolCall::unreadable(api_error::message(said), ParseErrorKind::Malformed);
            return Ok(Reply {
                calls: vec![call],
                ..Reply::default()
            });
        }
        // On the first turn, an overflow blamed on `max_tokens` is a configuration error,
        // not a result.
        if api_error::is_context_full(said)
            && !(request.draw.turn == 0 && api_error::mentions_max_tokens(said))
        {
            return Ok(Reply {
                finish: Finish::ContextFull,
                ..Reply::default()
            });
        }
        match self.refused().note(&request.settings, said) {
            Some(name) => Err(Error::unsupported_setting(format!(
                "{name} is left out, because {cause}"
            ))),
            None if api_error::is_unroutable(said) => Err(Error::Fatal(cause)),
            None => Err(Error::Outage(cause)),
        }
    }
}

#[async_trait]
impl Model for Remote {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn resolve_settings(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        // The context is the server's own choice.
        let asked = Settings {
            context: None,
            temperature: asked.temperature.map(f64::abs),
            ..asked.clone()
        };
        let protocol = self.provider.protocol;
        let settings = self
            .refused()
            .avoid(&asked, |asked| protocol.resolve_settings(asked));
        let highest = protocol.highest_temperature();
        if settings.temperature > Some(highest) {
            return Err(bad_input!(
                "{} takes temperatures up to {highest}",
                self.identity.name
            ));
        }
        Ok(settings)
    }

    // Older programs call it by this name.
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        self.resolve_settings(asked)
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    fn schema_revision(&self, tools: &[Tool], settings: &Settings) -> u32 {
        let is_strict = settings.constrained && self.provider.protocol.closes_objects();
        u32::from(
            is_strict
                && tools
                    .iter()
                    .any(|tool| strict::is_revised(&tool.parameters)),
        )
    }

    fn unconstrained_tools<'a>(&self, tools: &'a [Tool]) -> Vec<&'a Tool> {
        if !self.provider.protocol.closes_objects() {
            return Vec::new();
        }
        tools
            .iter()
            .filter(|tool| strict::first_map(&tool.parameters).is_some())
            .collect()
    }

    fn prepare(&self, _context: Option<usize>) -> Result<()> {
        match self.lacks_key {
            true => Err(bad_input!(
                "there is no key; set {}",
                self.provider.key_variables.join(" or ")
            )),
            false => Ok(()),
        }
    }

    async fn reply(&self, request: &Request) -> Result<Reply> {
        self.prepare(None)?;
        let protocol = self.provider.protocol;
        let names = Names::new(&request.tools, protocol.needs_plain_parameters());
        let mut sent = names.outward(request);
        for tool in &mut sent.tools {
            tool.parameters = standardize(&tool.parameters);
        }
        let mut reply = match self
            .endpoint
            .post(&protocol.body(&self.model, &sent))
            .await?
        {
            Answer::Json(response) => protocol.read(&sent, &response).ok_or_else(|| {
                Error::Outage(format!(
                    "the server's answer is not a reply: {}",
                    Endpoint::quote(&response.to_string())
                ))
            })?,
            Answer::Refused { said, cause } => self.explain(request, &said, cause)?,
        };
        if reply.calls.len() > MAX_CALLS {
            return Err(Error::Outage(format!(
                "the server's reply is over the limit of {MAX_CALLS} calls"
            )));
        }
        for index in 0..reply.calls.len() {
            let id = &reply.calls[index].id;
            let earlier = request.replies().flat_map(|reply| &reply.calls);
            if id.is_empty()
                || earlier
                    .chain(&reply.calls[..index])
                    .any(|other| other.id == *id)
            {
                reply.calls[index].id = request.call_id(index);
            }
        }
        let stopped = reply.finish == Finish::Stop;
        for call in &mut reply.calls {
            names.inward(call);
            if let Some(malformed) = &mut call.malformed {
                malformed.error.blame_model_if(stopped);
            }
        }
        Ok(reply)
    }
}
