//! A program that was written against the last release, whose names are now deprecated.

#![allow(deprecated)]

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use edgeval::scripted::{Scripted, say};
use edgeval::store::Store;
use edgeval::suite::{self, About, Score, Suite, Task, Toolbox};
use edgeval::sweep::Sweep;
use edgeval::transcript::Transcript;
use edgeval_models::chat::{Message, Reply, Settings};
use edgeval_models::prices::Prices;
use serde_json::json;

/// A suite whose second task cannot be scored, and whose third makes its scorer panic.
struct Faulty(Arc<dyn Suite>);

impl Suite for Faulty {
    fn about(&self) -> &About {
        self.0.about()
    }

    fn tasks(&self) -> &[Task] {
        &self.0.tasks()[..5]
    }

    fn toolbox<'a>(&'a self, task: &'a Task) -> Box<dyn Toolbox + 'a> {
        self.0.toolbox(task)
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> Result<Score> {
        match self.tasks().iter().position(|it| it == task) {
            Some(1) => bail!("no answer key"),
            Some(2) => panic!("scorer"),
            _ => self.0.score(task, transcript),
        }
    }

    fn oracle(&self, task: &Task, messages: &[Message]) -> Reply {
        self.0.oracle(task, messages)
    }
}

#[tokio::test]
async fn a_fault_of_our_own_in_one_episode_is_its_outage_alone() {
    let nesting = suite::open(&["nesting".into()], &[], true, "".as_ref())
        .unwrap()
        .remove(0);
    let fatal_task = nesting.tasks()[3].id.clone();
    let model = Scripted::new("m", move |request| {
        if request.draw.task == fatal_task {
            panic!("model")
        } else {
            say("No.")
        }
    });
    let sweep = Sweep {
        suites: vec![Arc::new(Faulty(nesting))],
        settings: vec![Settings::default()],
        repeats: None,
        seed: 0,
        limit: None,
        shard: (1, 1),
        max_turns: None,
        concurrency: Some(5),
        prices: Prices::load(None).unwrap(),
        max_cost: None,
        asked: json!({}),
    };
    let mut store = Store::scratch().unwrap();
    let outcome = sweep.run(&mut store, vec![Box::new(model)]).await.unwrap();
    let reasons: BTreeSet<String> = outcome
        .errored
        .iter()
        .map(|key| store.episode(key).unwrap().reason)
        .collect();
    let wanted = [
        "a bug in edgeval: model",
        "it could not be scored: a bug in edgeval: scorer",
        "it could not be scored: no answer key",
    ];
    assert_eq!(
        (
            Vec::from_iter(reasons),
            store.tallies().unwrap()[0].scored()
        ),
        (wanted.map(String::from).into(), 2)
    );
}
