//! `edgeval model`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Subcommand};
use edgeval_models::chat::{Request, openai};
use edgeval_models::decoder::{Capacity, Decoder};
use edgeval_models::engine::Options;
use edgeval_models::engine::speed::Workload;
use edgeval_models::weights::{Checkpoint, Quant};
use edgeval_models::{Spec, bad_input, format};
use serde_json::json;
use tracing::warn;

use super::engine::{EngineFlags, LoraFlag, count, switch};
use super::{FormatFlag, OfflineFlag, standard_input};
use crate::error::refuse;
use crate::report::Grid;
use crate::report::views::lists;
use crate::run::doctor::decode_field;
use crate::run::models::copy_out;
use crate::run::runtime;
use crate::text::{json_safe, terminal_safe};

/// List, download and try out models
#[derive(Subcommand)]
pub enum Command {
    /// List the catalog, and the models that are already on this machine
    #[command(after_help = "Example:\n  edgeval model list")]
    List(FormatFlag),
    /// Download a model into the Hugging Face cache, and print its path
    #[command(after_help = "Example:\n  edgeval model pull gemma-4-e2b --to carried/gemma-4-e2b")]
    Pull {
        /// A catalog name, or hf:OWNER/REPO[:QUANT]
        model: String,
        /// Also copy it into this folder, to carry to a machine with no network
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
        #[command(flatten)]
        offline: OfflineFlag,
    },
    /// Answer the Chat Completions request on standard input
    #[command(
        after_help = "Example:\n  echo '{\"messages\": [{\"role\": \"user\", \"content\": \
            \"Hi\"}]}' | edgeval model chat smollm2-135m"
    )]
    Chat(Asking),
    /// Print the prompt for the Chat Completions request on standard input
    #[command(after_help = "Example:\n  edgeval model render smollm2-135m < request.json")]
    Render(Asking),
    /// Print a row of logits for each token given
    #[command(
        after_help = "Example:\n  edgeval model logits smollm2-135m --quant none --tokens 2,17,9"
    )]
    Logits {
        /// Token ids, with commas
        #[arg(long, required = true, value_delimiter = ',')]
        tokens: Vec<u32>,
        #[command(flatten)]
        model: Chosen,
    },
    /// Time prefill and decoding, in tokens per second
    #[command(after_help = "Example:\n  edgeval model bench smollm2-1.7b --format json")]
    Bench(Bench),
    /// Parse the raw model output on standard input
    #[command(
        after_help = "Example:\n  echo '<|tool_call>call:f{n:1}<tool_call|>' | edgeval model \
            parse gemma4"
    )]
    Parse {
        /// gemma4, functiongemma, gemma3-json, qwen3, qwen3.5, granite, llama3, mistral, lfm2,
        /// smollm2 or smollm3
        format: String,
    },
}

#[derive(Args)]
pub struct Chosen {
    /// A local model, as `edgeval run --model` takes it; `chat` takes a served one too
    model: String,
    /// none, q8_0, q4_0 or q4_k [default: the catalog's, or as stored]
    #[arg(long)]
    quant: Option<Quant>,
    #[command(flatten)]
    lora: LoraFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

#[derive(Args)]
pub struct Bench {
    /// Tokens to prefill
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count(1 << 20))]
    prompt: usize,
    /// Tokens to decode for each sequence
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = count(1 << 20))]
    reply: usize,
    /// Tokens that come before those, which the sequences share [default: 2000, or what the model
    /// has room for]
    #[arg(
        long,
        value_name = "N",
        value_parser = RangedU64ValueParser::<usize>::new().range(..=1 << 20)
    )]
    context: Option<usize>,
    /// How many sequences to decode together, after one alone
    #[arg(
        long,
        value_name = "N",
        default_value = "8,32",
        value_delimiter = ',',
        value_parser = count(128)
    )]
    sequences: Vec<usize>,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    model: Chosen,
}

#[derive(Args)]
pub struct Asking {
    /// on or off [default: the request's `chat_template_kwargs`, or the model's own]
    #[arg(long, value_parser = switch)]
    thinking: Option<bool>,
    /// Tokens in the prompt and the reply together [default: 8192]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    #[command(flatten)]
    model: Chosen,
}

impl Chosen {
    fn checkpoint(&self) -> Result<(Checkpoint, Options)> {
        let spec = self.lora.spec(&self.model)?;
        let options = self.engine.options(self.quant)?;
        let path = spec.locate(self.engine.offline.is_on())?;
        Ok((
            spec.checkpoint_at(&path)?,
            spec.options_for(&path, &options)?,
        ))
    }

