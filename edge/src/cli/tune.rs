//! `edgeval tune`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use edgeval_models::chat::Effort;
use edgeval_models::schema::Rewrite;
use edgeval_models::weights::Quant;
use tracing::info;

use super::engine::{EngineFlags, switch};
use super::suite::SetFlag;
use super::sweep::{SweepFlags, report_failures, report_spending};
use super::{FormatFlag, StoreFlag};
use crate::error::refuse;
use crate::input::{ToolSet, is_constrained};
use crate::report::{Format, views};
use crate::run::sweep::Sweep;
use crate::run::tune::{self, output};
use crate::run::{registry, runtime, tool_source};
use crate::store::Store;
use crate::text::{json_safe, terminal_safe};
use crate::types::Suite;

/// Find the form of your tools that a model does best with, and confirm it on held-out tasks. The
/// same command resumes.
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval tune tasks.jsonl --model granite-4.0-350m --out tuned")]
pub struct Tune {
    /// A suite, as `edgeval suite list` names it, or your own: a .jsonl file, a log or a folder
    suite: String,
    /// The model, as `edgeval run` names it
    #[arg(long, value_name = "M")]
    model: String,
    /// A folder for the recommended tools, the Python that maps their calls back, and the result
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The tools to write to --out, such as the file that the suite was generated from [default:
    /// the suite's]
    #[arg(long, value_name = "TOOLS", requires = "out")]
    tools: Option<String>,
    /// The forms to try, such as clean,clean+flat [default: each rewrite, and each combination with
    /// clean]
    #[arg(long, value_delimiter = ',', value_name = "REWRITE")]
    schema: Vec<Rewrite>,
    /// The decodings to try: free,constrained [default: all that the model allows]
    #[arg(long, value_delimiter = ',', value_parser = is_constrained)]
    decoding: Vec<bool>,
    /// The share of the tasks that is kept for testing the choice
    #[arg(long, value_name = "SHARE", default_value_t = 0.5, value_parser = share)]
    held_out: f64,
    /// The temperature [default: a local model's own, or the server's]
    #[arg(long, allow_negative_numbers = true)]
    temperature: Option<f64>,
    /// The thinking mode: on or off [default: the model's own]
    #[arg(long, value_parser = switch)]
    thinking: Option<bool>,
    /// A served model's reasoning effort [default: its own]
    #[arg(long)]
    effort: Option<Effort>,
    /// A system prompt, which follows each task's own
    #[arg(long, value_name = "FILE")]
    system: Option<PathBuf>,
    /// The quantisation: none, q8_0, q4_0 or q4_k [default: the catalog's, or as stored]
    #[arg(long)]
    quant: Option<Quant>,
    #[command(flatten)]
    sweep: SweepFlags,
    #[command(flatten)]
    set: SetFlag,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok();
    let share = share.filter(|it| 0.0 < *it && *it < 1.0);
    share.ok_or("use a share between 0 and 1, such as 0.5")
}

impl Tune {
    fn sweep(&self) -> Result<Sweep> {
        let mut arm = self.sweep.base();
        arm.model.temperature = self.temperature;
        arm.model.thinking = self.thinking;
        arm.model.effort = self.effort;
        if let Some(path) = &self.system {
            arm.harness.system = self.sweep.system(path)?;
        }
        let mut sweep = self.sweep.sweep(&self.engine)?;
        sweep.arms = vec![arm];
        sweep.check()?;
        let offline = self.engine.offline.is_on();
        sweep.suites = vec![registry::open_one(
            &self.suite,
            &self.set.set,
            offline,
            &self.store.db,
        )?];
        if let Some(id) = sweep.task_for_judge() {
            refuse!("only a judge can score the task `{id}`, and `tune` has none");
        }
        Ok(sweep)
    }

    fn tools_to_write(&self, suite: &dyn Suite) -> Result<ToolSet> {
        let offline = self.engine.offline.is_on();
        let tested = tool_source::of_suite(&self.suite, suite)?;
        let Some(name) = &self.tools else {
            return Ok(tested);
        };
        let given = tool_source::open(name, &[], offline, &self.store.db)?;
        output::check_tested(&given, &tested)?;
        Ok(given)
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        let tune = tune::Tune {
            sweep: self.sweep()?,
            rewrites: self.schema.clone(),
            decodings: self.decoding.clone(),
            held_out_share: self.held_out,
        };
        tune.split()?;
        let suite = tune.sweep.suites[0].clone();
        let tools = self.tools_to_write(&*suite)?;
        let options = self.engine.model_options(self.sweep.retry_policy())?;
        let names = std::slice::from_ref(&self.model);
        let quants = self.quant.as_slice();
        let models = options.open_all(names, quants, &tune.sweep, &self.store.db, 0)?;
        let model = &*models[0];
        if let Some(folder) = &self.out {
            let inputs = [&self.suite, self.tools.as_deref().unwrap_or_default()];
            output::prepare(folder, &inputs)?;
        }

        let mut store = Store::create(&self.store.db)?;
        let tuned = runtime()?.block_on(tune.run(&mut store, model))?;
        let record = views::tune::record(&tuned, &suite.about().name, &model.identity().name);
        let held_out = tuned.held_out.as_ref();
        if let Some(key) = held_out.and_then(|it| it.baseline.first_key()) {
            store.add_tuning(key, views::tune::verdict(&tuned))?;
        }
        if let Some(folder) = self.out.as_ref().filter(|_| tuned.is_finished()) {
            output::write(folder, &tools, tuned.recommended().rewrite, &record)?;
            let folder = terminal_safe(&folder.display().to_string());
            info!("wrote {} to {folder}", output::FILES.join(", "));
        }
        match self.format.format {
            Format::Json => writeln!(out, "{}", json_safe(&format!("{record:#}")))?,
            format => views::tune::tune(&tuned, &record).write(format, out)?,
        }
        report_spending(&tuned.outcome);
        report_failures(tuned.outcome)
    }
}
