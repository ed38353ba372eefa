//! `edgeval probe`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::Args;
use edgeval_models::chat::Settings;
use indicatif::ProgressBar;
use tracing::info;

use super::engine::{EngineFlags, count};
use super::subjects::{Opened, Subject, SubjectFlags};
use super::{FormatFlag, StoreFlag};
use crate::probe::{Prober, wrong_values};
use crate::store::{Store, Stored};
use crate::text::{short, terminal_safe};
use crate::{refuse, report};

/// Replay each wrong value of a local model, and tell sampling noise from a habit
#[derive(Args)]
#[command(after_help = "Example:\n  edgeval probe --temperature 0.3,0.6,1\n  edgeval probe 3fa9c1")]
pub struct Probe {
    #[command(flatten)]
    chosen: SubjectFlags,
    /// Temperatures to give the odds at [default: the run's own, and 0, 0.6 and 1]
    #[arg(long, value_delimiter = ',', allow_negative_numbers = true)]
    temperature: Vec<f64>,
    /// Only the first N wrong values of each model
    #[arg(long, value_name = "N", value_parser = count(1 << 32))]
    limit: Option<usize>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    format: FormatFlag,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Probe {
    /// An episode of an edited task is probed only if it is named.
    fn values_in(&self, episode: &Stored) -> usize {
        let is_current = !episode.superseded || !self.chosen.episodes.is_empty();
        if episode.setup.is_local() && is_current { wrong_values(episode).count() } else { 0 }
    }

    pub fn run(&self, out: &mut dyn Write) -> Result<()> {
        self.temperature
            .iter()
            .try_for_each(|&it| Settings { temperature: Some(it), ..Settings::default() }.check())?;
        let store = Store::read(&self.store.db)?;
        let subjects = self.chosen.subjects(&store, |episode| Ok(self.values_in(episode)))?;
        let (mut probed, mut failures) = (Vec::new(), 0);
        if subjects.is_empty() {
            info!("no local model wrote a wrong value whose right one is known, so there is nothing to probe");
        }
        let mut matched = false;
        for subject @ Subject { context, keys, work: values, .. } in &subjects {
            let name = self.chosen.name(subject);
            let model = match self.chosen.open(subject, &self.engine)? {
                Opened::Model(model) => model,
                Opened::NotChosen => continue,
                Opened::Missing(why) => {
                    info!("{}", terminal_safe(&format!("cannot probe {name}: {why}; see --model and --template")));
                    failures += values;
                    continue;
                }
            };
            matched = true;
            let mut left = self.limit.map_or(*values, |limit| limit.min(*values));
            info!("{}: probing {left} wrong values", terminal_safe(name));
            let (mut prober, bar) = (Prober::new(&model, *context, &self.temperature)?, ProgressBar::new(left as u64));
            for key in keys {
                let episode = store.episode(key)?;
                for wrong in wrong_values(&episode).take(left) {
                    match prober.probe(&episode, wrong) {
                        Ok(one) => probed.push(one),
                        Err(error) => {
                            info!("episode {}: {}", short(key), terminal_safe(&format!("{error:#}")));
                            failures += 1;
                        }
                    }
                    left -= 1;
                    bar.inc(1);
                }
            }
            bar.finish_and_clear();
        }
        if let Some(name) = self.chosen.model.as_ref().filter(|_| !matched && !subjects.is_empty()) {
            refuse!("none of the wrong values was written with the weights and template of {name}");
        }
        report::probe::probe(&probed).write(self.format.format, out)?;
        if failures > 0 {
            bail!("{failures} wrong values could not be probed");
        }
        Ok(())
    }
}
