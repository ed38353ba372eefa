//! The one [`Model`] that every provider shares.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde_json::Value;
use tracing::{debug, warn};

use super::address::Address;
use super::http::{Answer, Endpoint, RetryPolicy};
use super::listing::Listed;
use super::names::Names;
use super::ollama::{self, Ollama};
use super::rejected_settings::RejectedSettings;
use super::{Outgoing, Provider, api_error, gemini, missed_calls};
use crate::chat::{
    Effort, Finish, MAX_CALLS, ParseErrorKind, Reply, Request, SchemaLoss, Settings, Tool, ToolCall,
};
use crate::json::{self, quote_long_integers};
use crate::schema::inline::{add_empty_keywords, merge_top_level};
use crate::schema::standardize;
use crate::schema::strict::{self, Dialect};
use crate::{Error, Identity, Model, Origin, Receipt, Result, bad_input};

const MAX_NAME_CHARACTERS: usize = 200;
const CONCURRENCY: usize = 4;

/// A model behind an HTTP API.
pub struct Remote {
    provider: &'static Provider,
    identity: Identity,
    model: String,
    base: String,
    endpoint: Endpoint,
    lacks_key: bool,
    learnt: Mutex<Learnt>,
}

/// What has been found out about the server.
#[derive(Default)]
struct Learnt {
    rejected: RejectedSettings,
    /// The pointers of the extras that it refused.
    rejected_extras: HashSet<&'static str>,
    ollama: Option<Ollama>,
    /// Whether it was found to be Ollama after the caller had asked what it drops.
    is_plan_stale: bool,
    /// Whether it refused a schema in strict mode as it was written.
    needs_strict_form: bool,
    warnings: HashSet<&'static str>,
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
            base_url: (!is_default).then(|| base.clone()),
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
            base,
            learnt: Mutex::default(),
        })
    }

    fn learnt(&self) -> MutexGuard<'_, Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn warn_once(&self, warning: &'static str) {
        if self.learnt().warnings.insert(warning) {
            warn!("{} {warning}", self.identity.name);
        }
    }

    fn is_ollama(&self) -> bool {
        self.learnt().ollama.is_some()
    }

    /// A server of the user's own mostly takes any schema, and gets it as written until it objects.
    fn strict_dialect(&self) -> Option<Dialect> {
        let dialect = self.provider.protocol.strict_dialect(&self.model);
        dialect.filter(|_| self.provider.service.is_some() || self.learnt().needs_strict_form)
    }

    /// The tools with their schemas as the server takes them outside strict mode.
    fn as_taken(&self, tools: &[Tool]) -> Vec<Tool> {
        let mut tools = tools.to_vec();
        for Tool { parameters, .. } in &mut tools {
            *parameters = standardize(parameters);
            if self.is_ollama() {
                *parameters = ollama::schema(parameters);
            }
            if self.is_ollama() || self.provider.protocol.needs_one_object() {
                *parameters = merge_top_level(parameters);
            }
            if self.provider.protocol.needs_one_object() {
                add_empty_keywords(parameters);
            }
        }
        tools
    }

    fn outgoing(&self, mut request: Request) -> Outgoing {
        let mut is_strict = vec![request.settings.constrained; request.tools.len()];
        let dialect = self
            .strict_dialect()
            .filter(|_| request.settings.constrained);
        if let Some(dialect) = dialect {
            let schemas = request.tools.iter().map(|tool| &tool.parameters);
            for (at, tight) in strict::tighten_all(schemas, dialect)
                .into_iter()
                .enumerate()
            {
                match tight {
                    Some(tight) => request.tools[at].parameters = tight,
                    None => is_strict[at] = false,
                }
            }
        }
        Outgoing {
            request,
            is_strict,
            dialect,
        }
    }

    /// Sends the request, and again in the strict form if the server turns out to need that.
    async fn send(&self, request: Request, receipt: &mut Receipt) -> Result<(Outgoing, Answer)> {
        let outgoing = self.outgoing(request);
        let answer = self.post(&outgoing, receipt).await?;
        let went_as_written = outgoing.request.settings.constrained && outgoing.dialect.is_none();
        let is_refused = matches!(&answer, Answer::Refused { status, said, .. }
            if api_error::demands_strict_form(*status, said));
        if !(went_as_written && is_refused) {
            return Ok((outgoing, answer));
        }
        self.learnt().needs_strict_form = true;
        let outgoing = self.outgoing(outgoing.request);
        let answer = self.post(&outgoing, receipt).await?;
        Ok((outgoing, answer))
    }

    /// Posts the request, and again without any extra that the server refuses.
    async fn post(&self, outgoing: &Outgoing, receipt: &mut Receipt) -> Result<Answer> {
        let protocol = self.provider.protocol;
        let mut body = protocol.body(&self.model, outgoing);
        if self.is_ollama() {
            ollama::switch_thinking(&mut body, &outgoing.request.settings);
        }
        loop {
            for extra in protocol.extras() {
                if self.learnt().rejected_extras.contains(extra.pointer) {
                    extra.remove(&mut body);
                }
            }
            let answer = self.endpoint.post(&body, receipt).await?;
            let Answer::Refused { status, said, .. } = &answer else {
                return Ok(answer);
            };
            // Such an error quotes the model, which may have written any word.
            if api_error::is_unreadable_call(*status, said) {
                return Ok(answer);
            }
            let mut extras = protocol.extras().iter();
            let Some(extra) = extras.find(|extra| extra.is_refused(&body, said)) else {
                return Ok(answer);
            };
            debug!(
                field = extra.pointer,
                "the server refused an optional field"
            );
            self.learnt().rejected_extras.insert(extra.pointer);
        }
    }

    /// Classifies an API error. An unparsable tool call, a full context or a stopped conversation
    /// becomes a reply to be scored; anything else stays an error.
    fn explain(&self, request: &Request, status: u16, said: &str, cause: String) -> Result<Reply> {
        let ended = |finish| Reply {
            finish,
            ..Reply::default()
        };
        if api_error::is_unreadable_call(status, said) {
            let mut reply = ended(Finish::Stop);
            let call = ToolCall::unreadable(api_error::message(said), ParseErrorKind::Malformed);
            reply.calls.push(call);
            missed_calls::read_rejected(&mut reply);
            return Ok(reply);
        }
        if let Some(reason) = api_error::stop_reason(said) {
            return Ok(ended(Finish::Other(reason.into())));
        }
        // On the first turn, an overflow blamed on `max_tokens` is a configuration error,
        // not a result.
        if api_error::is_context_full(said)
            && !(request.draw.turn == 0 && api_error::mentions_max_tokens(said))
        {
            return Ok(ended(Finish::ContextFull));
        }
        let mut learnt = self.learnt();
        if let Some(ollama) = &mut learnt.ollama {
            ollama.cannot_think |= api_error::says(said, &["does not support thinking"]);
        }
        match learnt.rejected.note(&request.settings, said) {
            Some(name) => Err(Error::unsupported_setting(format!(
                "{name} is left out, because {cause}"
            ))),
            None if api_error::is_unroutable(said) => Err(Error::Fatal(cause)),
            None => Err(Error::Outage(cause)),
        }
    }

    /// Refuses a request that was planned before the server was known to be Ollama, if Ollama
    /// would ignore a part of it.
    fn check_plan(&self, request: &Request, was_ollama: bool) -> Result<()> {
        let Some(server) = self.learnt().ollama.clone() else {
            return Ok(());
        };
        let settings = &request.settings;
        let is_stale = !was_ollama || self.learnt().is_plan_stale;
        let is_ignored = server.resolve_settings(settings.clone()) != *settings
            || (!was_ollama && settings.thinking.is_some());
        let is_rewritten = |tool: &Tool| ollama::schema(&tool.parameters) != tool.parameters;
        let loses_schema = is_stale
            && (request.tools.iter().any(is_rewritten)
                || !ollama::schema_losses(&request.tools)?.is_empty());
        if !is_ignored && !loses_schema {
            return Ok(());
        }
        self.learnt().is_plan_stale = false;
        Err(Error::unsupported_setting(
            "the server is Ollama, so what it would ignore is left out".into(),
        ))
    }

    fn read(&self, sent: &Request, response: &Value, text: &str) -> Result<Reply> {
        let protocol = self.provider.protocol;
        let quoted = || Endpoint::quote(&response.to_string());
        if gemini::is_disabled(response) {
            return Err(Error::Fatal(format!(
                "the account is disabled: {}",
                quoted()
            )));
        }
        let mut reply = protocol.read(sent, response).ok_or_else(|| {
            Error::Outage(format!("the server's answer is not a reply: {}", quoted()))
        })?;
        // The arguments have such an integer rounded, so its digits are kept here.
        if let Cow::Owned(exact) = quote_long_integers(text)
            && let Some(exact) = protocol.read(sent, &json::parse(&exact).unwrap_or_default())
        {
            reply.raw = exact.raw;
        }
        Ok(reply)
    }

    /// Ollama drops the oldest messages of a conversation that is too long, and answers as if it
    /// had read them. Of another server, a count may only be odd.
    async fn check_truncation(&self, request: &Request, reply: &mut Reply) {
        let tokens = reply.usage.input_tokens;
        let is_undercounted = ollama::is_undercounted(request, tokens);
        if !self.is_ollama() {
            if is_undercounted && self.provider.service.is_none() {
                self.warn_once(
                    "counts too few tokens to have read a whole prompt; if it drops messages to \
                     fit its context, the model is blamed for what it never saw",
                );
            }
            return;
        }
        let context = Ollama::context(&self.endpoint, &self.base, &self.model).await;
        if is_undercounted || context.is_some_and(|context| tokens >= context) {
            self.warn_once(
                "was shown only a part of a conversation, which so ends with a full context; \
                 start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
            );
            reply.text.clear();
            reply.calls.clear();
            reply.finish = Finish::ContextFull;
        }
    }

    fn warn_of_oddities(&self, settings: &Settings, reply: &Reply) {
        let is_off = settings.thinking == Some(false) || settings.effort == Some(Effort::None);
        if is_off && (reply.reasoning.is_some() || reply.usage.reasoning_tokens > 0) {
            self.warn_once("sent reasoning though thinking is off, so it may ignore that setting");
        }
        if reply.calls.iter().any(ToolCall::is_missed_by_server) {
            self.warn_once(
                "wrote a call that the server's parser missed, which counts as malformed; check \
                 that the server has the right parser and template for this model",
            );
        }
        if self.is_ollama() && settings.temperature.is_none() {
            self.warn_once(
                "samples at temperature 1, whatever its Modelfile says; give --temperature",
            );
        }
    }

    async fn exchange(&self, request: &Request, receipt: &mut Receipt) -> Result<Reply> {
        self.prepare(None)?;
        let was_ollama = self.is_ollama();
        self.check_plan(request, was_ollama)?;
        let protocol = self.provider.protocol;
        let taken = Request {
            tools: self.as_taken(&request.tools),
            ..request.clone()
        };
        let names = Names::new(&taken.tools, protocol.needs_plain_parameters());
        let (outgoing, answer) = self.send(names.outward(&taken), receipt).await?;
        let mut reply = match answer {
            Answer::Json { response, text } => {
                receipt.model = name_in(&response, &["model", "modelVersion"]);
                receipt.host = name_in(&response, &["provider"]);
                receipt.discarded = Some(protocol.usage(&response));
                if !self.is_ollama()
                    && let Some(ollama) = Ollama::recognise(&self.model, &response)
                {
                    let mut learnt = self.learnt();
                    learnt.ollama = Some(ollama);
                    learnt.is_plan_stale = true;
                }
                self.check_plan(request, was_ollama)?;
                self.read(&outgoing.request, &response, &text)?
            }
            Answer::Refused {
                status,
                said,
                cause,
            } => self.explain(request, status, &said, cause)?,
        };
        if reply.calls.len() > MAX_CALLS {
            return Err(Error::Outage(format!(
                "the server's reply is over the limit of {MAX_CALLS} calls"
            )));
        }
        receipt.discarded = None;
        if self.is_ollama() {
            ollama::note_dropped_call(request, &mut reply);
        }
        self.check_truncation(request, &mut reply).await;
        self.warn_of_oddities(&request.settings, &reply);

        give_ids(request, &mut reply);
        let stopped = reply.finish == Finish::Stop;
        let has_nulls = outgoing.dialect == Some(Dialect::OpenAi);
        for call in &mut reply.calls {
            names.inward(call);
            if let Some(malformed) = &mut call.malformed {
                malformed.error.blame_model_if(stopped);
            }
            let mut tools = taken.tools.iter().zip(&outgoing.is_strict);
            if has_nulls && let Some((tool, true)) = tools.find(|(it, _)| it.name == call.name) {
                strict::loosen(&tool.parameters, &mut call.arguments);
            }
        }
        Ok(reply)
    }
}

