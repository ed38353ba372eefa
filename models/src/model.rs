//! The one trait through which the harness sees a model.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::chat::{Likelihood, Reply, Request, SchemaLoss, Settings, Tool, Usage};

/// Part of every local episode's key. Raise it when, and only when, a change alters what a local
/// model writes on every device: quantisation, prompts, parsing or sampling. Kernels have revisions
/// of their own, in `engine/revision.rs`, which are added to it.
pub const ENGINE_REVISION: u32 = 1;

/// Anything that answers a chat.
#[async_trait]
pub trait Model: Send + Sync {
    /// Its name, and what its results depend on.
    fn identity(&self) -> &Identity;

    /// The settings that this model really uses when asked for these.
    ///
    /// By default, it takes any valid settings as they are.
    fn resolve_settings(&self, asked: &Settings) -> Result<Settings> {
        #[expect(deprecated, reason = "older programs implement only that one")]
        self.settle(asked)
    }

    #[deprecated = "use `resolve_settings`"]
    #[doc(hidden)]
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        Ok(asked.clone())
    }

    /// Whether these resolved settings always give the same reply, so that repeats add nothing.
    fn is_deterministic(&self, _settings: &Settings) -> bool {
        false
    }

    /// How many requests are worth having in flight at once.
    fn concurrency(&self) -> usize;

    /// What is known not to reach the model out of these tools' schemas.
    fn schema_losses(&self, _tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        Ok(Vec::new())
    }

    /// How many corrections there have been to the way these tools reach the model: to their
    /// prompt, their grammar or their strict schemas. A stored episode from before the last is run
    /// again.
    fn schema_revision(&self, _tools: &[Tool], _settings: &Settings) -> u32 {
        0
    }

    /// The tools whose calls constrained decoding leaves free, since it cannot express their
    /// schemas.
    fn unconstrained_tools<'a>(&self, _tools: &'a [Tool]) -> Vec<&'a Tool> {
        Vec::new()
    }

    /// Does any slow loading, or looks for its key, now instead of in the first reply. `context` is
    /// the longest that will be used.
    fn prepare(&self, _context: Option<usize>) -> Result<()> {
        Ok(())
    }

    /// How many tokens the text is, where the tokenizer is at hand.
    fn count_tokens(&self, _text: &str) -> Option<usize> {
        None
    }

    /// What a local model has computed so far.
    fn work(&self) -> Option<Work> {
        None
    }

    /// How much of that no reply needed.
    fn waste(&self) -> Option<Waste> {
        None
    }

    /// Whether a local model has room in its batches for more requests, beside those of the
    /// `in_flight` conversations.
    fn wants_more(&self, _in_flight: usize) -> bool {
        false
    }

    /// Shows a loaded local model the tokens of a reply that it once gave in this task, to draft from.
    /// That changes no reply.
    fn recall(&self, _task: &str, _reply: &[u32]) {}

    /// Makes a local model forget earlier prompts and replies, so that the next is computed from
    /// nothing. Its weights stay loaded.
    fn clear_cache(&self) {}

    /// A reply that is wrong, malformed or cut off is still `Ok`; an error is never the model's.
    async fn reply(&self, request: &Request) -> Result<Reply>;

    /// The same, with how long it took and what a server said beside the reply.
    async fn reply_with_receipt(&self, request: &Request) -> (Result<Reply>, Receipt) {
        (self.reply(request).await, Receipt::default())
    }

    /// Asks a server of the user's own what it serves under this model's name. `None` if it does
    /// not say. The answer may change how settings are resolved, so this comes first.
    async fn ask_server(&self) -> Option<String> {
        None
    }
}

/// What is known of a request, apart from the reply itself.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Receipt {
    /// A server's name for the model that answered.
    pub model: Option<String>,
    /// The host that a router passed the request on to.
    pub host: Option<String>,
    /// The tokens of a response that gave an error and no reply, which are billed all the same.
    pub discarded: Option<Usage>,
    /// From the request to the end of the reply. For a server, this is the attempt that was
    /// answered, without those that failed or the pauses after them. It includes any time spent on
    /// other requests that were in flight.
    pub elapsed: Option<Duration>,
    /// From the request to a local model's first token.
    pub first_token: Option<Duration>,
    /// The attempts that failed before a server answered.
    pub retries: u32,
    /// How probable a local model's reply was. At temperature 0, which has no top-k, top-p or min-p,
    /// it is under the model's usual ones.
    pub likelihood: Option<Likelihood>,
}

/// Which model it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// What the user called it. Shown, but no part of an episode's key.
    pub name: String,
    /// What its results depend on.
    pub origin: Origin,
}

/// Everything about a model that its results depend on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Origin {
    /// Run on this machine.
    Local {
        /// The hash of the model's files.
        weights_sha256: String,
        /// The type of its weights.
        quant: String,
        /// The precision of its KV cache.
        kv_cache: String,
        /// The hash of its chat template.
        template_sha256: String,
        /// The name of its call format.
        call_format: String,
        /// Whether calls are asked for in the prompt, because the model has no syntax for them.
        prompted: bool,
        /// `cpu` or `cuda`.
        device: String,
        /// See [`ENGINE_REVISION`](crate::ENGINE_REVISION).
        engine_revision: u32,
    },
    /// Run by a server.
    Remote {
        /// The prefix in `PROVIDER:MODEL`.
        provider: String,
        /// The server's name for the model.
        model: String,
        /// The server's address, for providers that have more than one.
        base_url: Option<String>,
    },
    /// Not a model at all, but a program that plays one to test a suite.
    Scripted {
        /// The script's name.
        script: String,
    },
    /// Run by another harness, or elsewhere, and known only from a file.
    Imported {
        /// `inspect`, `jsonl` or `csv`.
        format: String,
        /// The file's name for the model.
        model: String,
        /// What an edgeval export said of the model.
        was: Option<Box<Origin>>,
        /// Whatever else in the file sets this row apart, such as a quantisation or a solver.
        #[serde(default)]
        details: String,
    },
}

impl Origin {
    /// The model itself, whether or not its results were imported.
    pub fn first(&self) -> &Self {
        match self {
            Self::Imported { was: Some(was), .. } => was.first(),
            other => other,
        }
    }

    /// Whether it is a script, here or where it was exported.
    pub fn is_scripted(&self) -> bool {
        matches!(self.first(), Self::Scripted { .. })
    }
}

/// What a local model has computed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Work {
    /// Passes over the weights.
    pub steps: u64,
    /// Tokens that went through the decoder, including rejected speculative draft tokens.
    pub computed: u64,
    /// Tokens in all prompts and replies.
    pub delivered: u64,
}

/// What a local model has computed that no reply needed, and what that is out of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Waste {
    /// Draft tokens that were computed.
    pub drafted: u64,
    /// Those that no reply took.
    pub rejected: u64,
    /// Tokens that had been computed before, after the same tokens.
    pub recomputed: u64,
    /// Rows of logits from which nothing was drawn.
    pub unused_logits: u64,
}
