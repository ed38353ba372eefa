//! A model that runs in this process.
//!
//! There is no engine thread. A waiting [`reply`](crate::Model::reply) takes a step of the shared
//! scheduler itself, once every other request has had its chance to join. On one executor thread,
//! the same requests therefore always form the same batches.

mod as_model;
mod device;
mod draft;
mod generate;
mod gpu;
mod gpu_check;
mod grammar_matcher;
mod loading;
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
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

pub use self::device::{Device, DeviceChoice, DeviceName};
pub use self::draft::Drafting;
pub use self::gpu::{Gpu, describe_gpu};
pub use self::gpu_check::KernelCheck;
pub use self::grammar_matcher::{GrammarMatcher, TokenTable};
pub use self::options::Options;
pub use self::placement::{Placement, StoredEpisodes};
pub use self::probe::{Odds, Probe, Question};
use self::scheduler::Scheduler;
use crate::chat::{Reply, Request};
use crate::decoder::{Backend, KvPrecision};
use crate::format::Prompter;
use crate::weights::{Checkpoint, Generation, Quant};
use crate::{Identity, Origin, Result};

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::engine::*;

const DEFAULT_CONTEXT: usize = 8192;
const DEFAULT_MAX_TOKENS: usize = 1024;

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
    /// Each has been said at most once.
    date_caveat: Once,
    history_caveat: Once,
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

impl Local {
    /// Reads everything but the weights themselves.
    pub fn open(name: &str, path: &Path, options: Options) -> Result<Self> {
        let placement = Placement::new(options.device.into());
        Self::open_on(name, path, options, placement)
    }

    /// The same, on the device that `placement` leads to. A GPU is checked now, since the key
    /// depends on that.
    pub fn open_on(
        name: &str,
        path: &Path,
        options: Options,
        placement: Placement,
    ) -> Result<Self> {
        Self::from_checkpoint(name, Checkpoint::open(path)?, options, placement)
    }

    /// The same for files that are open already, perhaps with an adapter.
    pub fn from_checkpoint(
        name: &str,
        mut checkpoint: Checkpoint,
        options: Options,
        placement: Placement,
    ) -> Result<Self> {
        let quant = options.quant.unwrap_or(Quant::None);
        checkpoint.check_quant(quant)?;
        let (prompter, template_sha256, generation) = options.load_prompter(&checkpoint)?;
        checkpoint.weights.corrections += prompter.corrections();
        let checkpoint = Arc::new(checkpoint);
        // `move_to` fills in the parts that depend on the device.
        let origin = Origin::Local {
            weights_sha256: checkpoint.hash()?,
            quant: if checkpoint.weights.is_quantised() {
                checkpoint.weights.main_weight_type().name()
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
            identity: Identity {
                name: name.to_owned(),
                origin,
            },
            thinks_by_default: prompter.thinks_by_default()?,
            token_table: OnceLock::new(),
            date_caveat: Once::new(),
            history_caveat: Once::new(),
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
        if let Origin::Local {
            kv_cache,
            device,
            engine_revision,
            ..
        } = &mut self.identity.origin
        {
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
        layout
            .plan(&self.checkpoint.weights, self.default_context())
            .total()
    }

    /// Whether a result was made with these weights, prompts and cache, on whatever device and
    /// kernels.
    pub fn is_model_of(&self, stored: &Origin) -> bool {
        let mut own = self.identity.origin.clone();
        if let Origin::Local {
            device,
            kv_cache,
            engine_revision,
            ..
        } = &mut own
            && let Origin::Local {
                device: then,
                kv_cache: cache,
                engine_revision: revision,
                ..
            } = stored
        {
            // candle's cache on a GPU has a precision of its own.
            if [&*kv_cache, cache]
                .iter()
                .any(|precision| *precision == "bf16")
            {
                kv_cache.clone_from(cache);
            }
            device.clone_from(then);
            *engine_revision = *revision;
        }
        own == *stored
    }

    /// Whether the kernels behind a stored result are bit-identical to the current ones.
    pub fn has_the_bits_of(&self, stored: &Origin) -> bool {
        let Origin::Local {
            device,
            kv_cache,
            engine_revision,
            ..
        } = stored
        else {
            return false;
        };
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

    fn stop_tokens(&self) -> Vec<u32> {
        self.prompter
            .stop_tokens()
            .chain(self.generation.stop_tokens.iter().copied())
            .collect()
    }

    fn token_table(&self) -> Result<Arc<TokenTable>> {
        let vocab = self.checkpoint.weights.config().vocab;
        self.token_table
            .get_or_init(|| {
                TokenTable::new(self.prompter.tokenizer(), vocab, self.stop_tokens()).map(Arc::new)
            })
            .clone()
    }

    /// The constrained-decoding state, if the request is constrained and has tools.
    fn grammar(&self, request: &Request, prompt: &[u32]) -> Result<Option<GrammarMatcher>> {
        if !request.settings.constrained || request.tools.is_empty() {
            return Ok(None);
        }
        GrammarMatcher::new(self.token_table()?, &self.prompter, &request.tools, prompt).map(Some)
    }
}
