//! What to say of a name that leads to no model.

use super::SCRIPTED;
use crate::{Error, bad_input, catalog, remote, suggest};

/// The starts of served models' names, each with its provider.
const SOLD: [(&str, &str); 3] = [
    ("gpt-", "openai"),
    ("claude-", "anthropic"),
    ("gemini-", "gemini"),
];

/// Only what tells one model from another: no case, punctuation or word for "instruction-tuned".
fn letters(name: &str) -> String {
    let lower = name.to_lowercase();
    let parts = lower.split(|it: char| !it.is_alphanumeric());
    let telling = parts.filter(|part| !matches!(*part, "it" | "instruct" | "chat" | "latest"));
    telling.collect()
}

fn is_subsequence(short: &str, long: &str) -> bool {
    let mut rest = long.chars();
    short.chars().all(|wanted| rest.any(|it| it == wanted))
}

/// The names that may have been meant: the same but for punctuation, or those that it begins, or
/// the nearest after a slip of the hand, or else those of the family that it names.
fn likely_names(text: &str) -> Vec<&'static str> {
    let typed = letters(text);
    let names = catalog::entries().iter().map(|entry| entry.name.as_str());
    let names: Vec<(&str, String)> = names.chain(SCRIPTED).map(|it| (it, letters(it))).collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&typed, name);
    let digits = |name: &str| name.replace(|it: char| !it.is_numeric(), "");
    let nearest = names.iter().map(|(_, name)| distance(name)).min();
    let family: String = typed.chars().take_while(|it| it.is_alphabetic()).collect();
    let is_slip = |name: &str| Some(distance(name)) == nearest && distance(name) <= typed.len() / 4;
    let tests: [&dyn Fn(&str) -> bool; 6] = [
        &|name| name == typed,
        &|name| typed.len() > 2 && name.starts_with(&typed),
        // Another size is no slip.
        &|name| is_slip(name) && digits(name) == digits(&typed),
        &|name| family.len() > 2 && name.starts_with(&family) && is_subsequence(&typed, name),
        &|name| family.len() > 2 && name.starts_with(&family),
        &is_slip,
    ];
    let passing = |test: &dyn Fn(&str) -> bool| -> Vec<&'static str> {
        let passed = names.iter().filter(|(_, name)| test(name));
        passed.map(|(name, _)| *name).collect()
    };
    let mut found = tests.into_iter().map(passing);
    found.find(|names| !names.is_empty()).unwrap_or_default()
}

fn suggest_model(text: &str) -> String {
    match &likely_names(text)[..] {
        [] => "`edgeval model list` has the catalog's names, and the models on this machine".into(),
        [only] => format!("did you mean `{only}`?"),
        several => format!("the catalog has {}", several.join(", ")),
    }
}

pub fn no_such_model(text: &str) -> Error {
    let providers = remote::ALL.iter().map(|provider| provider.name);
    let prefixes: Vec<&str> = providers.chain(["hf", "ollama"]).collect();
    if let Some((prefix, tag)) = text.split_once(':') {
        let is_near = |known: &&str| strsim::jaro_winkler(&prefix.to_lowercase(), known) > 0.9;
        let is_ollamas = !prefix.is_empty() && !tag.contains(['/', '@']);
        if prefixes.iter().any(is_near) || !is_ollamas {
            let advice = suggest(prefix, prefixes);
            return bad_input!("there is no provider `{prefix}`; {advice}");
        }
        return bad_input!(
            "there is no model `{text}`; Ollama's is written `ollama:{text}`. Or else, {}",
            suggest_model(text)
        );
    }
    if SCRIPTED.contains(&text) {
        return bad_input!("`{text}` is a script that plays suites in `edgeval run`, not a model");
    }
    if text.contains('/') || text.ends_with(".gguf") {
        return bad_input!(
            "there is no file or folder `{text}`; a model on the hub is written hf:OWNER/REPO"
        );
    }
    match SOLD.iter().find(|(start, _)| text.starts_with(start)) {
        Some((_, provider)) => {
            bad_input!("there is no model `{text}`; did you mean `{provider}:{text}`?")
        }
        None => bad_input!("there is no model `{text}`; {}", suggest_model(text)),
    }
}

#[cfg(test)]
mod tests {
    use super::likely_names;

    #[test]
    fn a_mistyped_name_leads_to_the_model_that_was_meant() {
        let cases: [(&str, &[&str]); 11] = [
            ("gemma4-e2b", &["gemma-4-e2b"]),
            ("gemma4:e2b", &["gemma-4-e2b"]),
            ("Gemma-3-4B-it", &["gemma-3-4b"]),
            ("gemma-4-26b", &["gemma-4-26b-a4b"]),
            ("gema-4-12b", &["gemma-4-12b"]),
            ("smolm2-135m", &["smollm2-135m"]),
            ("granite-350m", &["granite-4.0-350m"]),
            ("qwen3_5-2b", &["qwen3.5-2b"]),
            ("ministral", &["ministral-3-3b", "ministral-3-8b"]),
            ("orcale", &["oracle"]),
            ("phi-4-mini", &[]),
        ];
        for (typed, meant) in cases {
            assert_eq!(likely_names(typed), meant, "{typed}");
        }
        assert!(likely_names("gemma-4-9b").len() > 1);
    }
}
