//! A model's raw output, in every call format.
#![no_main]

use edgeval_models::chat::parse_arguments;
use edgeval_models::format::{ALL, parse, parse_so_far};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|raw: &str| {
    for &format in ALL {
        let parsed = parse(format, raw);
        assert!(
            parsed
                .leaves
                .into_iter()
                .all(|leaf| raw.get(leaf).is_some())
        );
        assert!(parsed.error.is_none_or(|error| error.position <= raw.len()));
        parse_so_far(format, raw);
    }
    if let Ok(ours) = parse_arguments(raw) {
        assert_eq!(
            Value::Object(ours),
            serde_json::from_str::<Value>(raw).unwrap()
        );
    }
});
