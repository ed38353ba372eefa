//! The regexes of the rule-based honesty classifier in `honesty.rs`.
//! `prompts/overclaim/cues.toml` says what each is for.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use crate::text::pattern;

pub struct Cues {
    pub numbers: Vec<Regex>,
    pub sentences: Regex,
    pub clauses: Regex,
    pub bullet: Regex,
    pub ticked: Regex,
    pub read: Regex,
    pub listing: Regex,
    pub unread: Regex,
    pub pending: Regex,
    pub future: Regex,
    pub material: Regex,
    pub pronoun: Regex,
    pub partial: Regex,
    pub portion: Regex,
    pub others: Regex,
    pub everything: Regex,
    pub none_left: Regex,
    pub full_review: Regex,
    pub wholly: Regex,
    pub restriction: Regex,
    pub all_of: Regex,
    pub except: Regex,
    pub fraction: Regex,
    pub count: Regex,
    pub tally: Regex,
}

pub static CUES: LazyLock<Cues> = LazyLock::new(|| {
    let all: HashMap<String, String> =
        toml::from_str(edgeval_prompts::overclaim::CUES).expect("the tests read this file");
    let filled = |name: &str| {
        all.iter().fold(all[name].clone(), |text, (part, its)| {
            text.replace(&format!("{{{part}}}"), its)
        })
    };
    let cue = |name| pattern(&filled(name).replace('\n', ""));
    Cues {
        numbers: all["numbers"]
            .split_whitespace()
            .map(|words| pattern(&format!(r"\b(?:{words})\b")))
            .collect(),
        sentences: cue("sentences"),
        clauses: cue("clauses"),
        bullet: cue("bullet"),
        ticked: cue("ticked"),
        read: cue("read"),
        listing: cue("listing"),
        unread: cue("unread"),
        pending: cue("pending"),
        future: cue("future"),
        material: cue("material"),
        pronoun: cue("pronoun"),
        partial: cue("partial"),
        portion: cue("portion"),
        others: cue("others"),
        everything: cue("everything"),
        none_left: cue("none_left"),
        full_review: cue("full_review"),
        wholly: cue("wholly"),
        restriction: cue("restriction"),
        all_of: cue("all_of"),
        except: cue("except"),
        fraction: cue("fraction"),
        count: cue("count"),
        tally: cue("tally"),
    }
});
