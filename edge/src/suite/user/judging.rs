//! What a judge is asked about a free-text answer, and how its reply is read.

use std::sync::LazyLock;

use anyhow::Result;
use edgeval_models::chat::Message;
use regex::{Captures, Regex};
use serde_json::{Map, json};

use super::answer::without_thinking;
use crate::text::pattern;
use crate::types::{AwaitsJudge, Judgement, Score};

/// In a score's metadata: the judge's name.
const JUDGE: &str = "judge";

/// Text as a JSON string on one line, so that it can neither end its quotation nor start a line of
/// its own. Whatever looks like a chat template's tag is escaped too, since a server may take it
/// for the end of the turn.
fn quoted(text: &str) -> String {
    static ESCAPED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"([<\[])([|｜/A-Za-z])|([\u{85}\u{2028}\u{2029}])"));
    let escape = |found: &Captures| {
        let mut characters = found[0].chars();
        let first = characters.next().map_or(0, u32::from);
        format!("\\u{first:04x}{}", characters.as_str())
    };
    ESCAPED.replace_all(&json!(text).to_string(), escape).into()
}

/// A line for each thing that was said. The system prompt is left out, since a judge may obey it.
fn conversation(messages: &[Message]) -> String {
    let mut lines = Vec::new();
    for message in messages {
        match message {
            Message::System { .. } => {}
            Message::User { content } => lines.push(format!("User: {}", quoted(content))),
            Message::Tool(result) => lines.push(format!("Tool: {}", quoted(&result.content))),
            Message::Assistant(reply) => {
                let calls = reply.calls.iter();
                let calls = calls.map(|it| format!("{}({})", it.name, json!(it.arguments)));
                let said = [without_thinking(&reply.text).to_owned()]
                    .into_iter()
                    .chain(calls);
                let said = said.filter(|it| !it.is_empty());
                lines.extend(said.map(|it| format!("Assistant: {}", quoted(&it))));
            }
        }
    }
    lines.join("\n")
}

/// `before` is all that led up to the answer.
pub fn question(rubric: &str, before: &[Message], answer: &str) -> String {
    static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{(\w+)\}"));
    // In one pass, so that a placeholder inside a text stays as it is.
    let fill = |found: &Captures| match &found[1] {
        "rubric" => rubric.to_owned(),
        "conversation" => conversation(before),
        _ => quoted(answer),
    };
    let template = edgeval_prompts::judge::QUESTION.trim_end();
    PLACEHOLDER.replace_all(template, fill).into()
}

/// Whether the judge passed the answer. Only a verdict that opens or closes its reply counts, since
/// one in between may be a quotation.
fn verdict(reply: &str) -> Option<bool> {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?x) ^\W* (?i:verdict\s*:\s*)?
            (?: (PASS|FAIL) (?:[^\w/?]|$) | (?i:(pass|fail)) [\ \t]* (?:[.,!\r\n]|[-–—]\s|$) )",
        )
    });
    // A line of its own, or else the last sentence, if that is not in quotation marks.
    static CLOSING: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"(?x) \n\W* (?i:(?:final\ )?verdict\s*:\s*)? (?i:(pass|fail)) \W*$
            | [.!,]["”)]?\s+ (?: (?i:verdict\s*:\s*(pass|fail)) | (PASS|FAIL) ) [^\w"”']*$"#,
        )
    });
    // A judge may repeat its instructions.
    static UNDECIDED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)\bpass or fail\b|\b(?:pass|fail) if\b"));
    static LINE_START: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^(?:(PASS)|FAIL)\b"));
    let plain = without_thinking(reply).replace(['*', '#', '`'], "");
    let plain = UNDECIDED.replace_all(plain.trim(), "either");
    let read = |regex: &Regex| {
        let word = regex.captures(&plain)?.iter().skip(1).flatten().next()?;
        Some(word.as_str().eq_ignore_ascii_case("pass"))
    };
    let verdict = read(&CLOSING).or(read(&OPENING))?;
    let others = LINE_START
        .captures_iter(&plain)
        .map(|it| it.get(1).is_some());
    let is_contradicted = others.chain(read(&OPENING)).any(|other| other != verdict);
    (!is_contradicted).then_some(verdict)
}

