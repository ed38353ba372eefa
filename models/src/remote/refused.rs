//! The settings that a server has refused, and the most of a request's that it may still take.

use serde_json::json;

use super::refusal;
use crate::chat::Settings;

struct Optional {
    /// Its field in [`Settings`].
    name: &'static str,
    /// What servers call it.
    words: &'static [&'static str],
    remove: fn(&mut Settings),
}

/// Those that matter least come first, and are given up first.
const OPTIONAL: [Optional; 6] = [
    Optional { name: "min_p", words: &["min_p"], remove: |it| it.min_p = None },
    Optional { name: "top_k", words: &["top_k", "topk"], remove: |it| it.top_k = None },
    Optional { name: "top_p", words: &["top_p", "topp"], remove: |it| it.top_p = None },
    Optional { name: "temperature", words: &["temperature"], remove: |it| it.temperature = None },
    Optional { name: "effort", words: &["effort", "thinking level", "thinking_level"], remove: |it| it.effort = None },
    Optional { name: "thinking", words: &["thinking", "chat_template_kwargs"], remove: |it| it.thinking = None },
];

/// Each with the setting at fault, where the server named one.
#[derive(Default)]
pub struct Refused(Vec<(Settings, Option<&'static str>)>);

impl Refused {
    /// Notes a refusal that leaving out a setting may mend, and says which.
    pub fn note(&mut self, sent: &Settings, said: &str) -> Option<&'static str> {
        let mut suspects = OPTIONAL.iter().filter(|it| !json!(sent)[it.name].is_null());
        let culprit = match refusal::is_unroutable(said) {
            true => suspects.next().map(|_| None)?,
            false => Some(suspects.find(|it| refusal::blames(said, it.words))?.name),
        };
        self.0.push((sent.clone(), culprit));
        Some(culprit.unwrap_or("some setting"))
    }

    /// What a model takes can depend on its effort.
    fn has(&self, settings: &Settings) -> bool {
        self.0.iter().any(|(sent, culprit)| match culprit {
            Some(name) => json!(sent)[name] == json!(settings)[name] && sent.effort == settings.effort,
            None => sent == settings,
        })
    }

    /// What `settle` makes of the settings, with the fewest left out that avoid every refusal so far.
    pub fn avoid(&self, asked: &Settings, settle: impl Fn(Settings) -> Settings) -> Settings {
        let without = |subset: u32, mut settings: Settings| {
            OPTIONAL
                .iter()
                .zip(0..)
                .filter(|(_, bit)| subset >> bit & 1 == 1)
                .for_each(|(it, _)| (it.remove)(&mut settings));
            settings
        };
        // One setting can rule another out, or imply it, so they are removed both before and after.
        let candidate = |subset: u32| without(subset, settle(without(subset, asked.clone())));
        let mut subsets: Vec<u32> = (0..1 << OPTIONAL.len()).collect();
        subsets.sort_by_key(|subset| subset.count_ones());
        subsets.into_iter().map(candidate).find(|settings| !self.has(settings)).unwrap_or_else(|| candidate(u32::MAX))
    }
}
