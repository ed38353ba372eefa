//! A model that runs in this process.
//!
//! There is no engine thread. A waiting [`Model::reply`] takes a step of the shared scheduler
//! itself, once every other request has had its chance to join. On one executor thread, the same
//! requests therefore always form the same batches.

mod device;
mod draft;
mod gpu;
mod gpu_check;
mod grammar_matcher;
pub mod memory;
mod options;
mod placement;
mod probe;
mod revision;
mod sampler;
mod scheduler;
pub mod selfcheck;
pub mod speed;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use async_trait::async_trait;
use tracing::info;

pub use self::device::{Device, DeviceChoice, DeviceName};
use self::draft::Drafter;
pub use self::draft::Drafting;
pub use self::gpu::{Gpu, describe_gpu};
pub use self::gpu_check::KernelCheck;
pub use self::grammar_matcher::{GrammarMatcher, TokenTable};
pub use self::options::Options;
pub use self::placement::{Placement, StoredEpisodes};
pub use self::probe::{Odds, Probe, Question};
use self::sampler::Sampler;
use self::scheduler::{Job, Output, Scheduler, SchedulerConfig};
use crate::chat::{Finish, Reply, Request, SchemaLoss, Settings, Tool};
use crate::decoder::{Backend, Capacity, Decoder, KvPrecision, cuda};
use crate::digest::sha256;
use crate::format::Prompter;
use crate::weights::{Checkpoint, Generation, Quant, type_name};
use crate::{Identity, Model, Origin, Result, Work, bad_input, files};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::engine::*;

const DEFAULT_CONTEXT: usize = 8192;
const DEFAULT_MAX_TOKENS: usize = 1024;
const DEFAULT_MAX_TOKENS_THINKING: usize = 4096;
/// Requests in flight: enough to batch all temperatures and repeats of a task, so
/// that their common tokens are computed once.
const CONCURRENCY: usize = 64;

/// What is told of a reply as it grows.
pub type Watcher<'a> = dyn Fn(Reply) + Sync + 'a;

/// A model that runs on this machine.
pub struct Local {
    identity: Identity,
    options: Options,
    device: Device,
    /// Bytes that a GPU's KV cache leaves for others.
    reserve: u64,
    checkpoint: Arc<Checkpoint>,
    prompter: Prompter,
    generation: Generation,
    thinks_by_default: Option<bool>,
    /// The token trie for constrained decoding. Built lazily, as other runs do not need it.
    token_table: OnceLock<Result<Arc<TokenTable>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Loaded on first need, so that a finished sweep resumes without reading any weights.
    scheduler: Option<Scheduler>,
    /// The longest context that it was loaded for.
    context: usize,
    /// Counts submissions, steps and deliveries; also serves as a job's id.
    events: u64,
}

/// Cancels its job when dropped.
struct CancelOnDrop<'a> {
    model: &'a Local,
    id: u64,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(scheduler) = &mut self.model.state().scheduler {
            scheduler.cancel(self.id);
        }
    }
}

impl Local {
    /// Reads everything but the weights themselves.
    pub fn open(name: &str, path: &Path, options: Options) -> Result<Self> {
        let placement = Placement::new(options.device.into());
        Self::open_on(name, path, options, placement)
    }

    /// The same, on the device that `placement` leads to. A GPU is checked now, since the key depends on that.
    pub fn open_on(name: &str, path: &Path, options: Options, placement: Placement) -> Result<Self> {
        let checkpoint = Arc::new(Checkpoint::open(path)?);
        let quant = options.quant.unwrap_or(Quant::None);
        checkpoint.check_quant(quant)?;
        let (prompter, template_sha256, generation) = options.load_prompter(&checkpoint)?;
        // `move_to` fills in the parts that depend on the device.
        let origin = Origin::Local {
            weights_sha256: checkpoint.hash()?,
            quant: if checkpoint.weights.is_quantised() {
                type_name(checkpoint.weights.main_type())
            } else {
                quant.to_string()
            },
            kv_cache: String::new(),
            template_sha256,
            call_format: prompter.format().name().into(),
            prompted: prompter.format().is_prompted(),
            device: String::new(),
            engine_revision: 0,
        };
        let mut model = Self {
            identity: Identity { name: name.to_owned(), origin },
            thinks_by_default: prompter.thinks_by_default()?,
            token_table: OnceLock::new(),
            state: Mutex::default(),
            options: options.clone(),
            device: Backend::Cpu.into(),
            reserve: placement.reserve,
            checkpoint: checkpoint.clone(),
            prompter,
            generation,
        };
        let device = placement.choose(&checkpoint, &options, |device, stored| {
            model.move_to(device);
            stored(&model)
        })?;
        model.move_to(&device);
        Ok(model)
    }

