//! A tool's JSON Schema, parsed once.
//!
//! [`Schema::of`] reads any of the common dialects into a graph of [`Node`]s, in which references
//! are resolved and `allOf` is merged. Depth, diagnosis, the grammar and the report all read that
//! graph, so they cannot disagree. Whether a value is valid is for the validator alone to say;
//! where the graph cannot express a keyword, it allows more than the validator does.
//!
//! ```text
//! as written -> definitions -> parse    -> Node: traversal, union, example, sample
//!            |              -> validate -> Violation
//!            |              -> expand   -> rewrite, refusals
//!            -> dialect     -> simplify (for Gemma's templates), strict (for providers)
//! ```

mod definitions;
mod dialect;
mod discriminator;
mod example;
mod expand;
mod export;
mod formats;
pub(crate) mod inline;
mod keywords;
mod limits;
mod node;
mod parse;
mod path;
mod pattern;
mod refusals;
pub(crate) mod rewrite;
mod sample;
pub(crate) mod simplify;
pub(crate) mod strict;
mod traversal;
mod union;
mod validate;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use serde_json::{Value, json};

use self::definitions::Definitions;
pub(crate) use self::dialect::standardize;
pub(crate) use self::keywords::children;
pub use self::limits::check_schema_size;
pub use self::node::{Array, Kind, Node, NodeId, Object, OtherKeys};
use self::parse::Graph;
pub use self::path::{Path, Step};
pub use self::refusals::StrictRefusal;
pub use self::rewrite::{Obstacle, Rewrite};
pub use self::sample::{Sampler, words_of};
pub use self::simplify::simplify_schema;
pub use self::traversal::Place;
use self::validate::{Validator, is_checked_format};
pub use self::validate::{Violation, ViolationKind};
use crate::Result;

/// The cache is emptied once it has this many schemas, or their text is this long. With its
/// validator, a schema takes some 60 times the memory of its text.
const MAX_CACHED_SCHEMAS: usize = 1024;
const MAX_CACHED_BYTES: usize = 2 << 20;

/// The parameters of one tool.
pub struct Schema {
    written: Value,
    definitions: Definitions,
    graph: Graph,
    validator: OnceLock<Result<Validator>>,
    has_formats: bool,
    validator_with_formats: OnceLock<Result<Validator>>,
}

#[derive(Default)]
struct Cache {
    by_text: HashMap<String, Arc<Schema>>,
    bytes: usize,
}

impl Schema {
    /// Parses a schema, or finds it among those parsed lately.
    ///
    /// This never fails, since an imported episode may have any schema at all. What cannot be read
    /// allows every value, and [`Schema::check`] says what is wrong.
    pub fn of(written: &Value) -> Arc<Self> {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);

        // Through `Display`, this would take twice as long.
        let text = serde_json::to_string(written).expect("any JSON can be written");
        if let Some(schema) = cache().by_text.get(&text) {
            return schema.clone();
        }
        let schema = Arc::new(Self::parse(written));
        let mut cache = cache();
        if cache.by_text.len() >= MAX_CACHED_SCHEMAS || cache.bytes > MAX_CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += text.len();
        cache.by_text.insert(text, schema.clone());
        schema
    }

    fn parse(written: &Value) -> Self {
        let definitions = Definitions::collect(written);
        let has_formats = (definitions.list.iter())
            .flat_map(keywords::descendants)
            .any(|part| is_checked_format(&part["format"]));
        Self {
            has_formats,
            validator_with_formats: OnceLock::new(),
            written: written.clone(),
            graph: Graph::parse(&definitions),
            definitions,
            validator: OnceLock::new(),
        }
    }

    /// The node that allows every value.
    pub fn any() -> Node<'static> {
        static EMPTY: LazyLock<Schema> = LazyLock::new(|| Schema::parse(&json!({})));
        EMPTY.node(NodeId::ANY)
    }

    /// The node of a call's arguments as a whole.
    pub fn root(&self) -> Node<'_> {
        self.node(self.graph.root)
    }

    /// The node of the schema as that of any value. [`Schema::root`] is always an object.
    pub fn as_value(&self) -> Node<'_> {
        self.node(self.graph.as_value)
    }

    /// The node with an id that one of this schema's [`Kind`]s holds.
    pub(crate) fn node(&self, id: NodeId) -> Node<'_> {
        Node::new(self, id)
    }

    /// Refuses a schema that is not valid, or is over a limit.
    pub fn check(&self) -> Result<()> {
        self.validator()?;
        Ok(())
    }

    /// The patterns that could not be compiled, and that no value is checked against.
    pub fn unchecked_patterns(&self) -> &[String] {
        &self.definitions.unchecked_patterns
    }

    /// Why the graph leaves a part of the schema out, if it does.
    pub(crate) fn omission(&self) -> Option<&str> {
        self.graph.omission.as_deref()
    }

    /// Whether the grammar allows other calls than it did at schema revision 0.
    pub(crate) fn has_revised_grammar(&self) -> bool {
        let is_revised = |part: &Value| {
            part["nullable"] == true
                || part["patternProperties"].is_object()
                || keywords::allows_nothing(part)
        };
        self.graph.has_crossed_unions
            || keywords::descendants(&self.written).any(is_revised)
            || standardize(&self.written) != self.written
    }

    /// Whether any of its strings has a `format` that is checked.
    pub fn has_formats(&self) -> bool {
        self.has_formats
    }

    fn validator_with_formats(&self) -> Result<&Validator> {
        let plain = self.validator()?;
        if !self.has_formats {
            return Ok(plain);
        }
        self.validator_with_formats
            .get_or_init(|| Validator::compile(&self.definitions, true))
            .as_ref()
            .map_err(Clone::clone)
    }

    fn validator(&self) -> Result<&Validator> {
        let compile = || {
            check_schema_size(&self.written)?;
            Validator::compile(&self.definitions, false)
        };
        self.validator
            .get_or_init(compile)
            .as_ref()
            .map_err(Clone::clone)
    }
}
