//! `edgeval suite generate`.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use edgeval_models::Spec;
use edgeval_models::engine::Placement;
use edgeval_models::remote::RetryPolicy;
use tracing::{info, warn};

use super::StoreFlag;
use super::engine::EngineFlags;
use crate::run::reword::reword;
use crate::run::{runtime, tool_source};
use crate::suite::generate::{GenerateOptions, Generated, generate};
use crate::text::{counted, json_safe, terminal_safe};

/// Gaps that are named without --verbose.
const MAX_GAPS: usize = 20;

#[derive(Args)]
pub struct Generate {
    /// A file of tools in OpenAI's, Anthropic's, Gemini's or MCP's form, an MCP server's URL or
    /// client file, or a suite
    tools: String,
    /// tasks=N [default: 100, or enough to cover the tools], seed=S [0], distractors=N [3], or
    /// tools=NAME,NAME; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// A model to reword the requests; a rewording that loses a value is dropped
    #[arg(long, value_name = "M")]
    model: Option<String>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

fn report(Generated { tasks, gaps }: &Generated) {
    for gap in gaps.iter().take(MAX_GAPS) {
        warn!("could not cover {}", terminal_safe(gap));
    }
    for gap in gaps.iter().skip(MAX_GAPS) {
        tracing::debug!("could not cover {}", terminal_safe(gap));
    }
    let coverage = match gaps.len() {
        0 => "every tool, path and branch is covered".into(),
        count @ ..=MAX_GAPS => counted(count, "gap"),
        count => format!("{count} gaps, which --verbose names"),
    };
    let without_call = tasks.iter().filter(|it| it.call.is_none()).count();
    let tasks = counted(tasks.len(), "task");
    info!("{tasks}, {without_call} with no call; {coverage}");
}

impl Generate {
    fn reword(&self, name: &str, generated: &mut Generated, seed: u64) -> Result<()> {
        let options = self.engine.model_options(RetryPolicy::default())?;
        let model = Spec::parse(name)?.open_on(
            &options.engine,
            Placement::new(options.device),
            options.retry_policy,
            options.offline,
        )?;
        let tasks = &mut generated.tasks;
        runtime()?.block_on(reword(&*model, tasks, seed))?;
        let asked = tasks.iter().filter(|it| it.call.is_some()).count();
        let kept = tasks.iter().filter(|it| it.reworded_by.is_some()).count();
        info!(
            "{kept} of {} were kept; the other tasks have their plain words",
            counted(asked, "rewording")
        );
        Ok(())
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let options = GenerateOptions::parse(&self.set)?;
        let offline = self.engine.offline.is_on();
        let tools = tool_source::open(&self.tools, &[], offline, &self.store.db)?;
        let mut generated = generate(&tool_source::first_of_each_name(&tools), &options)?;
        if let Some(name) = &self.model {
            self.reword(name, &mut generated, options.seed)?;
        }
        for task in &generated.tasks {
            let line = task.to_line(tools.form()).to_string();
            writeln!(out, "{}", json_safe(&line))?;
        }
        report(&generated);
        Ok(())
    }
}
