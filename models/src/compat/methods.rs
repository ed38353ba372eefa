//! The earlier names of methods.

use crate::tokenizer::Markers;

impl Markers {
    #[deprecated = "use `escape`"]
    #[doc(hidden)]
    pub fn shield(&self, text: &str) -> String {
        self.escape(text)
    }
}
