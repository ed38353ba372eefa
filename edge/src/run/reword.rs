//! Has a model reword generated requests, and keeps only those that still state every value.

use anyhow::Result;
use edgeval_models::chat::{Finish, Message, Reply, Request, SamplingSeed, Settings};
use edgeval_models::{Model, progress};
use futures::{StreamExt, TryStreamExt, stream};

use crate::suite::generate::{GeneratedTask, WORDS};

/// How often a value stands in a text, other than as a part of a longer word, number or address.
fn mentions(text: &str, value: &str) -> usize {
    fn goes_on(mut beyond: impl Iterator<Item = char>) -> bool {
        match beyond.next() {
            Some('.' | ',' | ':' | '/' | '@') => beyond.next().is_some_and(char::is_alphanumeric),
            next => next.is_some_and(|it| it.is_alphanumeric() || it == '_' || it == '-'),
        }
    }
    let stands_alone = |(at, _): &(usize, &str)| {
        !goes_on(text[..*at].chars().rev()) && !goes_on(text[at + value.len()..].chars())
    };
    text.match_indices(value).filter(stands_alone).count()
}

fn keeps_values(task: &GeneratedTask, text: &str) -> bool {
    task.values.iter().all(|value| {
        let needed = task.values.iter().filter(|it| *it == value).count();
        mentions(text, value) >= needed
    })
}

/// The reply's text, if it can take the place of the request.
fn usable(task: &GeneratedTask, reply: &Reply) -> Option<String> {
    let text = reply.text.trim();
    let is_whole = reply.finish == Finish::Stop && reply.calls.is_empty() && !text.is_empty();
    // A reply that writes out the call would give the answer away.
    let adds_json = text.contains('{') && !task.request.contains('{');
    let echoes_us = WORDS
        .reword
        .split('.')
        .next()
        .is_some_and(|it| text.contains(it));
    (is_whole && !adds_json && !echoes_us && keeps_values(task, text)).then(|| text.into())
}

async fn ask(model: &dyn Model, task: &GeneratedTask, seed: u64) -> Result<Reply> {
    let content = WORDS.reword.replace("{request}", &task.request);
    let request = Request {
        messages: vec![Message::User { content }],
        tools: Vec::new(),
        settings: model.resolve_settings(&Settings::default())?,
        draw: SamplingSeed {
            seed,
            task: task.id.clone(),
            ..SamplingSeed::default()
        },
    };
    Ok(model.reply(&request).await?)
}

/// Rewords each request for a call. One whose rewording is dropped keeps its plain words.
pub async fn reword(model: &dyn Model, tasks: &mut [GeneratedTask], seed: u64) -> Result<()> {
    model.prepare(None)?;
    let with_call: Vec<_> = tasks.iter_mut().filter(|it| it.call.is_some()).collect();
    let bar = progress::bar(Some(with_call.len() as u64));
    let reword_one = async |task: &mut GeneratedTask| {
        let reply = ask(model, task, seed).await?;
        if let Some(text) = usable(task, &reply).filter(|it| *it != task.request) {
            task.request = text;
            task.reworded_by = Some(model.identity().name.clone());
        }
        bar.inc(1);
        anyhow::Ok(())
    };
    let all = stream::iter(with_call).map(&reword_one);
    let done = all
        .buffer_unordered(model.concurrency())
        .try_collect()
        .await;
    bar.finish_and_clear();
    done
}

#[cfg(test)]
mod tests {
    use super::mentions;

    #[test]
    fn a_value_inside_a_longer_one_is_no_mention() {
        for text in ["142", "42.5", "-42", "1,42", "a42", "42nd", "9:42", "x/42"] {
            assert_eq!(mentions(text, "42"), 0, "{text}");
        }
        for text in ["42", "is 42.", "(42)", "\"42\", then", "42, 7", "é 42"] {
            assert_eq!(mentions(text, "42"), 1, "{text}");
        }
    }
}