    fn decoder(
        &self,
        (checkpoint, options): &(Checkpoint, Options),
        capacity: Capacity,
    ) -> Result<Decoder> {
        Ok(options.place_decoder(checkpoint, self.engine.placement(None), capacity)?)
    }
}

impl Bench {
    fn run(&self, out: &mut dyn Write) -> Result<()> {
        let opened = self.model.checkpoint()?;
        let room = opened.0.weights.config().context.saturating_sub(self.reply);
        let context = self.context.unwrap_or(Workload::DEFAULT_CONTEXT.min(room));
        let mut sequences = [&[1], &self.sequences[..]].concat();
        sequences.sort_unstable();
        sequences.dedup();
        let workload = Workload::new(self.prompt, self.reply, context, sequences);
        let rates = workload.measure(&self.model.decoder(&opened, workload.capacity())?)?;

        let mut record = json!({"prefill": rates.prefill});
        for (&count, rate) in workload.sequences.iter().zip(rates.decode) {
            record[decode_field(count)] = json!(rate);
        }
        record["context"] = json!(context);
        let fields = record
            .as_object()
            .into_iter()
            .flatten()
            .map(|(field, _)| field.as_str());
        Grid::of(&fields.collect::<Vec<_>>(), vec![record.clone()]).write(self.format.format, out)
    }
}

impl Asking {
    fn request(&self) -> Result<Request> {
        let body = edgeval_models::json::parse(&standard_input()?)
            .map_err(|error| bad_input!("the request on standard input is not JSON: {error}"))?;
        let mut request = openai::read_request(&body)
            .map_err(|error| error.within("the request on standard input"))?;
        request.settings.thinking = self.thinking.or(request.settings.thinking);
        request.settings.context = self.context;
        Ok(request)
    }

    fn chat(&self, out: &mut dyn Write) -> Result<()> {
        let Chosen {
            model,
            quant,
            lora,
            engine,
        } = &self.model;
        let spec = lora.spec(model)?;
        let mut request = self.request()?;
        let options = engine.options(*quant)?;
        let placement = engine.placement(self.context);
        let model = spec.open_on(
            &options,
            placement,
            Default::default(),
            engine.offline.is_on(),
        )?;
        let runtime = runtime()?;
        runtime.block_on(model.ask_server());
        request.settings = model.resolve_settings(&request.settings)?;
        let mut losses = model.schema_losses(&request.tools)?;
        losses.sort_by_key(|loss| loss.rank());
        for loss in losses {
            warn!(
                "the template never shows the model {}",
                terminal_safe(&loss.to_string())
            );
        }
        let reply = runtime.block_on(model.reply(&request))?;
        if reply.finish == edgeval_models::chat::Finish::ContextFull
            && reply.usage.output_tokens == 0
        {
            refuse!("the prompt does not fit in the context; shorten it, or raise --context");
        }
        Ok(writeln!(
            out,
            "{}",
            json_safe(&openai::write_response(&spec.name, &reply).to_string())
        )?)
    }
}

impl Command {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        match self {
            Self::List(format) => lists::models()?.write(format.format, out)?,
            Self::Pull { model, to, offline } => {
                let path = Spec::parse(model)?.pull(offline.is_on())?;
                let path = to
                    .as_ref()
                    .map(|folder| copy_out(&path, folder))
                    .transpose()?
                    .unwrap_or(path);
                writeln!(out, "{}", path.display())?;
            }
            Self::Chat(asking) => asking.chat(out)?,
            Self::Render(asking) => {
                let request = asking.request()?;
                let (checkpoint, options) = asking.model.checkpoint()?;
                write!(
                    out,
                    "{}",
                    options.load_prompter(&checkpoint)?.0.render(&request)?
                )?;
            }
            Self::Logits { tokens, model } => {
                let decoder =
                    model.decoder(&model.checkpoint()?, Capacity::one_sequence(tokens.len()))?;
                let logits = decoder.feed(&mut decoder.new_cache(), tokens, tokens.len())?;
                writeln!(out, "{}", serde_json::to_string(&logits)?)?;
            }
            Self::Bench(bench) => bench.run(out)?,
            Self::Parse { format } => {
                let parsed = format::parse(format::by_name(format)?, &standard_input()?);
                let result = match parsed.error {
                    Some(error) => {
                        json!({
                            "error": error.kind,
                            "position": error.position,
                            "expected": error.expected,
                        })
                    }
                    None if parsed.reasoning.is_empty() => {
                        json!({"calls": parsed.calls, "text": parsed.text})
                    }
                    None => {
                        json!({
                            "calls": parsed.calls,
                            "text": parsed.text,
                            "reasoning": parsed.reasoning,
                        })
                    }
                };
                writeln!(out, "{}", json_safe(&result.to_string()))?;
            }
        }
        Ok(())
    }
}