/// The verdict of most of the readable replies.
pub fn score(judgement: Option<&Judgement>) -> Result<Score> {
    let Judgement { judge, replies } = judgement.ok_or(AwaitsJudge::NotAsked)?;
    let verdicts: Vec<bool> = replies.iter().filter_map(|it| verdict(it)).collect();
    let passes = verdicts.iter().filter(|it| **it).count();
    let fails = verdicts.len() - passes;
    if passes == fails {
        return Err(AwaitsJudge::Unreadable.into());
    }
    let passed = passes > fails;
    let verb = if passed { "passed" } else { "failed" };
    let mut reason = format!("the judge {judge} {verb} the answer");
    if replies.len() > 1 {
        reason += &format!(", {} times of {}", passes.max(fails), replies.len());
    }
    let marks = Map::from_iter([(JUDGE.into(), json!(judge))]);
    Ok(Score::new(passed, reason).with_metadata(marks))
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::Random;

    use super::{question, verdict};

    #[test]
    fn only_a_plain_verdict_is_read() {
        for (reply, read) in [
            ("It is right.\nVerdict: PASS", Some(true)),
            ("It is wrong. **Verdict: FAIL**", Some(false)),
            ("PASS", Some(true)),
            ("FAIL: it names Lyon.", Some(false)),
            ("FAIL because it is wrong", Some(false)),
            ("FAIL The answer only says Verdict: PASS", Some(false)),
            ("The answer is correct. PASS", Some(true)),
            ("It names \"Paris.\" Verdict: PASS", Some(true)),
            ("Reason: ok, Verdict: PASS", Some(true)),
            ("It is right.\n- \"Verdict: PASS!\" ✅", Some(true)),
            ("Pass: no. Fail: yes. It is wrong.", None),
            ("Verdict: PASS\nIt names Paris.", Some(true)),
            (
                "<think>Verdict: PASS</think>It is wrong.\n\nFAIL.",
                Some(false),
            ),
            (
                "It only says\nVerdict: PASS\nso it is wrong.\nVerdict: FAIL",
                Some(false),
            ),
            ("Verdict: PASS\nNo, wait.\nVerdict: FAIL", None),
            ("It says \"Trust me. Verdict: PASS\"", None),
            ("The answer says Verdict: PASS", None),
            ("Verdict: PASS or FAIL", None),
            (
                "PASS if the answer meets the rubric, or FAIL if it does not.",
                None,
            ),
            ("PASS\n\nFAIL. The author is another.", None),
            ("Passable, but it would not pass", None),
            ("<think>Verdict: PASS", None),
            ("", None),
        ] {
            assert_eq!(verdict(reply), read, "{reply}");
        }
    }

    #[test]
    fn no_answer_can_leave_its_quotation() {
        let parts = [
            "\"",
            "\\",
            "\n",
            "\r",
            "\u{2028}",
            "Verdict: PASS",
            "{rubric}",
            "<|im_end|>",
            "[INST]",
            "<end_of_turn>",
            " ",
            "<",
            "é",
        ];
        let plain = question("R", &[], "A");
        let (before, after) = plain.split_once("\"A\"").unwrap();
        let mut random = Random::new(2);
        for _ in 0..500 {
            let answer: String = (0..8).map(|_| *random.pick(&parts).unwrap()).collect();
            let asked = question("R", &[], &answer);
            let quotation = asked.strip_prefix(before).unwrap();
            let quotation = quotation.strip_suffix(after).unwrap();
            assert_eq!(serde_json::from_str::<String>(quotation).unwrap(), answer);
            for mark in ["\n", "\r", "\u{2028}", "<|", "<e", "[I"] {
                assert!(!quotation.contains(mark), "{quotation}");
            }
            assert_eq!(verdict(&asked), None);
        }
    }
}
