//! Each tool's schema as a list of fields, and the fields that a call got wrong.

use std::collections::{BTreeSet, HashMap, HashSet};

use edgeval_models::chat::Tool;
use edgeval_models::schema::{Node, Path, Step};
use serde::Serialize;
use serde_json::json;

use super::ids;
use crate::store::StoredEpisode;
use crate::types::Finding;

/// Tools of one name can differ, and so have several of these.
#[derive(Serialize)]
pub struct Shape {
    id: String,
    tool: String,
    /// Depth first, from the call as a whole.
    fields: Vec<Field>,
}

#[derive(Serialize)]
struct Field {
    name: String,
    #[serde(serialize_with = "as_text")]
    path: Path,
    depth: usize,
    kind: String,
    optional: bool,
}

#[derive(Default)]
pub struct Shapes {
    pub all: Vec<Shape>,
    by_id: HashMap<String, usize>,
    /// By a tool's name and the text of its parameters.
    by_tool: HashMap<(String, String), usize>,
}

fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(path)
}

fn kind(mut node: Node) -> String {
    let mut kind = String::new();
    // A list may be a list of itself.
    let mut lists = HashSet::new();
    while let Some(items) = node.list_items()
        && lists.insert(node.id())
    {
        kind += "list of ";
        node = items;
    }
    kind + if node.choices().is_some() {
        "choice"
    } else {
        node.type_name().unwrap_or("any")
    }
}

fn fields(tool: &Tool) -> Vec<Field> {
    let whole = Field {
        name: tool.name.clone(),
        path: Path::root(),
        depth: 0,
        kind: "as a whole".into(),
        optional: false,
    };
    let mut fields = vec![whole];
    let mut seen = HashSet::new();
    for place in tool.schema().places() {
        let name = match place.path.steps().last() {
            Some(Step::Key(name)) => name.clone(),
            Some(Step::AnyKey) => "*".into(),
            _ => continue,
        };
        if seen.insert(place.path.clone()) {
            let depth = place.path.depth();
            fields.push(Field {
                name,
                depth,
                kind: kind(place.node),
                optional: !place.is_required,
                path: place.path,
            });
        }
    }
    fields
}

impl Shapes {
    fn of(&mut self, tool: &Tool) -> usize {
        *self
            .by_tool
            .entry((tool.name.clone(), tool.parameters.to_string()))
            .or_insert_with(|| {
                let fields = fields(tool);
                let id = ids::shape(&json!([tool.name, fields]).to_string());
                *self.by_id.entry(id.clone()).or_insert_with(|| {
                    let tool = tool.name.clone();
                    self.all.push(Shape { id, tool, fields });
                    self.all.len() - 1
                })
            })
    }

    /// The shape of the tool that the episode's call was for.
    pub fn of_call(&mut self, episode: &StoredEpisode, call: usize) -> Option<usize> {
        let name = &episode.diagnosis.calls.get(call)?.tool;
        episode
            .tools()
            .iter()
            .find(|tool| tool.name == *name)
            .map(|tool| self.of(tool))
    }

    /// The nearest declared field at or above the finding's path, if it is an error in an argument.
    pub fn field(&self, shape: usize, finding: &Finding) -> Option<usize> {
        if !finding.is_argument_error() {
            return None;
        }
        let path = Path::parse(&finding.path);
        let above = self.all[shape]
            .fields
            .iter()
            .enumerate()
            .filter(|(_, field)| path.is_within(&field.path));
        above
            .max_by_key(|(_, field)| field.path.steps().len())
            .map(|(index, _)| index)
    }

    /// For each call of a known tool, its shape and then its faulty fields.
    pub fn calls(&mut self, episode: &StoredEpisode) -> Vec<Vec<usize>> {
        let call = |call: usize| {
            let shape = self.of_call(episode, call)?;
            let faulty: BTreeSet<usize> = episode
                .diagnosis
                .of_call(call)
                .filter_map(|it| self.field(shape, it))
                .collect();
            Some([shape].into_iter().chain(faulty).collect())
        };
        (0..episode.diagnosis.calls.len())
            .filter_map(call)
            .collect()
    }
}
