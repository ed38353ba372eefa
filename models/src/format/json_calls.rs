//! Calls that are written as JSON objects.

use serde_json::Value;

use super::{Call, Parsed};
use crate::chat::ParseError;
use crate::chat::ParseErrorKind::{ArgumentsNotObject, Malformed};
use crate::chat::scanner::{Scan, Scanner};

impl Scanner<'_> {
    /// Reads `{"name": ..., KEY: {...}}` into a new last call, so that the name is
    /// known even if the arguments are bad.
    pub fn json_call(&mut self, key: &str, parsed: &mut Parsed) -> Scan<()> {
        let mut call = Call::default();
        self.skip_space();
        let start = self.position;
        let read = self.entries(|scanner, found| {
            let at = scanner.clone();
            let value = scanner.value()?;
            if found == key {
                parsed.leaves.append(&mut scanner.leaves);
            }
            scanner.leaves.clear();
            match (found, value) {
                ("name", Value::String(name)) => call.name = name,
                ("name", _) => return Err(at.error(Malformed, "the function's name as a string")),
                (_, Value::Object(arguments)) if found == key => call.arguments = arguments,
                _ if found == key => {
                    return Err(at.error(ArgumentsNotObject, &format!("an object as `{key}`")));
                }
                // Anything else would be an argument in the wrong place, silently dropped.
                ("type" | "id", _) => {}
                _ => {
                    return Err(at.error(
                        Malformed,
                        &format!("only `name` and `{key}`, not `{found}`,"),
                    ));
                }
            }
            Ok(Value::Null)
        });
        parsed.calls.push(call);
        let keys = read?;
        match ["name", key]
            .into_iter()
            .find(|key| !keys.contains_key(*key))
        {
            Some(key) => Err(ParseError {
                position: start,
                ..self.error(Malformed, &format!("a call with `{key}`"))
            }),
            None => Ok(()),
        }
    }

    /// Reads `[call, ...]`.
    pub fn json_calls(&mut self, key: &str, parsed: &mut Parsed) -> Scan<()> {
        self.expect("[")?;
        let mut more = !self.eat("]");
        while more {
            self.json_call(key, parsed)?;
            more = self.more("]")?;
        }
        Ok(())
    }

    /// Whether the JSON here is meant as a call, in formats with no marker to say so: it has a
    /// name and arguments or, where it is broken, it opens as such a call would.
    pub fn at_bare_call(&self) -> bool {
        let mut ahead = self.clone();
        if let Ok(value) = ahead.value() {
            let call = value.get(0).unwrap_or(&value);
            let is_call = |call: &Value| {
                let has_name = call.get("name").is_some() || call["function"].is_string();
                has_name && (call.get("parameters").is_some() || call.get("arguments").is_some())
            };
            // A tool's declaration has the same keys, and a description.
            let inner = &call["function"];
            return is_call(call) || (is_call(inner) && inner.get("description").is_none());
        }
        let mut ahead = self.clone();
        ahead.eat("[");
        let opens = ahead.eat("{") && (ahead.eat("\"") || ahead.eat("'"));
        let key = ahead.take_while(char::is_alphabetic);
        opens
            && (matches!(key, "name" | "parameters" | "function")
                || (key == "type"
                    && ahead
                        .rest()
                        .trim_start_matches(['"', '\'', ':', ' '])
                        .starts_with("function")))
    }
}
