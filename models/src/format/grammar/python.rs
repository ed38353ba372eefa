//! LFM2's calls, whose values are Python's or JSON's.

use super::{Enclosure, Writer, count, either, pattern, plain_value, text};
use crate::Result;
use crate::schema::Node;

impl Writer<'_> {
    pub(super) fn python_call(&mut self, name: &str, root: Node) -> Result<String> {
        let enclosure = Enclosure {
            open: text(&format!("{name}(")),
            before_first: "gap",
            between: "comma",
            close: r#"gap ")""#.into(),
        };
        self.keyword_arguments(root, &enclosure, |writer, key, node| {
            let key = key.map_or(r"/[^\s=,()\[\]{}\x27\x22]+/".into(), text);
            Ok(format!(r#"{key} gap "=" gap {}"#, writer.rule(node, 1)?))
        })
    }

    /// A string in either kind of quotes.
    pub(super) fn python_string(&mut self, node: Node) -> Result<String> {
        const PLAIN: &str = r"[^\x27\\]";
        let is_free = ["minLength", "maxLength"]
            .iter()
            .all(|keyword| count(node, keyword).is_none());
        // A pattern cannot see through an escape, and a length cannot count an apostrophe's letter.
        let character = match (pattern(node), is_free) {
            (Some(_), _) => PLAIN.to_owned(),
            (None, false) => format!(r"({PLAIN}|\\[\x27\x22\\nrt])"),
            (None, true) => format!(r"({PLAIN}|\\[\x27\x22\\nrt]|[a-zA-Z](\x27[a-zA-Z])+)"),
        };
        let inside = Self::string_regex(node, &character);
        let single = self.terminal(format!(r#""'" ({inside}) "'""#))?;
        Ok(either([single, plain_value(node, "string")]))
    }
}
