//! Fields that help where a server takes them, and that change no row. One that is refused is left
//! out from then on.

use serde_json::Value;

use super::api_error;

pub struct Extra {
    /// Where a request has it, as a JSON pointer.
    pub pointer: &'static str,
    /// What a server's refusal calls it.
    pub words: &'static [&'static str],
}

impl Extra {
    /// Whether the request has it, and the error is about it.
    pub fn is_refused(&self, body: &Value, error_body: &str) -> bool {
        body.pointer(self.pointer).is_some() && api_error::says(error_body, self.words)
    }

    pub fn remove(&self, body: &mut Value) {
        let (parent, key) = self.pointer.rsplit_once('/').unwrap_or_default();
        if let Some(Value::Object(fields)) = body.pointer_mut(parent) {
            fields.shift_remove(key);
        }
        // An object that held nothing else goes too.
        if let Value::Object(fields) = body {
            fields.retain(|_, value| value.as_object().is_none_or(|it| !it.is_empty()));
        }
    }
}
