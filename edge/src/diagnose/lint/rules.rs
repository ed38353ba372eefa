//! Each rule's name, reason and remedy.

use serde::Serialize;

/// Only a real loss is an error: something that a model is never shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub name: &'static str,
    /// Why it matters.
    pub reason: &'static str,
    /// The `--schema` value to try. A finding names another where it knows better.
    pub rewrite: Option<&'static str>,
}

pub const INVALID_SCHEMA: Rule = Rule {
    name: "invalid-schema",
    reason: "No call can be checked against a schema that is not valid.",
    rewrite: None,
};

pub const TEMPLATE_FAILS: Rule = Rule {
    name: "template-fails",
    reason: "The template cannot write a prompt with this tool in it.",
    rewrite: Some("clean"),
};

pub const TEMPLATE_DROPS: Rule = Rule {
    name: "template-drops",
    reason: "The prompt is the same without this, so the model is held to what it never saw.",
    rewrite: Some("example"),
};

pub const TEMPLATE_GARBLES: Rule = Rule {
    name: "template-garbles",
    reason: "The model is shown something other than what the schema says.",
    rewrite: Some("example"),
};

pub const STRICT_REFUSES: Rule = Rule {
    name: "strict-refuses",
    reason: "The provider's strict mode would not take the schema as it is written.",
    rewrite: None,
};

pub const TOKENS: Rule = Rule {
    name: "tokens",
    reason: "Every request pays for every tool, in time, money and context.",
    rewrite: Some("clean"),
};

pub const NOISE: Rule = Rule {
    name: "noise",
    reason: "Small models echo titles, references and other keywords in their calls.",
    rewrite: Some("clean"),
};

pub const DEEP_NESTING: Rule = Rule {
    name: "deep-nesting",
    reason: "Each level is a chance to put a field in the wrong object.",
    rewrite: Some("flat"),
};

pub const WRAPPER: Rule = Rule {
    name: "wrapper",
    reason: "Models tend to skip an object that only holds another.",
    rewrite: Some("unwrapped"),
};

pub const LOOK_ALIKE: Rule = Rule {
    name: "look-alike-fields",
    reason: "Models copy or swap the values of fields with like names and one type.",
    rewrite: Some("example"),
};

pub const UNTAGGED_UNION: Rule = Rule {
    name: "untagged-union",
    reason: "With no field that names the branch, models mix the fields of several.",
    rewrite: Some("example"),
};

pub const TEXT_OR_OBJECT: Rule = Rule {
    name: "text-or-object",
    reason: "Models write one of the object's values as the text, and it passes for valid.",
    rewrite: Some("boxed"),
};

pub const MISSING_DESCRIPTION: Rule = Rule {
    name: "missing-description",
    reason: "The model has only the name to go by.",
    rewrite: Some("example"),
};

pub const NOT_REWRITTEN: Rule = Rule {
    name: "not-rewritten",
    reason: "A rewrite leaves alone whatever it could not map back exactly.",
    rewrite: None,
};
