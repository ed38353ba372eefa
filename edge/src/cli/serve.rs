//! `edgeval serve`.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use clap::Args;
use edgeval_models::Model;
use edgeval_models::chat::Settings;
use edgeval_models::schema::Rewrite;
use edgeval_models::weights::Quant;

use super::engine::{EngineFlags, LoraFlag, count, switch};
use crate::input::is_constrained;
use crate::run::runtime;
use crate::serve::{Policy, Server, check_address};

/// Offer a local model as an OpenAI-compatible endpoint, and print its address
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval serve smollm2-1.7b --port 8080")]
pub struct Serve {
    /// A local model, as `edgeval run --model` takes it
    model: String,
    /// The address to listen on; any but a loopback one needs a key
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", value_parser = host)]
    host: IpAddr,
    /// 0 takes any free port
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The key that clients must send; other users can see a flag, but not the variable
    #[arg(
        long,
        value_name = "KEY",
        env = "EDGEVAL_API_KEY",
        hide_env_values = true
    )]
    api_key: Option<String>,
    /// Requests that may wait or run at once; others get 429
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = count(4096))]
    queue: usize,
    /// Tokens in a prompt and its reply together [default: 8192]
    #[arg(long, value_name = "N")]
    context: Option<usize>,
    /// on or off, for requests that do not say [default: the model's own]
    #[arg(long, value_parser = switch)]
    thinking: Option<bool>,
    /// For requests that do not say [default: the model's own, which may be 0]
    #[arg(long)]
    temperature: Option<f64>,
    /// free or constrained, whatever a request says [default: constrained if a tool is `strict`]
    #[arg(long, value_parser = is_constrained)]
    decoding: Option<bool>,
    /// Show the model each request's tools under this rewrite, such as clean+flat, and map its
    /// calls back
    #[arg(long, value_name = "REWRITE", default_value = "as-is")]
    schema: Rewrite,
    /// none, q8_0, q4_0 or q4_k [default: the catalog's, or as stored]
    #[arg(long)]
    quant: Option<Quant>,
    #[command(flatten)]
    lora: LoraFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

fn host(text: &str) -> Result<IpAddr, &'static str> {
    if text == "localhost" {
        Ok(Ipv4Addr::LOCALHOST.into())
    } else {
        text.parse().or(Err("use an IP address"))
    }
}

impl Serve {
    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let key = self
            .api_key
            .as_deref()
            .map(str::trim)
            .filter(|key| !key.is_empty());
        check_address(self.host, key)?;
        let options = self.engine.options(self.quant)?;
        let placement = self.engine.placement(self.context);
        let model = self.lora.spec(&self.model)?.open_local_on(
            &options,
            placement,
            self.engine.offline.is_on(),
        )?;
        let context = model
            .resolve_settings(&Settings {
                context: self.context,
                temperature: self.temperature,
                ..Settings::default()
            })?
            .context;
        runtime()?.block_on(async {
            let listener = tokio::net::TcpListener::bind((self.host, self.port)).await;
            let listener = listener
                .with_context(|| format!("cannot listen on {}, port {}", self.host, self.port))?;
            model.prepare(context)?;
            let policy = Policy {
                context,
                thinking: self.thinking,
                temperature: self.temperature,
                constrained: self.decoding,
            };
            let server = Server::new(model, policy, key.map(String::from), self.queue)?;
            let server = server.with_rewrite(self.schema);
            writeln!(out, "http://{}/v1", listener.local_addr()?)?;
            out.flush()?;
            server.serve(listener).await
        })
    }
}
