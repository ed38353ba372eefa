//! The right value that is nearest to a written one, for showing the two side by side.

use edgeval_models::schema::Path;
use serde_json::{Map, Value, json};

use super::alignment::Alignment;
use super::distance::FieldLookup;
use super::value::ExpectedValue;

impl ExpectedValue {
    /// The first acceptable value, with only the fields that it needs; `None` where none is wanted.
    /// A matcher that names no value, such as `$range`, stands for itself.
    pub(crate) fn first_choice(&self) -> Option<Value> {
        match self {
            Self::Any | Self::Is(_) => Some(self.to_json()),
            Self::Like(text) => Some(json!(text)),
            Self::AnyOf(_) | Self::Optional(_) => self.options().first()?.first_choice(),
            Self::Object(fields) => {
                let needed = fields.iter().filter(|(_, field)| !field.is_optional());
                let entries =
                    needed.filter_map(|(name, field)| Some((name, field.first_choice()?)));
                Some(entries.collect())
            }
            Self::Array { items, .. } => {
                Some(items.iter().filter_map(Self::first_choice).collect())
            }
        }
    }

    /// `written` with its wrong parts put right, and the paths of those parts in the result. What
    /// should not be there is left out, and so has no path.
    pub(crate) fn nearest(&self, written: &Value) -> (Option<Value>, Vec<Path>) {
        let mut changes = Changes::default();
        let value = changes.correct(self, written, &Path::root());
        (value, changes.paths)
    }
}

#[derive(Default)]
struct Changes {
    paths: Vec<Path>,
}

impl Changes {
    fn replace(&mut self, expected: &ExpectedValue, at: &Path) -> Option<Value> {
        let value = expected.first_choice()?;
        self.paths.push(at.clone());
        Some(value)
    }

    fn correct(&mut self, expected: &ExpectedValue, written: &Value, at: &Path) -> Option<Value> {
        if expected.accepts(written) {
            return Some(written.clone());
        }
        match (expected, written) {
            (ExpectedValue::AnyOf(_) | ExpectedValue::Optional(_), _) => {
                let options = expected.options().into_iter();
                let nearest = options.min_by_key(|option| option.distance(written))?;
                self.correct(nearest, written, at)
            }
            (ExpectedValue::Object(_), Value::Object(entries)) => {
                Some(self.correct_object(expected, entries, at))
            }
            (ExpectedValue::Array { items, ordered }, Value::Array(written)) => {
                Some(self.correct_array(items, *ordered, written, at))
            }
            _ => self.replace(expected, at),
        }
    }

    /// The keys stay in the order in which they were written.
    fn correct_object(
        &mut self,
        expected: &ExpectedValue,
        entries: &Map<String, Value>,
        at: &Path,
    ) -> Value {
        let fields = FieldLookup::new(expected);
        let mut object = Map::new();
        for (name, value) in entries {
            if let Some(right) = self.correct(fields.get(name), value, &at.key(name)) {
                object.insert(name.clone(), right);
            }
        }
        for (name, field) in expected.fields() {
            let is_missing = !entries.contains_key(name) && !field.is_optional();
            if is_missing && let Some(right) = self.replace(field, &at.key(name)) {
                object.insert(name.clone(), right);
            }
        }
        object.into()
    }

    fn correct_array(
        &mut self,
        items: &[ExpectedValue],
        is_ordered: bool,
        written: &[Value],
        at: &Path,
    ) -> Value {
        let alignment = Alignment::new(items, is_ordered, written);
        let mut partners = vec![None; items.len()];
        for &(item, partner) in &alignment.pairs {
            partners[item] = Some(partner);
        }
        let mut array = Vec::new();
        for (index, (item, partner)) in items.iter().zip(partners).enumerate() {
            let at = at.index(index);
            let Some(partner) = partner else {
                array.extend(self.replace(item, &at));
                continue;
            };
            if alignment.is_disordered && partner != index {
                self.paths.push(at.clone());
            }
            array.extend(self.correct(item, &written[partner], &at));
        }
        array.into()
    }
}

#[cfg(test)]
mod tests {
    use edgeval_models::random::Random;

    use super::*;

    fn nearest(expected: Value, written: Value) -> (Value, Vec<String>) {
        let (value, paths) = ExpectedValue::read(&expected).unwrap().nearest(&written);
        (value.unwrap(), paths.iter().map(Path::to_string).collect())
    }

    #[test]
    fn only_the_wrong_parts_change() {
        let expected = json!({
            "city": {"$like": "Bari"},
            "note": {"$optional": "x"},
            "legs": [{"to": "A"}, {"to": "B", "seats": 2}, {"to": "C"}],
        });
        let written =
            json!({"legs": [{"to": "B", "seats": 3}, {"to": "C"}], "city": "BARI", "x": 1});
        let (value, paths) = nearest(expected, written);
        assert_eq!(
            value.to_string(),
            r#"{"legs":[{"to":"A"},{"to":"B","seats":2},{"to":"C"}],"city":"BARI"}"#
        );
        assert_eq!(paths, ["$.legs[0]", "$.legs[1].seats"]);
    }

    #[test]
    fn of_several_right_answers_the_nearest_is_taken() {
        let expected = json!({"$any_of": [{"a": 1, "b": 1, "c": 1}, {"a": 2, "b": 2, "c": 2}]});
        let found = nearest(expected, json!({"a": 2, "b": 2, "c": 9}));
        assert_eq!(found, (json!({"a": 2, "b": 2, "c": 2}), vec!["$.c".into()]));
    }

    fn random_value(random: &mut Random, depth: usize) -> Value {
        let count = random.below(4);
        match random.below(if depth == 0 { 1 } else { 3 }) {
            0 => json!(random.below(3)),
            1 => (0..count)
                .map(|_| random_value(random, depth - 1))
                .collect(),
            _ => (0..count)
                .map(|_| (random.below(4).to_string(), random_value(random, depth - 1)))
                .collect(),
        }
    }

    #[test]
    fn the_result_is_accepted_and_has_every_changed_path() {
        let mut random = Random::new(20);
        for _ in 0..3000 {
            let [first, second, written] = [0; 3].map(|_| random_value(&mut random, 3));
            let expected = ExpectedValue::any_of([&first, &second].map(ExpectedValue::literal));
            let (value, paths) = expected.nearest(&written);
            let value = value.unwrap();
            assert!(expected.accepts(&value), "{expected:?} {written}");
            assert!(paths.iter().all(|path| path.get(&value).is_some()));
            assert_eq!(expected.accepts(&written), value == written);
        }
    }
}
