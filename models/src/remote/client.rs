//! The one [`Model`] that every provider shares.

use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::address::Address;
use super::http::{Answer, Endpoint, Patience};
use super::names::Names;
use super::{Provider, refusal};
use crate::chat::{Finish, ParseErrorKind, Reply, Request, Settings, ToolCall};
use crate::{Error, Identity, Model, Origin, Result, bad_input};

const CONCURRENCY: usize = 4;

pub struct Remote {
    provider: &'static Provider,
    identity: Identity,
    model: String,
    endpoint: Endpoint,
    lacks_key: bool,
    /// Settings that the server refused, each with what to send instead.
    refused: Mutex<Vec<(Settings, Settings)>>,
}

impl Remote {
    /// `text` is what follows `PROVIDER:`.
    pub fn open(provider: &'static Provider, text: &str, patience: Patience) -> Result<Self> {
        let Address { model, base, is_usual, key } = Address::find(provider, text)?;
        let (url, headers) =
            (format!("{base}{}", provider.protocol.path(&model)), provider.protocol.headers(key.as_deref()));
        let origin = Origin::Remote {
            provider: provider.name.into(),
            model: model.clone(),
            base_url: (!is_usual).then_some(base),
        };
        Ok(Self {
            provider,
            identity: Identity { name: format!("{}:{text}", provider.name), origin },
            model,
            lacks_key: key.is_none() && provider.service.is_some(),
            endpoint: Endpoint::new(url, headers, key, patience)?,
            refused: Mutex::default(),
        })
    }

    fn refused(&self) -> MutexGuard<'_, Vec<(Settings, Settings)>> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Some refusals are the model's own doing, and so are results.
    fn explain(&self, request: &Request, said: &str, cause: String) -> Result<Reply> {
        if refusal::is_unreadable_call(said) {
            let call = ToolCall::unreadable(refusal::message(said), ParseErrorKind::Malformed);
            return Ok(Reply { calls: vec![call], ..Reply::default() });
        }
        if refusal::is_context_full(said) {
            return Ok(Reply { finish: Finish::ContextFull, ..Reply::default() });
        }
        match refusal::without_culprit(&request.settings, said) {
            Some((name, fewer)) => {
                self.refused().push((request.settings.clone(), fewer));
                Err(Error::Unsettled(format!("the {name} is left out, because {cause}")))
            }
            None if refusal::is_unroutable(said) => Err(Error::Fatal(cause)),
            None => Err(Error::Outage(cause)),
        }
    }
}

#[async_trait]
impl Model for Remote {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn settle(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        // The context is the server's own choice.
        let asked = Settings { context: None, temperature: asked.temperature.map(f64::abs), ..asked.clone() };
        let (mut settings, highest) =
            (self.provider.protocol.settle(asked), self.provider.protocol.highest_temperature());
        if settings.temperature > Some(highest) {
            return Err(bad_input!("{} takes temperatures up to {highest}", self.identity.name));
        }
        let refused = self.refused();
        while let Some((_, fewer)) = refused.iter().find(|(refused, _)| *refused == settings) {
            settings = fewer.clone();
        }
        Ok(settings)
    }

    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    fn prepare(&self, _context: Option<usize>) -> Result<()> {
        match self.lacks_key {
            true => Err(bad_input!("there is no key; set {}", self.provider.key_variables.join(" or "))),
            false => Ok(()),
        }
    }

    async fn reply(&self, request: &Request) -> Result<Reply> {
        self.prepare(None)?;
        let protocol = self.provider.protocol;
        let names = Names::new(&request.tools, protocol.needs_plain_parameters());
        let sent = names.outward(request);
        let mut reply = match self.endpoint.post(&protocol.body(&self.model, &sent)).await? {
            Answer::Json(response) => protocol.read(&sent, &response).ok_or_else(|| {
                Error::Outage(format!("the server's answer is not a reply: {}", Endpoint::quote(&response.to_string())))
            })?,
            Answer::Refused { said, cause } => self.explain(request, &said, cause)?,
        };
        for index in 0..reply.calls.len() {
            let (id, earlier) = (&reply.calls[index].id, request.replies().flat_map(|reply| &reply.calls));
            if id.is_empty() || earlier.chain(&reply.calls[..index]).any(|other| other.id == *id) {
                reply.calls[index].id = request.call_id(index);
            }
        }
        let stopped = reply.finish == Finish::Stop;
        for call in &mut reply.calls {
            names.inward(call);
            call.malformed.iter_mut().for_each(|malformed| malformed.error.blame_model_if(stopped));
        }
        Ok(reply)
    }
}
