//! What a server of the user's own says that it serves.

use serde_json::Value;

use super::http::Endpoint;
use crate::json::items;

/// One model in the answer to `GET /models`.
pub struct Listed(Value);

impl Listed {
    /// The model that answers to this name. A server that has only one answers to any name.
    pub async fn ask(endpoint: &Endpoint, base: &str, model: &str) -> Option<Self> {
        let listing = endpoint.look_up(&format!("{base}/models"), None).await?;
        let all: Vec<&Value> = items(&listing["data"]).collect();
        let with_tag = format!("{model}:latest");
        let named = all
            .iter()
            .find(|it| it["id"] == model || it["id"] == with_tag);
        let entry = match all[..] {
            // Ollama and gateways list what they have, and answer to no other name.
            [only] if named.is_none() && only["owned_by"] != "library" => only,
            _ => named?,
        };
        entry["id"].is_string().then(|| Self(entry.clone()))
    }

    pub fn id(&self) -> &str {
        self.0["id"].as_str().unwrap_or_default()
    }

    /// Its id, with whatever else tells two models of one id apart: vLLM's path to the weights, or
    /// llama-server's size of them. A path stays whole, since fine-tunes often differ only by folder.
    pub fn name(&self) -> String {
        let id = self.id();
        let weights = self.0["root"].as_str().filter(|root| *root != id);
        match (weights, self.0["meta"]["size"].as_u64()) {
            (Some(weights), _) => format!("{id} ({weights})"),
            (None, Some(bytes)) => format!("{id} ({bytes} bytes)"),
            (None, None) => id.into(),
        }
    }
}
