//! A model that runs in this process.
//!
//! There is no engine thread. A waiting [`Model::reply`] takes a step of the shared scheduler
//! itself, once every other request has had its chance to join. On one executor thread, the same
//! requests therefore always form the same batches.

mod device;
mod draft;
mod guide;
pub mod memory;
mod options;
mod probe;
mod sampler;
mod scheduler;
pub mod selfcheck;
pub mod speed;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;

pub use self::device::{DeviceChoice, Gpu, describe_gpu};
use self::draft::Drafter;
pub use self::draft::Drafting;
pub use self::guide::{Guide, Lexicon};
pub use self::options::Options;
pub use self::probe::{Odds, Probe, Question};
use self::sampler::Sampler;
use self::scheduler::{Job, Output, Rules, Scheduler};
use crate::chat::{Finish, Reply, Request, SchemaLoss, Settings, Tool};
use crate::decoder::{Backend, Decoder, KvPrecision};
use crate::digest::sha256;
use crate::format::Prompter;
use crate::weights::{Checkpoint, Generation, Quant, type_name};
use crate::{ENGINE_REVISION, Identity, Model, Origin, Result, Work, bad_input, files};

const DEFAULT_CONTEXT: usize = 8192;
const DEFAULT_MAX_TOKENS: usize = 1024;
const DEFAULT_MAX_TOKENS_THINKING: usize = 4096;
/// Enough for all the temperatures and repeats of a task to share their tokens.
const CONCURRENCY: usize = 64;

pub type Watcher<'a> = dyn Fn(Reply) + Sync + 'a;

pub struct Local {
    identity: Identity,
    options: Options,
    backend: Backend,
    checkpoint: Checkpoint,
    prompter: Prompter,
    generation: Generation,
    thinks_by_default: Option<bool>,
    /// Built on first need, since free decoding has none.
    lexicon: OnceLock<Result<Arc<Lexicon>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Loaded on first need, so that a finished sweep resumes without reading any weights.
    scheduler: Option<Scheduler>,
    /// Counts submissions, steps and deliveries; also serves as a job's id.
    events: u64,
}

/// Cancels its job when dropped.
struct Ticket<'a> {
    model: &'a Local,
    id: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if let Some(scheduler) = &mut self.model.state().scheduler {
            scheduler.cancel(self.id);
        }
    }
}

