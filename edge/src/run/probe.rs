//! Tells sampling noise from systematic errors: replays each wrong argument value of a
//! local model, and computes the right and wrong values' probabilities from its logits.

use std::collections::HashMap;

use anyhow::{Context, Result};
use edgeval_models::Model;
use edgeval_models::chat::{Request, Settings};
use edgeval_models::engine::{Local, Odds, Probe, Question};
use edgeval_models::schema::{Path, Schema};
use serde::Serialize;
use serde_json::{Value, json};

use super::rewriting::RewrittenTools;
use crate::analysis::episode_summary;
use crate::store::StoredEpisode;
use crate::types::{Diagnosis, ExpectedValue, Finding};

/// The odds are given at these, and at the temperatures of the episode's own run.
const DEFAULT_TEMPERATURES: [f64; 3] = [0.0, 0.6, 1.0];

/// Whether a wrong value is a habit or sampling noise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The likeliest value is wrong too.
    Structural,
    /// The likeliest value is right, but sampling picked another.
    Sampling,
}

/// What probing one wrong value showed.
pub struct Probed {
    /// What identifies the episode.
    pub episode: Value,
    /// The wrong value.
    pub finding: Finding,
    /// The values that would have been right.
    pub right: Vec<Value>,
    /// The temperatures at which `odds` gives the chances.
    pub temperatures: Vec<f64>,
    /// The chances of the right and of the written value.
    pub odds: Odds,
    /// Whether it is a habit or noise.
    pub verdict: Verdict,
}

/// A finding in which one plain value stands where another should, or where none should.
pub struct WrongValue<'a> {
    finding: &'a Finding,
    pointer: &'a str,
    matcher: ExpectedValue,
    right: Vec<Value>,
}

pub fn wrong_values(diagnosis: &Diagnosis) -> impl Iterator<Item = WrongValue<'_>> {
    diagnosis.findings.iter().filter_map(|finding| {
        let case = &finding.case;
        case.written
            .as_ref()
            .filter(|written| !written.is_array() && !written.is_object())?;
        let matcher = if case.unwanted {
            ExpectedValue::AnyOf(Vec::new())
        } else {
            ExpectedValue::read(case.expected.as_ref()?).ok()?
        };
        let plain = matcher
            .options()
            .into_iter()
            .filter(|option| matches!(option, ExpectedValue::Is(_) | ExpectedValue::Like(_)));
        let mut right: Vec<Value> = plain
            .filter_map(|option| option.example_for(Schema::any()))
            .collect();
        right.sort_by_key(Value::to_string);
        right.dedup();
        (case.unwanted || !right.is_empty()).then_some(WrongValue {
            finding,
            pointer: case.pointer.as_deref()?,
            matcher,
            right,
        })
    })
}

/// Where the model itself wrote the value that a finding has at `pointer`.
fn shown_pointer(episode: &StoredEpisode, finding: &Finding, pointer: &str) -> Result<String> {
    let tools = RewrittenTools::new(&episode.task.tools, episode.setup.harness.schema);
    let call = finding
        .call
        .and_then(|it| episode.transcript.calls().nth(it));
    let (Some(tool), Some(call)) = (tools.find(&finding.tool), call) else {
        return Ok(pointer.into());
    };
    let original = Path::from_pointer(pointer, &json!(call.arguments));
    let shown = tool.shown_path(&original);
    Ok(shown
        .context("the rewritten tool has no such field")?
        .pointer())
}

/// One model, ready to be asked about its episodes.
pub struct Prober<'a> {
    model: &'a Local,
    probe: Probe<'a>,
    /// Empty for the usual ones.
    temperatures: &'a [f64],
    /// Cached results, since different repeats and temperatures often give the same reply.
    answered: HashMap<String, Odds>,
}

impl<'a> Prober<'a> {
    /// Loads the model's weights. `context` is the longest that will be replayed.
    pub fn new(model: &'a Local, context: Option<usize>, temperatures: &'a [f64]) -> Result<Self> {
        Ok(Self {
            model,
            probe: Probe::new(model, context)?,
            temperatures,
            answered: HashMap::new(),
        })
    }

    /// The sampling settings for each temperature to probe. Top-k, top-p and min-p come
    /// from what the run asked for, since an episode at temperature 0 stores none.
    fn samplings(&self, episode: &StoredEpisode) -> Result<Vec<Settings>> {
        let asked =
            serde_json::from_value::<Vec<Settings>>(episode.run["asked"]["settings"].clone())?;
        let own = &episode.setup.settings;
        let mut temperatures = self.temperatures.to_vec();
        if temperatures.is_empty() {
            temperatures.extend(
                asked
                    .iter()
                    .chain([own])
                    .filter_map(|settings| settings.temperature)
                    .chain(DEFAULT_TEMPERATURES),
            );
        }
        temperatures.sort_by(f64::total_cmp);
        temperatures.dedup();
        let filters = asked.first().unwrap_or(own);
        let at = |temperature| {
            Ok(self.model.resolve_settings(&Settings {
                temperature: Some(temperature),
                ..filters.clone()
            })?)
        };
        temperatures.into_iter().map(at).collect()
    }

    pub(crate) fn probe_value(
        &mut self,
        episode: &StoredEpisode,
        wrong: WrongValue,
    ) -> Result<Probed> {
        let (transcript, tools) = episode.as_the_model_had_it();
        let calls = transcript.turns().flat_map(|turn| {
            (0..turn.reply.calls.len()).map(move |call| (turn.before, turn.reply, call))
        });
        let found = wrong
            .finding
            .call
            .and_then(|number| calls.into_iter().nth(number));
        let (before, reply, call) = found.ok_or_else(|| {
            anyhow::anyhow!("the transcript lacks the call; run `edgeval rescore`")
        })?;
        let settings = episode.setup.settings.clone();
        let request = Request {
            messages: before.to_vec(),
            tools: tools.to_vec(),
            settings,
            ..Request::default()
        };
        let WrongValue {
            finding,
            pointer,
            matcher,
            right,
        } = wrong;
        let pointer = &shown_pointer(episode, finding, pointer)?;
        let samplings = self.samplings(episode)?;

        let Settings {
            thinking,
            constrained,
            ..
        } = request.settings;
        let key = json!([
            before,
            request.tools,
            thinking,
            constrained,
            reply.tokens,
            call,
            pointer,
            right,
            samplings
        ]);
        let key = edgeval_models::digest::sha256(key.to_string());
        let odds = match self.answered.get(&key) {
            Some(odds) => odds.clone(),
            None => self.probe.ask(&Question {
                request: &request,
                reply,
                call,
                pointer,
                right: &right,
                samplings: &samplings,
            })?,
        };
        self.answered.insert(key, odds.clone());
        let is_right = odds
            .greedy
            .as_ref()
            .is_some_and(|value| matcher.accepts(value));
        Ok(Probed {
            episode: episode_summary(episode),
            finding: finding.clone(),
            temperatures: samplings
                .iter()
                .filter_map(|settings| settings.temperature)
                .collect(),
            verdict: if is_right {
                Verdict::Sampling
            } else {
                Verdict::Structural
            },
            right,
            odds,
        })
    }
}
