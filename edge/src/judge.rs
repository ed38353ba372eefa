//! Has a model label stored episodes. Its replies are kept in the transcript, and the scorer reads them.

use std::collections::HashMap;

use anyhow::Result;
use edgeval_models::chat::{Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::prices::Prices;
use edgeval_models::{Error, Model};
use indicatif::ProgressBar;
use tracing::info;

use crate::store::Store;
use crate::text::{dollars, terminal_safe};
use crate::transcript::Judgement;

/// Used when a deterministic judge is asked several times, so that its replies can vary.
const TEMPERATURE_OF_REPEATS: f64 = 0.6;

pub struct Judge<'a> {
    pub model: &'a dyn Model,
    pub repeats: u32,
    pub prices: &'a Prices,
    /// In dollars.
    pub budget: Option<f64>,
}

impl Judge<'_> {
    async fn ask(&self, question: &str, key: &str, repeat: u32) -> Result<Reply, Error> {
        let mut settings = self.model.resolve_settings(&Settings::default())?;
        if self.repeats > 1 && self.model.is_deterministic(&settings) {
            settings = self
                .model
                .resolve_settings(&Settings { temperature: Some(TEMPERATURE_OF_REPEATS), ..Settings::default() })?;
        }
        let (messages, draw) = (
            vec![Message::User { content: question.into() }],
            SamplingSeed { task: key.into(), repeat, ..SamplingSeed::default() },
        );
        self.model.reply(&Request { messages, settings, draw, tools: Vec::new() }).await
    }

    /// Labels those of the episodes that need it, and that this judge has not labelled so often.
    pub async fn label(&self, store: &mut Store, keys: &[String]) -> Result<()> {
        let (identity, mut suites, bar) = (self.model.identity(), HashMap::new(), ProgressBar::new(keys.len() as u64));
        let (mut labelled, mut unread, mut spent) = (0, 0, 0.0);
        for key in bar.wrap_iter(keys.iter()) {
            let mut episode = store.episode(key)?;
            let Some(suite) = store.scorer(&episode, &mut suites)? else { continue };
            let is_done = |it: &Judgement| it.judge == identity.name && it.replies.len() >= self.repeats as usize;
            let question = suite.question_for_judge(&episode.task, &episode.transcript);
            let Some(question) = question.filter(|_| !episode.transcript.judgement.as_ref().is_some_and(is_done))
            else {
                continue;
            };
            if self.budget.is_some_and(|budget| spent >= budget)
                && (spent > 0.0 || self.prices.of(&identity.origin).is_some())
            {
                info!("--max-cost was reached before the judge had finished; the same command goes on");
                break;
            }
            let replies =
                futures::future::try_join_all((0..self.repeats).map(|repeat| self.ask(&question, key, repeat))).await;
            let replies = replies.map_err(|error| error.within(format!("the judge {}", identity.name)))?;
            spent += self.prices.dollars(&identity.origin, replies.iter()).unwrap_or(0.0);
            let replies = replies.into_iter().map(|reply| reply.text).collect();
            episode.transcript.judgement = Some(Judgement { judge: identity.name.clone(), replies });
            let score = suite.score(&episode.task, &episode.transcript)?;
            (labelled, unread) = (labelled + 1, unread + usize::from(score.marks["labelled_by"] != identity.name));
            store.amend(key, &episode.transcript, &score)?;
        }
        bar.finish_and_clear();
        let cost = if spent > 0.0 { format!(", for ${}", dollars(spent)) } else { String::new() };
        let fallback = if unread > 0 {
            format!("; {unread} got no readable label, and keep the rules' one")
        } else {
            String::new()
        };
        info!("{}: judged {labelled} reports{cost}{fallback}", terminal_safe(&identity.name));
        Ok(())
    }
}