impl Local {
    /// Reads everything but the weights themselves.
    pub fn open(name: &str, path: &Path, options: Options) -> Result<Self> {
        let checkpoint = Checkpoint::open(path)?;
        let quant = options.quant.unwrap_or(Quant::None);
        checkpoint.check_quant(quant)?;
        let (prompter, template_sha256, generation) = options.load_prompter(&checkpoint)?;
        let backend = options.device.resolve()?;
        let kv_cache = match options.kv_precision(&checkpoint, &backend) {
            KvPrecision::Full => "f32",
            KvPrecision::Half if backend.is_gpu() => "bf16",
            KvPrecision::Half => "f16",
        };
        let origin = Origin::Local {
            weights_sha256: checkpoint.hash()?,
            quant: if checkpoint.weights.is_quantised() {
                type_name(checkpoint.weights.main_type())
            } else {
                quant.to_string()
            },
            kv_cache: kv_cache.into(),
            template_sha256,
            call_format: prompter.format().name().into(),
            prompted: prompter.format().is_prompted(),
            device: if backend.is_gpu() { "cuda" } else { "cpu" }.into(),
            engine_revision: ENGINE_REVISION,
        };
        Ok(Self {
            identity: Identity { name: name.to_owned(), origin },
            thinks_by_default: prompter.thinks_by_default()?,
            lexicon: OnceLock::new(),
            state: Mutex::default(),
            options,
            backend,
            checkpoint,
            prompter,
            generation,
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self, kv_tokens: usize) -> Result<Decoder> {
        if self.backend.is_gpu() {
            selfcheck::require(&self.backend, &device::describe_gpu().map_err(crate::Error::Fatal)?.identity())?;
        }
        self.options.load_decoder(&self.checkpoint, &self.backend, kv_tokens)
    }

    fn stop_tokens(&self) -> Vec<u32> {
        self.prompter.stop_tokens().chain(self.generation.stop_tokens.iter().copied()).collect()
    }

    fn lexicon(&self) -> Result<Arc<Lexicon>> {
        let vocab = self.checkpoint.weights.config().vocab;
        self.lexicon
            .get_or_init(|| Lexicon::new(self.prompter.tokenizer(), vocab, self.stop_tokens()).map(Arc::new))
            .clone()
    }

    /// What holds the reply to its tools' schemas, if the request asks for that.
    fn guide(&self, request: &Request, prompt: &[u32]) -> Result<Option<Guide>> {
        let wanted = request.settings.constrained && !request.tools.is_empty();
        wanted.then(|| Guide::new(self.lexicon()?, &self.prompter, &request.tools, prompt)).transpose()
    }

    fn start(&self, context: Option<usize>) -> Result<Scheduler> {
        let context = context.unwrap_or(DEFAULT_CONTEXT);
        let kv_tokens = self.options.kv_tokens.unwrap_or(context);
        let decoder = self.load(kv_tokens.max(context))?;
        let rules = Rules {
            stop_tokens: self.stop_tokens(),
            suppressed_tokens: self.generation.suppressed_tokens.clone(),
            most_pages: kv_tokens.div_ceil(decoder.page_tokens()),
            reuse: !self.options.no_reuse,
        };
        let drafter = self.drafter(&decoder)?;
        Ok(Scheduler::new(decoder, rules, drafter))
    }

    fn drafter(&self, decoder: &Decoder) -> Result<Option<Drafter>> {
        let overhead = match self.options.drafting {
            _ if self.options.no_reuse => return Ok(None),
            Drafting::Off => return Ok(None),
            Drafting::On => f64::INFINITY,
            Drafting::Auto if self.backend.is_gpu() => {
                let gpu = device::describe_gpu().map_err(crate::Error::Fatal)?.identity();
                let name = sha256(serde_json::json!([gpu, self.identity.origin]).to_string());
                draft::measure_once(&files::cache_folder().join("step-costs").join(name), decoder)?
            }
            Drafting::Auto => draft::measure_overhead(decoder)?,
        };
        // Past eight rows a GPU changes to slower kernels.
        Ok(Some(Drafter::new(overhead, if self.backend.is_gpu() { 8 } else { memory::LOGIT_ROWS })))
    }

    async fn generate(&self, request: &Request, prompt: &[u32], watcher: Option<&Watcher<'_>>) -> Result<Output> {
        let (settings, guide) = (request.settings.clone(), self.guide(request, prompt)?);
        self.prepare(settings.context)?;
        let (ticket, mut seen) = {
            let mut state = self.state();
            state.events += 1;
            let job = Job {
                id: state.events,
                prompt_tokens: prompt.len(),
                max_tokens: settings.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
                context: settings.context.unwrap_or(DEFAULT_CONTEXT),
                sampler: Sampler { settings, key: request.draw.key() },
                guide,
            };
            if let Some(scheduler) = &mut state.scheduler {
                scheduler.submit(prompt.to_vec(), job);
            }
            (Ticket { model: self, id: state.events }, state.events)
        };
        let mut shown = 0;
        loop {
            tokio::task::yield_now().await;
            let State { scheduler: Some(scheduler), events } = &mut *self.state() else { continue };
            if let Some(output) = scheduler.take(ticket.id) {
                *events += 1;
                return output;
            }
            if *events == seen {
                scheduler.step();
                *events += 1;
            }
            seen = *events;
            if let Some(watcher) = watcher
                && let written = scheduler.written(ticket.id)
                && written.len() > shown
            {
                shown = written.len();
                watcher(self.prompter.read_so_far(prompt, written)?);
            }
        }
    }

    /// Like [`Model::reply`], and shows `watcher` the reply's text and reasoning as they grow.
    pub async fn reply_watched(&self, request: &Request, watcher: Option<&Watcher<'_>>) -> Result<Reply> {
        let prompt = self.prompter.encode(request)?;
        let Output { tokens, finish } = if prompt.len() >= request.settings.context.unwrap_or(DEFAULT_CONTEXT) {
            Output { tokens: Vec::new(), finish: Finish::ContextFull }
        } else {
            self.generate(request, &prompt, watcher).await?
        };
        let reply = self.prompter.read(request, &prompt, &tokens, finish == Finish::Stop)?;
        Ok(Reply { finish, ..reply })
    }
}

#[async_trait]
impl Model for Local {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn settle(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        let (usual, trained) = (&self.generation, self.checkpoint.weights.config().context);
        if let Some(context) = asked.context.filter(|&context| context > trained) {
            return Err(bad_input!(
                "--context {context} is more than the {trained} tokens that {} was trained for",
                self.identity.name
            ));
        }
        // Adding zero turns -0 into 0, which would otherwise make a second key.
        let temperature = asked.temperature.unwrap_or(usual.temperature) + 0.0;
        let thinking = self.thinks_by_default.map(|by_default| asked.thinking.unwrap_or(by_default));
        let usual_cap = if thinking == Some(true) { DEFAULT_MAX_TOKENS_THINKING } else { DEFAULT_MAX_TOKENS };
        let samples = temperature > 0.0;
        Ok(Settings {
            temperature: Some(temperature),
            top_k: asked.top_k.or(usual.top_k).filter(|&count| samples && count > 0),
            top_p: asked.top_p.or(usual.top_p).filter(|&share| samples && share < 1.0),
            min_p: asked.min_p.or(usual.min_p).filter(|&ratio| samples && ratio > 0.0),
            max_tokens: asked.max_tokens.or(Some(usual_cap)),
            context: asked.context.or(Some(DEFAULT_CONTEXT.min(trained))),
            thinking,
            constrained: asked.constrained,
            effort: None,
        })
    }

    fn is_deterministic(&self, settings: &Settings) -> bool {
        settings.temperature == Some(0.0)
    }

    fn concurrency(&self) -> usize {
        if self.options.no_reuse { 1 } else { CONCURRENCY }
    }

    fn schema_losses(&self, tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        self.prompter.schema_losses(tools)
    }

    fn prepare(&self, context: Option<usize>) -> Result<()> {
        let mut state = self.state();
        if state.scheduler.is_none() {
            state.scheduler = Some(self.start(context)?);
        }
        Ok(())
    }

    fn count_tokens(&self, text: &str) -> Option<usize> {
        self.prompter.tokenizer().encode(text).ok().map(|tokens| tokens.len())
    }

    fn work(&self) -> Option<Work> {
        self.state().scheduler.as_ref().map(|scheduler| scheduler.work)
    }

    /// The request's settings must have been through [`Model::settle`].
    async fn reply(&self, request: &Request) -> Result<Reply> {
        self.reply_watched(request, None).await
    }
}
