//! One tool under one rewrite.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde_json::{Map, Value, json};

use super::Tool;
use crate::json::{items, size};
use crate::schema::rewrite::Mapping;
use crate::schema::{Obstacle, Path, Rewrite, Sampler, Schema, Step};

/// The cache is emptied once the text of its tools is this long.
const MAX_CACHED_BYTES: usize = 8 << 20;
/// Refused nulls are found so many at a time.
const NULLS_AT_ONCE: usize = 256;

const PYTHON: &str = include_str!("map_back.py");
const PYTHON_PLACEHOLDER: &str = "MAPPINGS: dict[str, list[Any]] = {}";

/// A model's arguments in the original's form.
#[derive(Debug)]
#[non_exhaustive]
pub struct Restored {
    /// Every value is as it was written, and a key that has no place stays where it was.
    pub arguments: Map<String, Value>,
    /// The places that were written in a form which only the original has. Such a call is
    /// wrong, even though `arguments` may fit the original.
    pub strays: Vec<Path>,
}

/// A tool as a model sees it, with the way there and back for its calls.
pub struct Rewritten {
    original: Tool,
    shown: Tool,
    /// One for each pass that moved anything, in the order applied.
    mappings: Vec<Mapping>,
    obstacles: Vec<Obstacle>,
}

#[derive(Default)]
struct Cache {
    by_text: HashMap<(Rewrite, String), Arc<Rewritten>>,
    bytes: usize,
}

fn original_path(mappings: &[Mapping], shown: &Path) -> Path {
    let back = |steps: Vec<Step>, mapping: &Mapping| mapping.original_path(&steps);
    let steps = mappings.iter().rev().fold(shown.steps().to_vec(), back);
    steps.into_iter().collect()
}

fn is_null_field(call: &Value, path: &Path) -> bool {
    path.get(call) == Some(&Value::Null) && matches!(path.steps().last(), Some(Step::Key(_)))
}

fn null_fields(value: &Value, path: &Path) -> Vec<Path> {
    let mut found = Vec::new();
    for (index, item) in items(value).enumerate() {
        found.extend(null_fields(item, &path.index(index)));
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        match field {
            Value::Null => found.push(path.key(key)),
            _ => found.extend(null_fields(field, &path.key(key))),
        }
    }
    found
}

fn without(call: &Value, fields: &[Path]) -> Value {
    let mut call = call.clone();
    for path in fields {
        if let (Some(Step::Key(key)), Some(parent)) = (path.steps().last(), path.parent())
            && let Some(Value::Object(object)) = call.pointer_mut(&parent.pointer())
        {
            object.shift_remove(key);
        }
    }
    call
}

impl Rewritten {
    /// Rewrites a tool, or finds it among those rewritten lately. A tool in which the rewrite finds
    /// nothing to change, or whose schema is not valid, is shown exactly as it is.
    pub fn of(tool: &Tool, rewrite: Rewrite) -> Arc<Self> {
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);
        let cache = || CACHE.lock().unwrap_or_else(PoisonError::into_inner);

