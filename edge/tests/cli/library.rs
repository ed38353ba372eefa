//! `Evaluation`, with suites of the caller's own.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use edgeval::models::chat::Message;
use edgeval::{ErrorKind, Evaluation, Ratio, Score, Suite, SuiteInfo, Task, Transcript};
use serde_json::json;

use crate::server::{Server, completion};
use crate::{Scratch, columns};

type Scorer = Box<dyn Fn(&Task, &Transcript) -> bool + Send + Sync>;

struct Own {
    info: SuiteInfo,
    tasks: Vec<Task>,
    scorer: Scorer,
}

fn own(scorer: impl Fn(&Task, &Transcript) -> bool + Send + Sync + 'static) -> Own {
    let task = |id: &str| Task {
        id: id.into(),
        messages: vec![Message::User { content: id.into() }],
        ..Task::default()
    };
    Own {
        info: SuiteInfo::new("own"),
        tasks: ["a", "b", "c"].map(task).into(),
        scorer: Box::new(scorer),
    }
}

impl Suite for Own {
    fn about(&self) -> &SuiteInfo {
        &self.info
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> anyhow::Result<Score> {
        Ok(Score::new((self.scorer)(task, transcript), "so".into()))
    }

    fn question_for_judge(&self, task: &Task, _: &Transcript) -> Option<String> {
        Some(format!("Is {} good?", task.id))
    }
}

fn evaluation(scratch: &Scratch, suite: Own) -> Evaluation {
    let builder = Evaluation::builder(scratch.path("edgeval.db"));
    builder.suite(suite).build().unwrap()
}

fn run_lazy(evaluation: &Evaluation) -> Ratio {
    let lazy = evaluation.open_model("lazy").unwrap();
    evaluation.run([lazy]).unwrap().rows()[0].passed()
}

#[test]
fn the_callers_suite_is_run_and_rescored_and_the_binary_reads_it() {
    let scratch = Scratch::new();
    let strict = evaluation(&scratch, own(|task, _| task.id == "a"));
    assert_eq!(run_lazy(&strict), Ratio::new(1, 3));

    let lenient = evaluation(&scratch, own(|task, _| task.id != "c"));
    assert_eq!(run_lazy(&lenient), Ratio::new(1, 3), "nothing is run twice");
    lenient.rescore().unwrap();
    let table = lenient.table().unwrap();
    assert_eq!(table.rows()[0].passed(), Ratio::new(2, 3));

    // The binary has no scorer for it, and must leave its verdicts alone.
    scratch.run("rescore").ok();
    assert_eq!(scratch.table(), [table.rows()[0].json().clone()]);
    assert_eq!(scratch.run("table").ok().out, table.to_string());
}

#[test]
fn the_callers_suite_is_judged_once() {
    let server = Server::start(|asked| {
        let is_good = asked.body["messages"][0]["content"] != "Is b good?";
        completion(json!({"content": is_good.to_string()}), "stop")
    });
    let by_judge = |_: &Task, transcript: &Transcript| {
        let judgement = transcript.judgement.as_ref();
        judgement.is_some_and(|judgement| judgement.replies == ["true"])
    };
    let scratch = Scratch::new();
    let evaluation = evaluation(&scratch, own(by_judge));
    assert_eq!(run_lazy(&evaluation), Ratio::new(0, 3));

    let name = format!("compat:judge@{}", server.url);
    let judge = evaluation.open_model(&name).unwrap();
    evaluation.judge(&*judge, 1).unwrap();
    evaluation.judge(&*judge, 1).unwrap();
    assert_eq!(server.take().len(), 3);
    evaluation.rescore().unwrap();
    assert_eq!(columns(&scratch.table(), &["passed"]), json!([[2]]));
}

#[test]
fn a_built_in_suite_has_the_keys_that_the_binary_gives_it() {
    let scratch = Scratch::new();
    let evaluation = Evaluation::builder(scratch.path("edgeval.db"))
        .named_suite("commuter")
        .suite_option("lang", "en")
        .temperatures([0.0, 0.6])
        .limit(2)
        .build()
        .unwrap();
    let oracle = evaluation.open_model("oracle").unwrap();
    assert_eq!(evaluation.run([oracle]).unwrap().rows().len(), 2);
    scratch
        .run("run commuter --set lang=en --model oracle --temperature 0,0.6 --limit 2")
        .ok()
        .says("0 episodes to run, 4 already stored");
}

#[test]
fn a_slow_scorer_does_not_hold_up_the_other_episodes() {
    static OTHERS_SCORED: AtomicUsize = AtomicUsize::new(0);
    // The first task is scored only once the others have been, or else fails.
    let waiting = |task: &Task, _: &Transcript| {
        if task.id != "a" {
            OTHERS_SCORED.fetch_add(1, Ordering::SeqCst);
            return true;
        }
        let start = Instant::now();
        while OTHERS_SCORED.load(Ordering::SeqCst) < 2 && start.elapsed().as_secs() < 60 {
            std::thread::sleep(Duration::from_millis(5));
        }
        OTHERS_SCORED.load(Ordering::SeqCst) >= 2
    };
    let scratch = Scratch::new();
    assert_eq!(
        run_lazy(&evaluation(&scratch, own(waiting))),
        Ratio::new(3, 3)
    );
}

#[tokio::test]
async fn it_can_be_called_inside_a_runtime() {
    let scratch = Scratch::new();
    let evaluation = evaluation(&scratch, own(|_, _| true));
    assert_eq!(run_lazy(&evaluation), Ratio::new(3, 3));
}

#[test]
fn a_mistake_of_the_callers_is_named_and_stores_nothing() {
    let scratch = Scratch::new();
    let builder = || Evaluation::builder(scratch.path("edgeval.db"));
    let mut twins = own(|_, _| true);
    twins.tasks[1].id = "a".into();
    for (builder, message) in [
        (builder().named_suite("nestng"), "did you mean `nesting`"),
        (builder().suite(twins), "two tasks of `own` have the id `a`"),
        (builder().named_suite("nesting").repeats(0), "at least 1"),
        (
            builder().named_suite("nesting").temperatures([-1.0]),
            "temperature",
        ),
    ] {
        let error = builder.build().err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Input);
        assert!(error.to_string().contains(message), "{error}");
    }
    assert!(!scratch.path("edgeval.db").exists());
}

#[test]
fn the_library_prints_nothing() {
    let test = "library::the_callers_suite_is_judged_once";
    let output = Command::new(std::env::current_exe().unwrap())
        .args([test, "--exact", "--nocapture", "--quiet"])
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.starts_with("\nrunning 1 test\n.\ntest result: ok. 1 passed"),
        "{printed}"
    );
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "");
}
