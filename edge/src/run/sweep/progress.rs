//! How far a run has come and how long is left: a bar on a terminal, occasional lines in a log.

use std::time::{Duration, Instant};

use edgeval_models::progress;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use tracing::info;

use crate::store::Recorded;
use crate::text::terminal_safe;
use crate::types::Ending;

const LOG_EVERY: Duration = Duration::from_secs(10);

pub struct Progress {
    bar: ProgressBar,
    total: usize,
    done: usize,
    passed: usize,
    logged: Instant,
    last_outage: String,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_bar} {msg}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = progress::bar(Some(total as u64)).with_style(style);
        bar.set_message(format!("0/{total} episodes"));
        bar.enable_steady_tick(Duration::from_millis(500));
        Self {
            bar,
            total,
            done: 0,
            passed: 0,
            logged: Instant::now(),
            last_outage: String::new(),
        }
    }

    pub fn advance(&mut self, episodes: &[Recorded]) {
        for Recorded { episode, .. } in episodes {
            self.done += 1;
            self.passed += usize::from(episode.score.as_ref().is_some_and(|score| score.passed));
            if let Ending::Outage { cause } = &episode.transcript.ending
                && *cause != self.last_outage
            {
                info!("outage: {}", terminal_safe(cause));
                self.last_outage.clone_from(cause);
            }
        }
        let Self {
            total,
            done,
            passed,
            ..
        } = *self;
        let left = self
            .bar
            .elapsed()
            .mul_f64(total.saturating_sub(done) as f64 / done.max(1) as f64);
        let status = format!(
            "{done}/{total} episodes, {passed} passed, about {} left",
            HumanDuration(left)
        );
        if self.bar.is_hidden() && done < total && self.logged.elapsed() > LOG_EVERY {
            info!("{status}");
            self.logged = Instant::now();
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(status);
    }
}
