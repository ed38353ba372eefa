//! Has a model label stored episodes. Its replies are kept in the transcript, and the scorer reads
//! them.

use anyhow::Result;
use edgeval_models::chat::{Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::prices::Prices;
use edgeval_models::{Error, Model, progress};
use futures::future::try_join_all;
use tracing::info;

use super::registry::Scorers;
use super::verdict::score_again;
use crate::analysis::{Tally, tallies};
use crate::store::{Store, StoredEpisode, Update};
use crate::suite::user::turns;
use crate::text::{dollars, terminal_safe};
use crate::types::{Judgement, Score, Suite};

/// Used when a deterministic judge is asked several times, so that its replies can vary.
const TEMPERATURE_OF_REPEATS: f64 = 0.6;

/// A model that labels stored episodes.
pub struct Judge<'a> {
    /// The model to ask.
    pub model: &'a dyn Model,
    /// How often it is asked about each episode.
    pub repeats: u32,
    /// What its replies cost.
    pub prices: &'a Prices,
    /// In dollars.
    pub budget: Option<f64>,
}

/// What a judge is to be asked about an episode. A user's task has a question for each judged turn,
/// unless its verdict is plain without them.
fn questions(suite: &dyn Suite, episode: &StoredEpisode) -> Result<Vec<String>> {
    if !suite.about().is_users() {
        let question = suite.question_for_judge(&episode.task, &episode.transcript);
        return Ok(question.into_iter().collect());
    }
    let mut unjudged = episode.clone();
    unjudged.transcript.judgement = None;
    score_again(&mut unjudged, suite)?;
    if unjudged.passed.is_some() {
        return Ok(Vec::new());
    }
    let played = turns::played(&unjudged.task, &unjudged.transcript);
    let each = played
        .iter()
        .filter_map(|it| suite.question_for_judge(&it.task, &it.transcript));
    Ok(each.collect())
}

impl Judge<'_> {
    async fn ask(&self, question: &str, key: &str, repeat: u32) -> Result<Reply, Error> {
        let mut settings = self.model.resolve_settings(&Settings::default())?;
        if self.repeats > 1 && self.model.is_deterministic(&settings) {
            settings = self.model.resolve_settings(&Settings {
                temperature: Some(TEMPERATURE_OF_REPEATS),
                ..Settings::default()
            })?;
        }
        let messages = vec![Message::User {
            content: question.into(),
        }];
        let draw = SamplingSeed {
            task: key.into(),
            repeat,
            ..SamplingSeed::default()
        };
        self.model
            .reply(&Request {
                messages,
                settings,
                draw,
                tools: Vec::new(),
            })
            .await
    }

    /// Labels the episodes of the rows that are `wanted`, and gives what that cost in dollars.
    pub(crate) async fn label_rows(
        &self,
        store: &mut Store,
        scorers: Scorers,
        wanted: impl Fn(&Tally) -> bool,
    ) -> Result<f64> {
        let mut keys = Vec::new();
        for tally in tallies(store)?.iter().filter(|tally| wanted(tally)) {
            keys.extend(store.keys_in_row(tally.suite_id, tally.setup_id)?);
        }
        self.label_with(store, scorers, &keys).await
    }

    /// Labels those of the episodes that need it, and that this judge has not labelled so often.
    pub async fn label(&self, store: &mut Store, keys: &[String]) -> Result<()> {
        self.label_with(store, Scorers::default(), keys)
            .await
            .map(drop)
    }

    /// A judge whose replies left the episode without a verdict is asked again.
    fn has_labelled(&self, episode: &StoredEpisode, questions: usize) -> bool {
        let is_own = |it: &Judgement| {
            it.judge == self.model.identity().name
                && it.replies.len() >= questions * self.repeats as usize
        };
        episode.passed.is_some() && episode.transcript.judgement.as_ref().is_some_and(is_own)
    }

    /// A judge that has no price and has cost nothing is free, whatever the budget.
    fn is_over_budget(&self, spent: f64) -> bool {
        let is_paid = spent > 0.0 || self.prices.of(&self.model.identity().origin).is_some();
        is_paid && self.budget.is_some_and(|budget| spent >= budget)
    }

    async fn label_with(
        &self,
        store: &mut Store,
        mut scorers: Scorers,
        keys: &[String],
    ) -> Result<f64> {
        let identity = self.model.identity();
        let bar = progress::bar(Some(keys.len() as u64));
        let mut labelled = 0;
        let mut unread = 0;
        let mut unscored = 0;
        let mut kind = "reports";
        let mut spent = 0.0;
        for key in bar.wrap_iter(keys.iter()) {
            let mut episode = store.load(key)?;
            let Some(suite) = scorers.of(store, &episode)? else {
                continue;
            };
            if suite.about().is_users() {
                kind = "answers";
            }
            let questions = questions(&*suite, &episode)?;
            if questions.is_empty() || self.has_labelled(&episode, questions.len()) {
                continue;
            }
            if self.is_over_budget(spent) {
                info!(
                    "--max-cost was reached before the judge had finished; the same command goes on"
                );
                break;
            }
            let asked = questions.iter().flat_map(|question| {
                (0..self.repeats).map(move |repeat| self.ask(question, key, repeat))
            });
            let replies = try_join_all(asked).await;
            let replies =
                replies.map_err(|error| error.within(format!("the judge {}", identity.name)))?;
            spent += self
                .prices
                .dollars(&identity.origin, replies.iter())
                .unwrap_or(0.0);
            let replies = replies.into_iter().map(|reply| reply.text).collect();
            let old = episode.clone();
            episode.transcript.judgement = Some(Judgement {
                judge: identity.name.clone(),
                replies,
            });
            score_again(&mut episode, &*suite)?;
            labelled += 1;
            let labeller = episode.metadata.get(Score::LABELLED_BY);
            unread += usize::from(labeller.is_some_and(|it| *it != identity.name));
            unscored += usize::from(episode.passed.is_none());
            let loses_verdict = old.passed.is_some() && episode.passed.is_none();
            store.update(&[match loses_verdict {
                true => Update::Replaced {
                    old: old.into(),
                    unscored: episode.into(),
                },
                false => Update::Changed(episode.into()),
            }])?;
        }
        bar.finish_and_clear();
        let mut summary = format!(
            "{}: judged {labelled} {kind}",
            terminal_safe(&identity.name)
        );
        if spent > 0.0 {
            summary += &format!(", for ${}", dollars(spent));
        }
        if unread > 0 {
            summary += &format!("; {unread} got no readable label, and keep the rules' one");
        }
        if unscored > 0 {
            summary += &format!("; {unscored} got no readable verdict, and have no score");
        }
        info!("{summary}");
        Ok(spent)
    }
}