fn name_in(response: &Value, keys: &[&str]) -> Option<String> {
    let name = keys.iter().find_map(|key| response[key].as_str())?;
    let name = name.chars().take(MAX_NAME_CHARACTERS);
    Some(name.collect::<String>()).filter(|name| !name.is_empty())
}

/// Replaces each id that is empty, or that an earlier call has.
fn give_ids(request: &Request, reply: &mut Reply) {
    let earlier = request.replies().flat_map(|reply| &reply.calls);
    let mut taken: HashSet<String> = earlier.map(|call| call.id.clone()).collect();
    for (index, call) in reply.calls.iter_mut().enumerate() {
        if call.id.is_empty() || taken.contains(&call.id) {
            call.id = request.call_id(index);
        }
        taken.insert(call.id.clone());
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
        let learnt = self.learnt();
        let resolve = |asked| match &learnt.ollama {
            Some(ollama) => ollama.resolve_settings(asked),
            None => protocol.resolve_settings(&self.model, asked),
        };
        let settings = learnt.rejected.avoid(&asked, resolve);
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

    fn schema_losses(&self, tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        if !self.is_ollama() {
            return Ok(Vec::new());
        }
        ollama::schema_losses(&self.as_taken(tools))
    }

    fn schema_revision(&self, tools: &[Tool], settings: &Settings) -> u32 {
        // What a server refused has no stored episodes, so learning of that changes no key.
        let is_rewritten = settings.constrained && self.provider.service.is_some();
        let dialect = self.strict_dialect().filter(|_| is_rewritten);
        let revision = |tool: &Tool| {
            let schema = &tool.parameters;
            match dialect {
                Some(dialect) => self.provider.protocol.strict_revision(schema, dialect),
                None if self.is_ollama() && ollama::schema(schema) != standardize(schema) => {
                    ollama::SCHEMA_REVISION
                }
                None => 0,
            }
        };
        tools.iter().map(revision).max().unwrap_or(0)
    }

    fn unconstrained_tools<'a>(&self, tools: &'a [Tool]) -> Vec<&'a Tool> {
        let mut request = Request {
            tools: self.as_taken(tools),
            ..Request::default()
        };
        request.settings.constrained = true;
        let each = tools.iter().zip(self.outgoing(request).is_strict);
        each.filter(|(_, is_strict)| !is_strict)
            .map(|(tool, _)| tool)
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
        self.reply_with_receipt(request).await.0
    }

    async fn reply_with_receipt(&self, request: &Request) -> (Result<Reply>, Receipt) {
        let mut receipt = Receipt::default();
        let reply = self.exchange(request, &mut receipt).await;
        (reply, receipt)
    }

    async fn ask_server(&self) -> Option<String> {
        if self.provider.service.is_some() {
            return None;
        }
        let listed = Listed::ask(&self.endpoint, &self.base, &self.model).await?;
        let ollama = Ollama::ask(&self.endpoint, &self.base, listed.id()).await;
        let name = match ollama.as_ref().and_then(|it| it.digest.as_ref()) {
            Some(digest) => format!("{} ({digest})", listed.id()),
            None => listed.name(),
        };
        let mut learnt = self.learnt();
        learnt.ollama = ollama.or(learnt.ollama.take());
        Some(name.chars().take(MAX_NAME_CHARACTERS).collect())
    }
}
