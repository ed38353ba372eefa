//! Remembers which settings a server rejected, and drops as few as possible from later
//! requests to avoid the same errors.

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
        words: &["effort", "thinking level", "thinking_level"],
        remove: |it| it.effort = None,
    },
    Optional {
        name: "thinking",
        words: &["thinking", "chat_template_kwargs"],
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
    /// the same reasoning effort, since support for a setting can depend on that.
    fn has(&self, settings: &Settings) -> bool {
        self.0.iter().any(|(sent, culprit)| match culprit {
            Some(name) => {
                json!(sent)[name] == json!(settings)[name] && sent.effort == settings.effort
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
        let mut subsets: Vec<u32> = (0..1 << OPTIONAL.len()).collect();
        subsets.sort_by_key(|subset| subset.count_ones());
        subsets
            .into_iter()
            .map(candidate)
            .find(|settings| !self.has(settings))
            .unwrap_or_else(|| candidate(u32::MAX))
    }
}
