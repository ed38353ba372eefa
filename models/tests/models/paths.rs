//! A path, against serde_json's pointers.

use edgeval_models::schema::{Path, Step};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::property_settings;

/// Keys are made of all that a path or a pointer gives a meaning to.
fn key() -> impl Strategy<Value = Step> {
    r#"[a0.*\[\]"\\/~$ è]{0,4}"#.prop_map(Step::Key)
}

fn concrete_step() -> impl Strategy<Value = Step> {
    prop_oneof![3 => key(), 1 => (0..3_usize).prop_map(Step::Index)]
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![4 => concrete_step(), 1 => Just(Step::AnyIndex), 1 => Just(Step::AnyKey)]
}

/// A value that has `"here"` at the end of these steps.
fn holder(steps: &[Step]) -> Value {
    match steps.split_first() {
        Some((Step::Key(key), rest)) => json!({key: holder(rest)}),
        Some((Step::Index(index), rest)) => {
            let mut items = vec![Value::Null; *index];
            items.push(holder(rest));
            items.into()
        }
        _ => json!("here"),
    }
}

proptest! {
    #![proptest_config(property_settings(2000))]

    #[test]
    fn a_path_is_read_back_as_it_was_written(steps in prop::collection::vec(any_step(), 0..5)) {
        let path: Path = steps.into_iter().collect();
        prop_assert_eq!(Path::parse(&path.to_string()), path);
    }

    #[test]
    fn a_pointer_names_the_same_place(steps in prop::collection::vec(concrete_step(), 0..5)) {
        let value = holder(&steps);
        let path: Path = steps.into_iter().collect();
        prop_assert_eq!(value.pointer(&path.pointer()), Some(&json!("here")));
        prop_assert_eq!(path.get(&value), Some(&json!("here")));
        prop_assert_eq!(Path::from_pointer(&path.pointer(), &value), path);
    }

    #[test]
    fn any_text_is_read_as_a_path_that_then_stays_the_same(text in r#"[a0.*\[\]"\\$è]{0,10}"#) {
        let path = Path::parse(&text);
        prop_assert_eq!(Path::parse(&path.to_string()), path);
    }
}

#[test]
fn a_key_with_a_dot_is_one_step() {
    let one = Path::root().key("a.b");
    let two = Path::root().key("a").key("b");
    assert_eq!(one.to_string(), r#"$["a.b"]"#);
    assert_eq!(two.to_string(), "$.a.b");
    assert_eq!([one.depth(), two.depth()], [1, 2]);
    assert!(two.is_within(&Path::root().key("a")));
    assert!(!one.is_within(&Path::root().key("a")));
}
