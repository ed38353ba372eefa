//! Remembers which settings a server rejected, and drops as few as possible from later
//! requests to avoid the same errors.

use std::cmp::Reverse;

use serde_json::json;

use super::api_error;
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
    Optional {
        name: "min_p",
        words: &["min_p"],
        remove: |it| it.min_p = None,
    },
    Optional {
        name: "top_k",
        words: &["top_k", "topk"],
        remove: |it| it.top_k = None,
    },
    Optional {
        name: "top_p",
        words: &["top_p", "topp"],
        remove: |it| it.top_p = None,
    },
    Optional {
        name: "temperature",
        words: &["temperature"],
        remove: |it| it.temperature = None,
    },
    Optional {
        name: "effort",
        words: &[
            "effort",
            "thinking level",
            "thinking_level",
            "reasoning value",
            "does not support thinking",
            "reasoning is mandatory",
        ],
        remove: |it| it.effort = None,
    },
    Optional {
        name: "thinking",
        words: &["thinking", "chat_template_kwargs", "reasoning is mandatory"],
        remove: |it| it.thinking = None,
    },
];

/// Each with the setting at fault, where the server named one.
#[derive(Default)]
pub struct RejectedSettings(Vec<(Settings, Option<&'static str>)>);

impl RejectedSettings {
    /// Notes a refusal that leaving out a setting may mend, and says which.
    pub fn note(&mut self, sent: &Settings, error_body: &str) -> Option<&'static str> {
        let mut suspects = OPTIONAL.iter().filter(|it| !json!(sent)[it.name].is_null());
        let culprit = match api_error::is_unroutable(error_body) {
            true => suspects.next().map(|_| None)?,
            false => Some(
                suspects
                    .find(|it| api_error::rejects_setting(error_body, it.words))?
                    .name,
            ),
        };
        self.0.push((sent.clone(), culprit));
        Some(culprit.unwrap_or("some setting"))
    }

    /// Whether these settings repeat a rejection. One that named a setting applies only at
    /// the same reasoning effort, since support for sampling can depend on that. A way of thinking
    /// is refused at any effort.
    fn has(&self, settings: &Settings) -> bool {
        self.0.iter().any(|(sent, culprit)| match culprit {
            Some(name) => {
                let applies = *name == "thinking" || sent.effort == settings.effort;
                applies && json!(sent)[name] == json!(settings)[name]
            }
            None => sent == settings,
        })
    }

    /// What `resolve_settings` makes of the settings, with the fewest left out that avoid every
    /// refusal so far.
    pub fn avoid(&self, asked: &Settings, resolve: impl Fn(Settings) -> Settings) -> Settings {
        let without = |subset: u32, mut settings: Settings| {
            for (it, _) in OPTIONAL
                .iter()
                .zip(0..)
                .filter(|(_, bit)| subset >> bit & 1 == 1)
            {
                (it.remove)(&mut settings);
            }
            settings
        };
        // One setting can rule another out, or imply it, so they are removed both before and after.
        let candidate = |subset: u32| without(subset, resolve(without(subset, asked.clone())));
        let whole = candidate(0);
        if !self.has(&whole) {
            return whole;
        }
        let kept = |settings: &Settings| {
            let settings = json!(settings);
            OPTIONAL
                .iter()
                .filter(|it| !settings[it.name].is_null())
                .count()
        };
        (1..1 << OPTIONAL.len())
            .map(|subset: u32| (subset, candidate(subset)))
            .filter(|(_, settings)| !self.has(settings))
            .min_by_key(|(subset, settings)| (subset.count_ones(), Reverse(kept(settings))))
            .map_or_else(|| candidate(u32::MAX), |(_, settings)| settings)
    }
}