        let key = (rewrite, json!(tool).to_string());
        if let Some(known) = cache().by_text.get(&key) {
            return known.clone();
        }
        let rewritten = Arc::new(Self::new(tool, rewrite));
        let mut cache = cache();
        if cache.bytes > MAX_CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.bytes += key.1.len() + size(&rewritten.shown.parameters);
        cache.by_text.insert(key, rewritten.clone());
        rewritten
    }

    fn new(tool: &Tool, rewrite: Rewrite) -> Self {
        let mut rewritten = Self {
            original: tool.clone(),
            shown: tool.clone(),
            mappings: Vec::new(),
            obstacles: Vec::new(),
        };
        if rewrite.is_as_is() || tool.schema().check().is_err() {
            return rewritten;
        }
        rewritten.apply_passes(rewrite);
        if rewrite.has_example() {
            rewritten.add_example();
        }
        rewritten
    }

    fn leave_whole(&mut self, reason: &'static str) {
        let path = Path::root();
        self.obstacles.push(Obstacle { path, reason });
    }

    fn apply_passes(&mut self, rewrite: Rewrite) {
        let mut schema = self.original.schema().expanded();
        for pass in rewrite.passes() {
            let mut obstacles = Vec::new();
            let mapping = pass(&mut schema, &mut obstacles);
            for mut obstacle in obstacles {
                obstacle.path = original_path(&self.mappings, &obstacle.path);
                if !self.obstacles.contains(&obstacle) {
                    self.obstacles.push(obstacle);
                }
            }
            if mapping != Mapping::Same {
                self.mappings.push(mapping);
            }
        }
        // Only `clean` inlines references for its own sake.
        let is_wanted = rewrite.includes("clean") || !self.mappings.is_empty();
        if !is_wanted || schema == self.original.parameters {
            return;
        }
        if Schema::of(&schema).check().is_ok() {
            self.shown.parameters = schema;
        } else {
            self.mappings.clear();
            self.leave_whole("the result would be over a limit on schemas");
        }
    }

    fn add_example(&mut self) {
        let schema = self.original.schema();
        if schema.places().len() < 2 {
            return;
        }
        let example = Sampler::example(&schema);
        let Some(shown) = example.and_then(|call| self.forward(&call)) else {
            return self.leave_whole("no valid call of it could be made for an example");
        };
        let text = format!(
            "{} Example of its arguments: {}",
            self.original.description.trim_end(),
            Value::Object(shown)
        );
        self.shown.description = text.trim_start().into();
    }

    /// The tool as it was given.
    pub fn original(&self) -> &Tool {
        &self.original
    }

    /// The tool as the model sees it.
    pub fn shown(&self) -> &Tool {
        &self.shown
    }

    /// What the rewrite would have changed, but could not.
    pub fn obstacles(&self) -> &[Obstacle] {
        &self.obstacles
    }

    /// Maps a model's arguments back. It moves values, and never checks or changes one.
    pub fn back(&self, written: &Map<String, Value>) -> Restored {
        let mut value = Value::Object(written.clone());
        let mut strays = Vec::new();
        for (earlier, mapping) in self.mappings.iter().enumerate().rev() {
            let mut own = Vec::new();
            value = mapping.back(&value, &Path::root(), &mut own);
            let passes_before = &self.mappings[..earlier];
            strays.extend(own.iter().map(|path| original_path(passes_before, path)));
        }
        let Value::Object(arguments) = value else {
            unreachable!("every mapping gives an object for an object")
        };
        Restored { arguments, strays }
    }

    /// A call of the original as the model would write it. `None` if it has no such form: a part
    /// of it has no place, or moving it would hide its mistake.
    pub fn forward(&self, arguments: &Map<String, Value>) -> Option<Map<String, Value>> {
        let schema = self.original.schema();
        let is_valid = |call: &Value| schema.accepts(call).unwrap_or(false);
        let mut value = Value::Object(arguments.clone());
        let was_valid = is_valid(&value);
        for mapping in &self.mappings {
            value = mapping.forward(&value)?;
        }
        if was_valid {
            self.drop_refused_nulls(&mut value);
        }
        let shown = value.as_object()?;
        let hides_a_mistake = !was_valid && is_valid(&self.back(shown).arguments.into());
        (!hides_a_mistake).then(|| shown.clone())
    }

    /// Where `clean` has taken null away, a field is left out instead.
    fn drop_refused_nulls(&self, call: &mut Value) {
        let schema = self.shown.schema();
        while !schema.accepts(call).unwrap_or(true) {
            let violations = schema.violations(call, NULLS_AT_ONCE).unwrap_or_default();
            let mut refused = Vec::from_iter(violations.into_iter().map(|it| it.path));
            refused.retain(|path| is_null_field(call, path));
            if refused.is_empty() {
                return self.drop_nulls_by_trial(call);
            }
            *call = without(call, &refused);
        }
    }

    /// Inside a union, a validator may blame another branch than the one with the null. So this
    /// drops each null that the original can spare, and then takes back each that is not refused.
    fn drop_nulls_by_trial(&self, call: &mut Value) {
        let [original, shown] = [&self.original, &self.shown].map(Tool::schema);
        let mut dropped = Vec::new();
        for path in null_fields(call, &Path::root())
            .into_iter()
            .take(NULLS_AT_ONCE)
        {
            dropped.push(path);
            let restored = without(call, &dropped)
                .as_object()
                .map(|it| self.back(it).arguments);
            if !original.accepts(&json!(restored)).unwrap_or(false) {
                dropped.pop();
            }
        }
        for at in (0..dropped.len()).rev() {
            let path = dropped.remove(at);
            if !shown.accepts(&without(call, &dropped)).unwrap_or(false) {
                dropped.push(path);
            }
        }
        *call = without(call, &dropped);
    }

    /// Where a place of the original is shown; `None` for an object that was lifted away.
    pub fn shown_path(&self, original: &Path) -> Option<Path> {
        let mut steps = original.steps().to_vec();
        for mapping in &self.mappings {
            steps = mapping.shown_path(&steps)?;
        }
        Some(steps.into_iter().collect())
    }

    /// Where a shown place is in the original.
    pub fn original_path(&self, shown: &Path) -> Path {
        original_path(&self.mappings, shown)
    }
}

/// The source of a Python module whose `map_back` does for these tools what [`Rewritten::back`]
/// does.
pub fn python_module(tools: &[Arc<Rewritten>]) -> String {
    let moved = tools.iter().filter(|tool| !tool.mappings.is_empty());
    let mappings: Value = moved
        .map(|tool| (&tool.original.name, json!(tool.mappings)))
        .collect();
    // With only strings, lists and objects in it, this JSON is Python too.
    let filled = PYTHON_PLACEHOLDER.replace("{}", &format!("{mappings:#}"));
    PYTHON.replacen(PYTHON_PLACEHOLDER, &filled, 1)
}
