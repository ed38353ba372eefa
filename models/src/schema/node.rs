//! What a schema says about one value.

use std::collections::HashMap;

use serde_json::Value;

use super::Schema;
use super::keywords::{Keywords, gives_null_a_meaning};

/// A node's number in its [`Schema`]. Recursion is a cycle of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeId(pub(super) usize);

impl NodeId {
    pub(super) const ANY: Self = Self(0);
}

/// The type of a value. Null beside one other type is [`Node::is_nullable`], and not a union.
#[derive(Debug, Default)]
#[non_exhaustive]
pub enum Kind {
    /// Every type.
    #[default]
    Any,
    /// Only null.
    Null,
    /// True or false.
    Boolean,
    /// A whole number.
    Integer,
    /// Any number.
    Number,
    /// Text.
    String,
    /// A list or a tuple.
    Array(Array),
    /// An object with fields, or a map.
    Object(Object),
    /// Two or more branches, none of which is itself a union.
    Union(Vec<NodeId>),
}

/// The items of a list or a tuple.
#[derive(Debug)]
pub struct Array {
    /// A tuple's items, each in its place.
    pub(crate) prefix: Vec<NodeId>,
    /// All the items after those.
    pub(crate) rest: NodeId,
}

/// The keys of an object or a map.
#[derive(Debug)]
pub struct Object {
    pub(super) fields: Vec<(String, NodeId)>,
    pub(super) by_name: HashMap<String, NodeId>,
    pub(super) required: Vec<String>,
    pub(super) others: OtherKeys,
    /// What those other keys must be like.
    pub(super) keys: NodeId,
}

/// Whether an object may have keys that it does not list.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum OtherKeys {
    /// It may not. JSON Schema allows any key unless told otherwise, but a tool that lists its
    /// fields reads no others, and one that lists no parameters takes none.
    Refused,
    /// A keyword such as `then` may allow some. They are no mistake, but a grammar offers none.
    Tolerated,
    /// It is a map, with values of this node.
    Allowed(NodeId),
}

#[derive(Debug, Default)]
pub(super) struct NodeData {
    pub kind: Kind,
    pub is_nullable: bool,
    /// Whether the type only follows from other keywords, so that a validator takes any.
    pub is_type_implied: bool,
    /// The values of `enum` or `const`.
    pub choices: Option<Vec<Value>>,
    /// Its own keywords, without those that hold subschemas.
    pub keywords: Keywords,
    /// The definitions that references merged into it.
    pub definitions: Vec<usize>,
    /// For a branch of a union, the definitions that a value must fit to be of that branch.
    pub branches: Vec<usize>,
}

/// One part of a [`Schema`].
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub(super) schema: &'a Schema,
    id: NodeId,
}

impl<'a> Node<'a> {
    pub(super) fn new(schema: &'a Schema, id: NodeId) -> Self {
        Self { schema, id }
    }

