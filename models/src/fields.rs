//! Typed access to the keys of a config file or a GGUF header, with errors that name the key.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Result, bad_input};

#[derive(Clone, Copy)]
pub struct Fields<'a> {
    object: &'a Value,
    prefix: &'a str,
}

impl<'a> Fields<'a> {
    pub fn new(object: &'a Value) -> Self {
        Self { object, prefix: "" }
    }

    /// GGUF keys are flat, with dotted prefixes.
    pub fn under(self, prefix: &'a str) -> Self {
        Self { prefix, ..self }
    }

    /// The value at `key`; null where there is none.
    pub fn value(&self, key: &str) -> &'a Value {
        &self.object[format!("{}{key}", self.prefix)]
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        serde::Deserialize::deserialize(self.value(key))
            .map_err(|error| bad_input!("`{}{key}`: {error}", self.prefix))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?
            .ok_or_else(|| bad_input!("`{}{key}` is missing", self.prefix))
    }

    /// A key that may hold one value or a list of them.
    pub fn list<T: DeserializeOwned>(&self, key: &str) -> Result<Vec<T>> {
        if self.value(key).is_array() {
            self.need(key)
        } else {
            Ok(self.get(key)?.into_iter().collect())
        }
    }
}
