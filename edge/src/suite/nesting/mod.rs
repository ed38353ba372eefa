//! A controlled experiment: the same request, word for word, through tools of five shapes.

mod content;
mod shapes;
mod words;

use std::sync::Arc;

use anyhow::Result;
use edgeval_models::chat::{Message, Tool};
use edgeval_models::json::joined;
use edgeval_models::random::{Random, derive};
use serde_json::json;

use self::content::Content;
use self::shapes::{Part, SHAPES, lay_out};
use self::words::Prompts;
use super::expect::ExpectedCallsSuite;
use super::{Options, SuiteEntry};
use crate::types::{Exposure, Suite, SuiteInfo, Task};

pub const ENTRY: SuiteEntry = SuiteEntry {
    name: "nesting",
    summary: "Make one call with the same content through flat and ever more nested parameters",
    version: 1,
    exposure: Exposure::Low,
    options: &[
        ("lang", "en (default) or it"),
        (
            "tasks",
            "how many; each request is one task in each shape; default 50",
        ),
        ("seed", "which requests; default 0"),
        (
            "shapes",
            "some of flat,object,array,depth3,depth4; default: all",
        ),
    ],
    open,
    restore: ExpectedCallsSuite::restore,
    columns: None,
    repeats: 1,
};

fn task(words: &Prompts, content: &Content, number: usize, shape: &str) -> Task {
    let domain = content.domain;
    let Part { schema, value, .. } = lay_out(content, shape);
    let pair = format!("{number:03}-{}", domain.id);
    let answer = json!({"expect": [{"name": domain.tool, "arguments": value}]});
    Task {
        id: format!("{pair}-{shape}"),
        messages: vec![
            Message::System {
                content: words.system.clone(),
            },
            Message::User {
                content: content.prompt.clone(),
            },
        ],
        tools: vec![Tool {
            name: domain.tool.clone(),
            description: domain.description.clone(),
            parameters: schema,
        }],
        data: joined(
            joined(
                json!({"prompt": content.prompt, "shape": shape}),
                content.factors.clone(),
            ),
            answer,
        ),
        group: Some(shape.to_owned()),
        pair: Some(pair),
    }
}

fn open(options: &Options) -> Result<Arc<dyn Suite>> {
    let language = options.text("lang").unwrap_or("en").to_lowercase();
    let words = Prompts::in_language(&language)?;
    let shapes = options.subset("shapes", &SHAPES)?;
    let count = options.count("tasks", words.domains.len() * shapes.len())?;
    let seed = options.get("seed")?.unwrap_or(0);
    let request = |index: usize| {
        // Each request has its own random stream, so raising the count keeps earlier ones the same.
        let content = Content::draw(
            &words.domains,
            index,
            &mut Random::new(derive(seed, index as u64)),
        );
        shapes
            .iter()
            .map(|shape| task(&words, &content, index + 1, shape))
            .collect::<Vec<_>>()
    };
    let variant = if seed == 0 {
        language
    } else {
        format!("{language}, seed {seed}")
    };
    let about = SuiteInfo {
        baseline: Some(SHAPES[0].into()),
        ..ENTRY.about(variant)
    };
    Ok(Arc::new(ExpectedCallsSuite {
        about,
        tasks: (0..).flat_map(request).take(count).collect(),
    }))
}