    pub(super) fn data(self) -> &'a NodeData {
        &self.schema.graph.nodes[self.id.0]
    }

    /// What tells this node from the others of its schema.
    pub fn id(self) -> NodeId {
        self.id
    }

    /// Its type.
    pub fn kind(self) -> &'a Kind {
        &self.data().kind
    }

    /// JSON Schema's name for its type, if it has just one.
    pub fn type_name(self) -> Option<&'static str> {
        Some(match self.kind() {
            Kind::Any | Kind::Union(_) => return None,
            Kind::Null => "null",
            Kind::Boolean => "boolean",
            Kind::Integer => "integer",
            Kind::Number => "number",
            Kind::String => "string",
            Kind::Array(_) => "array",
            Kind::Object(_) => "object",
        })
    }

    /// Whether the schema says nothing at all about this value.
    pub fn allows_everything(self) -> bool {
        self.id == NodeId::ANY
    }

    /// Whether it is a list or a tuple.
    pub fn is_array(self) -> bool {
        matches!(self.kind(), Kind::Array(_))
    }

    /// Whether it is an object or a map.
    pub fn is_object(self) -> bool {
        self.object().is_some()
    }

    /// Whether null is allowed beside its type.
    pub fn is_nullable(self) -> bool {
        self.data().is_nullable
    }

    /// Whether null in this optional field says something that leaving it out would not.
    pub fn has_meaningful_null(self) -> bool {
        self.is_nullable() && gives_null_a_meaning(&self.data().keywords)
    }

    pub(crate) fn is_type_implied(self) -> bool {
        self.data().is_type_implied
    }

    /// Whether it names one type, and the value is of that type. Any number is an integer here.
    pub fn has_type_of(self, value: &Value) -> bool {
        matches!(
            (self.kind(), value),
            (Kind::Null, Value::Null)
                | (Kind::Boolean, Value::Bool(_))
                | (Kind::Integer | Kind::Number, Value::Number(_))
                | (Kind::String, Value::String(_))
                | (Kind::Array(_), Value::Array(_))
                | (Kind::Object(_), Value::Object(_))
        )
    }

    /// The only values allowed, from `enum` or `const`.
    pub fn choices(self) -> Option<&'a [Value]> {
        self.data().choices.as_deref()
    }

    /// The value that the tool takes where the field is left out.
    pub fn default(self) -> Option<&'a Value> {
        self.keyword("default")
    }

    /// Its description, or nothing.
    pub fn description(self) -> &'a str {
        self.keyword("description")
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// A keyword that holds no subschema, such as `minimum` or `pattern`.
    pub fn keyword(self, name: &str) -> Option<&'a Value> {
        self.data().keywords.get(name)
    }

    /// A union's branches. Any other node is its own only branch.
    pub fn branches(self) -> Vec<Self> {
        match self.kind() {
            Kind::Union(branches) => branches.iter().map(|id| self.schema.node(*id)).collect(),
            _ => vec![self],
        }
    }

    fn object(self) -> Option<&'a Object> {
        match self.kind() {
            Kind::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The fields that an object lists, in the order written.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Self)> {
        let fields = self.object().into_iter().flat_map(|object| &object.fields);
        fields.map(move |(name, id)| (name.as_str(), self.schema.node(*id)))
    }

    /// The listed field of this name.
    pub fn field(self, name: &str) -> Option<Self> {
        let id = self.object()?.by_name.get(name)?;
        Some(self.schema.node(*id))
    }

    /// The keys that an object must have.
    pub fn required(self) -> impl Iterator<Item = &'a str> {
        self.object()
            .into_iter()
            .flat_map(|object| &object.required)
            .map(String::as_str)
    }

    /// Whether an object must have this key.
    pub fn requires(self, key: &str) -> bool {
        self.required().any(|name| name == key)
    }

    /// The values of a map.
    pub fn map_values(self) -> Option<Self> {
        match self.object()?.others {
            OtherKeys::Allowed(id) => Some(self.schema.node(id)),
            OtherKeys::Refused | OtherKeys::Tolerated => None,
        }
    }

    /// The keys of a map, as a node of text.
    pub(super) fn map_keys(self) -> Self {
        self.schema
            .node(self.object().map_or(NodeId::ANY, |it| it.keys))
    }

    /// Whether an object may not have this key.
    pub fn refuses(self, key: &str) -> bool {
        let is_closed = self
            .object()
            .is_some_and(|object| object.others == OtherKeys::Refused);
        is_closed && self.field(key).is_none() && !self.requires(key)
    }

    /// What an object holds under this key: a field, a map's value, or else anything.
    pub fn at_key(self, key: &str) -> Self {
        self.field(key)
            .or(self.map_values())
            .unwrap_or(self.schema.node(NodeId::ANY))
    }

    /// What an array holds at this index; anything, if this is no array.
    pub fn at_index(self, index: usize) -> Self {
        self.schema.node(match self.kind() {
            Kind::Array(array) => array.prefix.get(index).copied().unwrap_or(array.rest),
            _ => NodeId::ANY,
        })
    }

    /// The items of a tuple; none for a list.
    pub fn tuple(self) -> Vec<Self> {
        match self.kind() {
            Kind::Array(array) => array
                .prefix
                .iter()
                .map(|id| self.schema.node(*id))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The items of a list, or those after a tuple's own, if the schema says anything of them.
    pub fn list_items(self) -> Option<Self> {
        match self.kind() {
            Kind::Array(array) if array.rest != NodeId::ANY => Some(self.schema.node(array.rest)),
            _ => None,
        }
    }
}
