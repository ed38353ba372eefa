//! `edgeval lint`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::engine::Options;
use edgeval_models::{Spec, format};
use tracing::info;

use super::suite::SetFlag;
use super::{FormatFlag, OfflineFlag, StoreFlag};
use crate::diagnose::lint::{Severity, Target, lint};
use crate::report::views;
use crate::run::tool_source;
use crate::text::counted;

/// Find what a template drops from your tools, what they cost, and their risky shapes. It needs no
/// weights.
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval lint tools.json --model granite-4.0-350m")]
pub struct Lint {
    /// A file of tools in OpenAI's, Anthropic's, Gemini's or MCP's form, an MCP server's URL or
    /// client file, or a suite
    tools: String,
    /// The model whose template and tokenizer to use, or whose provider's strict mode to warn of
    #[arg(long, value_name = "M")]
    model: Option<String>,
    /// A Jinja chat template to use, alone or instead of the model's own
    #[arg(long, value_name = "FILE")]
    template: Option<PathBuf>,
    /// The syntax of tool calls [default: detected from the template]
    #[arg(long, value_name = "FORMAT")]
    call_format: Option<String>,
    /// List only findings that are at least this severe
    #[arg(long, value_enum, default_value = "info")]
    severity: Severity,
    #[command(flatten)]
    set: SetFlag,
    #[command(flatten)]
    offline: OfflineFlag,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
}

impl Lint {
    fn target(&self) -> Result<Target> {
        let call_format = self.call_format.as_deref().map(format::by_name);
        let options = Options {
            call_format: call_format.transpose()?,
            template: self.template.clone(),
            ..Options::default()
        };
        let spec = self.model.as_deref().map(Spec::parse).transpose()?;
        let mut target = Target {
            provider: spec.as_ref().and_then(Spec::provider),
            ..Target::default()
        };
        if let Some(spec) = spec.filter(Spec::is_local) {
            target.prompter = Some(spec.open_prompter(&options, self.offline.is_on())?);
            target.has_tokenizer = true;
        } else if self.template.is_some() {
            target.prompter = Some(options.load_template_alone()?);
        } else {
            info!("no template is checked; give a local --model, or --template FILE");
        }
        if !target.has_tokenizer {
            info!("without a local --model, tokens are estimated from bytes");
        }
        Ok(target)
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let offline = self.offline.is_on();
        let tools = tool_source::open(&self.tools, &self.set.set, offline, &self.store.db)?;
        let lints = lint(tools.tools(), &self.target()?);
        let grid = views::lint::lint(&lints, tools.tools().count(), self.severity);
        grid.write(self.format.format, out)?;
        match lints
            .iter()
            .filter(|it| it.severity == Severity::Error)
            .count()
        {
            0 => Ok(()),
            errors => bail!("the tools have {}", counted(errors, "error")),
        }
    }
}