    fn move_to(&mut self, to: &Device) {
        self.device = to.clone();
        if let Origin::Local { kv_cache, device, engine_revision, .. } = &mut self.identity.origin {
            *kv_cache = match self.options.layout_on(&self.checkpoint, to).kv {
                KvPrecision::Full => "f32".into(),
                KvPrecision::Half if to.is_candle_on_gpu() => "bf16".into(),
                KvPrecision::Half => "f16".into(),
            };
            *device = to.label().into();
            *engine_revision = to.revision(&self.checkpoint.weights);
        }
    }

    /// The memory that it needs with the usual context.
    pub fn planned_bytes(&self) -> u64 {
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        layout.plan(&self.checkpoint.weights, self.default_context()).total()
    }

    /// Whether a result was made with these weights, prompts and cache, on whatever device and kernels.
    pub fn is_model_of(&self, stored: &Origin) -> bool {
        let mut own = self.identity.origin.clone();
        if let Origin::Local { device, kv_cache, engine_revision, .. } = &mut own
            && let Origin::Local { device: then, kv_cache: cache, engine_revision: revision, .. } = stored
        {
            // candle's cache on a GPU has a precision of its own.
            if [&*kv_cache, cache].iter().any(|precision| *precision == "bf16") {
                kv_cache.clone_from(cache);
            }
            device.clone_from(then);
            *engine_revision = *revision;
        }
        own == *stored
    }

    /// Whether the kernels behind a stored result are bit-identical to the current ones.
    pub fn has_the_bits_of(&self, stored: &Origin) -> bool {
        let Origin::Local { device, kv_cache, engine_revision, .. } = stored else { return false };
        let weights = &self.checkpoint.weights;
        let current = match device.as_str() {
            "cpu" => revision::on_cpu(weights),
            "cuda" | "emulated" if kv_cache != "bf16" => revision::on_cuda(weights),
            _ => return false,
        };
        self.device.is_exact() && *engine_revision == current
    }

    /// The text of some tokens.
    pub fn text_of(&self, tokens: &[u32]) -> Result<String> {
        self.prompter.tokenizer().decode(tokens)
    }

