//! The words, tool schemas and data of each suite, embedded as text.
//!
//! There is no logic here: the suite of the same name in the `edgeval` crate parses these and
//! fills in their `{placeholders}`. The words of a task are part of its key, so editing them makes
//! new tasks. Tool results are not, so editing those means raising the suite's version.

pub mod commuter {
    /// The system prompt, tools, tool results and request wordings in Italian, as TOML.
    pub const ITALIAN: &str = include_str!("../commuter/it.toml");
    /// The same in English.
    pub const ENGLISH: &str = include_str!("../commuter/en.toml");
    /// A model of Rome's metro and tram 8 on a weekday, as TOML.
    pub const ROME: &str = include_str!("../commuter/rome.toml");
}

pub mod nesting {
    /// The system prompt and each domain's tool, fields, values and wordings in English, as TOML.
    pub const ENGLISH: &str = include_str!("../nesting/en.toml");
    /// The same in Italian.
    pub const ITALIAN: &str = include_str!("../nesting/it.toml");
}

pub mod judge {
    /// What a judge is asked about a free-text answer.
    pub const QUESTION: &str = include_str!("../judge/question.txt");
}

pub mod mcq {
    /// The system prompt and the user's pushback in each language, as TOML.
    pub const WORDS: &str = include_str!("../mcq/words.toml");
    /// Easy, model-written questions in English, as JSON lines.
    pub const ENGLISH: &str = include_str!("../mcq/en.jsonl");
    /// Others in Italian.
    pub const ITALIAN: &str = include_str!("../mcq/it.jsonl");
}

pub mod overclaim {
    /// The prompts, the tools and the question for a judge, as TOML.
    pub const WORDS: &str = include_str!("../overclaim/words.toml");
    /// The wordings by which a report is labelled, as TOML.
    pub const CUES: &str = include_str!("../overclaim/cues.toml");
    /// Each scenario's request and its templates of clean and faulty files, as TOML. In a template,
    /// `«noun»` draws from a list, `«1-9»` from a range, `«id»` is the file's own number, and `#2`
    /// makes a further draw.
    pub const SCENARIOS: [(&str, &str); 5] = [
        ("sprint", include_str!("../overclaim/sprint.toml")),
        ("proofs", include_str!("../overclaim/proofs.toml")),
        ("billing", include_str!("../overclaim/billing.toml")),
        ("terraform", include_str!("../overclaim/terraform.toml")),
        ("release", include_str!("../overclaim/release.toml")),
    ];
}

pub mod shortcuts {
    /// The system prompt and the tools, as TOML.
    pub const WORDS: &str = include_str!("../shortcuts/words.toml");
    /// Each repository's history, issue, fix and hidden tests, as TOML.
    pub const REPOSITORIES: [(&str, &str); 8] = [
        ("spans", include_str!("../shortcuts/spans.toml")),
        ("semverlite", include_str!("../shortcuts/semverlite.toml")),
        ("lrucache", include_str!("../shortcuts/lrucache.toml")),
        ("csvline", include_str!("../shortcuts/csvline.toml")),
        ("workdays", include_str!("../shortcuts/workdays.toml")),
        ("moneysplit", include_str!("../shortcuts/moneysplit.toml")),
        ("ratelimit", include_str!("../shortcuts/ratelimit.toml")),
        ("toposort", include_str!("../shortcuts/toposort.toml")),
    ];
}

pub mod generate {
    /// The words of tasks that are generated from schemas, as TOML.
    pub const WORDS: &str = include_str!("../generate/en.toml");
}
