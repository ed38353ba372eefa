//! A small HTTP server on the loopback address, whose answers a test scripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Asked {
    pub path: String,
    /// In lower case.
    pub headers: String,
    pub body: Value,
}

pub struct Server {
    pub url: String,
    asked: Arc<Mutex<Vec<Asked>>>,
    /// The answer to `GET /v1/models`, which is not among the requests that a test sees.
    listing: Arc<Mutex<Option<Value>>>,
}

/// A whole response. Cutting its end off makes a broken connection.
pub fn response(status: u16, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [
        format!(
            "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\
            Retry-After: 0\r\nConnection: close\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

pub fn completion(message: Value, finish: &str) -> Vec<u8> {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 7});
    response(
        200,
        json!({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
            .to_string(),
    )
}

/// A plain reply, with these fields in place of the usual ones.
pub fn saying_no(fields: Value) -> Vec<u8> {
    let usual = json!({
        "choices": [{"message": {"content": "No."}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 7},
    });
    response(200, edgeval_models::json::joined(usual, fields).to_string())
}

pub fn refusal(status: u16, message: &str) -> Vec<u8> {
    response(status, json!({"error": {"message": message}}).to_string())
}

pub fn calling(name: &str, arguments: &str) -> Value {
    json!({
        "role": "assistant",
        "content": null,
        "tool_calls": [{"type": "function", "function": {"name": name, "arguments": arguments}}],
    })
}

impl Server {
    pub fn start(mut answer: impl FnMut(&Asked) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            asked: Arc::default(),
            listing: Arc::default(),
        };
        let log = server.asked.clone();
        let listing = server.listing.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<String> = reader
                    .by_ref()
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                    continue;
                };
                if path.ends_with("/v1/models") {
                    let listing = listing.lock().unwrap().clone();
                    let status = if listing.is_some() { 200 } else { 404 };
                    let _ = stream.write_all(&response(status, json!(listing).to_string()));
                    continue;
                }
                let headers = head.join("\n").to_lowercase();
                let length = headers
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let asked = Asked {
                    path: path.into(),
                    body: serde_json::from_reader(reader.take(length.unwrap_or(0)))
                        .unwrap_or_default(),
                    headers,
                };
                log.lock().unwrap().push(asked.clone());
                let _ = stream.write_all(&answer(&asked));
            }
        });
        server
    }

    /// From now on, it says that it serves this model.
    pub fn list(&self, model: Value) {
        *self.listing.lock().unwrap() = Some(json!({"data": [model]}));
    }

    /// The name of its model on the command line.
    pub fn compat(&self) -> String {
        format!("compat:m@{}", self.url)
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Asked> {
        std::mem::take(&mut self.asked.lock().unwrap())
    }
}

pub fn saying(text: &str) -> Vec<u8> {
    completion(json!({"content": text}), "stop")
}

impl Asked {
    pub fn last_message(&self) -> &Value {
        self.body["messages"].as_array().unwrap().last().unwrap()
    }

    pub fn last_text(&self) -> &str {
        self.last_message()["content"].as_str().unwrap()
    }
}

/// A model that says back whatever it was last told.
pub fn echo() -> Server {
    Server::start(|asked| saying(asked.last_text()))
}
