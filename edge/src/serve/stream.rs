//! A reply as server-sent events. Text goes out as it is written, and calls once they are whole.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use edgeval_models::chat::{Reply, openai};
use edgeval_models::json::joined;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::failure::Failure;
use super::job::{Job, Update};

pub struct Chunks {
    /// The fields that every chunk has.
    common: Value,
    with_usage: bool,
    has_begun: bool,
    /// The reasoning and the text that have gone out.
    sent: [String; 2],
}

impl Chunks {
    pub fn new(id: String, model: &str, with_usage: bool) -> Self {
        let common = json!({
            "id": id,
            "object": "chat.completion.chunk",
            "created": chrono::Utc::now().timestamp(),
            "model": model,
        });
        Self {
            common,
            with_usage,
            has_begun: false,
            sent: Default::default(),
        }
    }

    fn chunk(&self, delta: Value, finish_reason: &Value) -> Value {
        joined(
            self.common.clone(),
            json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}),
        )
    }

    fn delta_chunks(&mut self, reply: &Reply) -> Vec<Value> {
        let mut deltas = Vec::new();
        if !self.has_begun {
            deltas.push(json!({"role": "assistant", "content": ""}));
        }
        self.has_begun = true;
        let parts = [
            (
                "reasoning_content",
                reply.reasoning.as_deref().unwrap_or_default(),
            ),
            ("content", &reply.text),
        ];
        for ((field, all), sent) in parts.into_iter().zip(&mut self.sent) {
            let new = all.strip_prefix(sent.as_str());
            if let Some(new) = new.filter(|new| !new.is_empty()) {
                deltas.push(json!({field: new}));
                *sent = all.into();
            }
        }
        deltas
            .into_iter()
            .map(|delta| self.chunk(delta, &Value::Null))
            .collect()
    }

    fn end(&mut self, reply: &Reply) -> Vec<Value> {
        let mut chunks = self.delta_chunks(reply);
        let whole = openai::write_response("", reply);
        let choice = &whole["choices"][0];
        for (index, call) in choice["message"]["tool_calls"]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            chunks.push(self.chunk(
                json!({"tool_calls": [joined(json!({"index": index}), call.clone())]}),
                &Value::Null,
            ));
        }
        chunks.push(self.chunk(json!({}), &choice["finish_reason"]));
        if self.with_usage {
            let usage = json!({"choices": [], "usage": whole["usage"]});
            chunks.push(joined(self.common.clone(), usage));
        }
        chunks
    }
}

pub fn events(chunks: Chunks, first: Update, job: Job) -> Response {
    let batches = stream::unfold(Some((chunks, Some(first), job)), async |state| {
        let (mut chunks, first, mut job) = state?;
        let update: Result<Update, Failure> = if let Some(first) = first {
            Ok(first)
        } else {
            job.next().await
        };
        Some(match update {
            Ok(Update::Partial(reply)) => (chunks.delta_chunks(&reply), Some((chunks, None, job))),
            Ok(Update::Done(reply)) => (chunks.end(&reply), None),
            Err(failure) => (vec![failure.body()], None),
        })
    });
    let lines = batches
        .flat_map(stream::iter)
        .map(|chunk| chunk.to_string())
        .chain(stream::iter(["[DONE]".to_owned()]));
    Sse::new(lines.map(|line| Ok::<_, Infallible>(Event::default().data(line))))
        .keep_alive(KeepAlive::default())
        .into_response()
}