    fn default_context(&self) -> usize {
        DEFAULT_CONTEXT.min(self.checkpoint.weights.config().context)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The decoder, and its KV cache's budget, which may be less than one context.
    fn load(&self, context: usize) -> Result<(Decoder, usize)> {
        if let Some(candle) = self.device.backend().filter(|backend| backend.is_gpu()) {
            selfcheck::require(candle, &describe_gpu().map_err(crate::Error::Fatal)?.identity())?;
        }
        let load = |kv_tokens| {
            let capacity = Capacity::new(context, kv_tokens);
            Ok((self.options.load_decoder_on(&self.checkpoint, &self.device, capacity)?, kv_tokens))
        };
        if self.options.kv_tokens.is_some() || self.device.backend().is_some() {
            return load(self.options.kv_tokens.unwrap_or(context));
        }
        let layout = self.options.layout_on(&self.checkpoint, &self.device);
        let mut budget = layout.kv_budget(&self.checkpoint.weights, context, self.reserve);
        loop {
            match load(budget) {
                Err(error) if cuda::is_out_of_memory(&error) && budget > context => budget = context.max(budget / 2),
                other => return other,
            }
            info!("the GPU has less free memory than it seemed to, so the KV cache gets less");
        }
    }

    fn stop_tokens(&self) -> Vec<u32> {
        self.prompter.stop_tokens().chain(self.generation.stop_tokens.iter().copied()).collect()
    }

    fn token_table(&self) -> Result<Arc<TokenTable>> {
        let vocab = self.checkpoint.weights.config().vocab;
        self.token_table
            .get_or_init(|| TokenTable::new(self.prompter.tokenizer(), vocab, self.stop_tokens()).map(Arc::new))
            .clone()
    }

    /// The constrained-decoding state, if the request is constrained and has tools.
    fn grammar(&self, request: &Request, prompt: &[u32]) -> Result<Option<GrammarMatcher>> {
        let wanted = request.settings.constrained && !request.tools.is_empty();
        wanted.then(|| GrammarMatcher::new(self.token_table()?, &self.prompter, &request.tools, prompt)).transpose()
    }

    fn start(&self, context: usize) -> Result<Scheduler> {
        let (decoder, kv_tokens) = self.load(context)?;
        let rules = SchedulerConfig {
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
            Drafting::Auto if self.device.is_candle_on_gpu() => {
                let gpu = describe_gpu().map_err(crate::Error::Fatal)?.identity();
                let name = sha256(serde_json::json!([gpu, self.identity.origin]).to_string());
                draft::measure_once(&files::cache_folder().join("step-costs").join(name), decoder)?
            }
            Drafting::Auto => draft::measure_overhead(decoder)?,
        };
        let most_rows = match self.device.backend() {
            // Past eight rows candle changes to slower kernels.
            Some(backend) if backend.is_gpu() => 8,
            Some(_) => memory::LOGIT_ROWS,
            None => memory::GPU_BRANCHES,
        };
        Ok(Some(Drafter::new(overhead, most_rows)))
    }

    async fn generate(&self, request: &Request, prompt: &[u32], watcher: Option<&Watcher<'_>>) -> Result<Output> {
        let (settings, grammar) = (request.settings.clone(), self.grammar(request, prompt)?);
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
                grammar,
            };
            if let Some(scheduler) = &mut state.scheduler {
                scheduler.submit(prompt.to_vec(), job);
            }
            (CancelOnDrop { model: self, id: state.events }, state.events)
        };
        let mut shown = 0;
        loop {
            tokio::task::yield_now().await;
            let State { scheduler: Some(scheduler), events, .. } = &mut *self.state() else { continue };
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

    fn resolve_settings(&self, asked: &Settings) -> Result<Settings> {
        asked.check()?;
        let (default, trained) = (&self.generation, self.checkpoint.weights.config().context);
        if let Some(context) = asked.context.filter(|&context| context > trained) {
            return Err(bad_input!(
                "--context {context} is more than the {trained} tokens that {} was trained for",
                self.identity.name
            ));
        }
        // Adding zero turns -0 into 0, which would otherwise make a second key.
        let temperature = asked.temperature.unwrap_or(default.temperature) + 0.0;
        let thinking = self.thinks_by_default.map(|by_default| asked.thinking.unwrap_or(by_default));
        let default_cap = if thinking == Some(true) { DEFAULT_MAX_TOKENS_THINKING } else { DEFAULT_MAX_TOKENS };
        let samples = temperature > 0.0;
        Ok(Settings {
            temperature: Some(temperature),
            top_k: asked.top_k.or(default.top_k).filter(|&count| samples && count > 0),
            top_p: asked.top_p.or(default.top_p).filter(|&share| samples && share < 1.0),
            min_p: asked.min_p.or(default.min_p).filter(|&ratio| samples && ratio > 0.0),
            max_tokens: asked.max_tokens.or(Some(default_cap)),
            context: asked.context.or(Some(self.default_context())),
            thinking,
            constrained: asked.constrained,
            effort: None,
        })
    }

    fn is_deterministic(&self, settings: &Settings) -> bool {
        settings.temperature == Some(0.0)
    }

    // Older programs call it by this name.
    fn settle(&self, asked: &Settings) -> Result<Settings> {
        self.resolve_settings(asked)
    }

    fn concurrency(&self) -> usize {
        if self.options.no_reuse { 1 } else { CONCURRENCY }
    }

    fn schema_revision(&self, tools: &[Tool], settings: &Settings) -> u32 {
        let is_revised = |tool: &Tool| {
            self.prompter.has_revised_prompt(tool) || (settings.constrained && tool.schema().has_revised_grammar())
        };
        u32::from(tools.iter().any(is_revised))
    }

    fn schema_losses(&self, tools: &[Tool]) -> Result<Vec<SchemaLoss>> {
        self.prompter.schema_losses(tools)
    }

    fn prepare(&self, context: Option<usize>) -> Result<()> {
        let mut state = self.state();
        let context = context.unwrap_or(DEFAULT_CONTEXT);
        // Our GPU kernels plan their memory for one context, so a longer one means loading again.
        if self.device.backend().is_none() && context > state.context {
            state.scheduler.take_if(|scheduler| scheduler.is_idle());
        }
        if state.scheduler.is_none() {
            state.scheduler = Some(self.start(context)?);
            state.context = context;
        }
        Ok(())
    }

    fn count_tokens(&self, text: &str) -> Option<usize> {
        self.prompter.tokenizer().encode(text).ok().map(|tokens| tokens.len())
    }

    fn work(&self) -> Option<Work> {
        self.state().scheduler.as_ref().map(|scheduler| scheduler.work)
    }

    /// The request's settings must have been through [`Model::resolve_settings`].
    async fn reply(&self, request: &Request) -> Result<Reply> {
        self.reply_watched(request, None).await
    }
}
