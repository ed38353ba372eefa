//! Runs a suite of your own on each model that is named, and prints the table.
//!
//! ```sh
//! cargo run --release --example own_suite -- oracle smollm2-135m
//! ```

use edgeval::models::chat::{Message, Tool};
use edgeval::{
    Evaluation, ExpectedCalls, ExpectedValue, Score, Suite, SuiteInfo, Task, Transcript,
};
use serde_json::json;

/// Asks for an alarm, whose time is an object inside the arguments.
struct Alarms {
    info: SuiteInfo,
    tasks: Vec<Task>,
}

fn set_alarm() -> Tool {
    let time = json!({
        "type": "object",
        "properties": {"hour": {"type": "integer"}, "minute": {"type": "integer"}},
        "required": ["hour", "minute"],
    });
    Tool {
        name: "set_alarm".into(),
        description: "Sets an alarm.".into(),
        parameters: json!({"type": "object", "properties": {"time": time}, "required": ["time"]}),
    }
}

fn task(hour: u32, minute: u32) -> Task {
    let time = format!("{hour}:{minute:02}");
    Task {
        messages: vec![Message::User {
            content: format!("Wake me at {time}."),
        }],
        id: time,
        tools: vec![set_alarm()],
        data: json!({"time": {"hour": hour, "minute": minute}}),
        ..Task::default()
    }
}

fn right_call(task: &Task) -> anyhow::Result<ExpectedCalls> {
    Ok(ExpectedCalls {
        calls: vec![("set_alarm".into(), ExpectedValue::read(&task.data)?)],
        ..ExpectedCalls::default()
    })
}

impl Suite for Alarms {
    fn about(&self) -> &SuiteInfo {
        &self.info
    }

    fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    fn score(&self, task: &Task, transcript: &Transcript) -> anyhow::Result<Score> {
        let calls: Vec<_> = transcript
            .replies()
            .flat_map(|reply| &reply.calls)
            .collect();
        let passed = right_call(task)?.is_met_by(&calls);
        let reason = if passed {
            "it set the alarm"
        } else {
            "it did not set just that alarm"
        };
        Ok(Score::new(passed, reason.into()))
    }

    // With this, a wrong call is diagnosed field by field, and `oracle` can solve the suite.
    fn expected(&self, task: &Task) -> anyhow::Result<Option<ExpectedCalls>> {
        right_call(task).map(Some)
    }
}

fn main() -> Result<(), edgeval::Error> {
    let alarms = Alarms {
        info: SuiteInfo::new("alarms"),
        tasks: vec![task(6, 30), task(7, 5), task(13, 45)],
    };
    let evaluation = Evaluation::builder("alarms.db")
        .suite(alarms)
        .temperatures([0.0, 0.6])
        .build()?;

    let mut models = Vec::new();
    for name in std::env::args().skip(1) {
        models.push(evaluation.open_model(&name)?);
    }
    let table = evaluation.run(models)?;

    println!("{table}");
    for row in table.rows() {
        let errors = row.nested_errors();
        println!(
            "{}: {} of {} calls have an argument error",
            row.model(),
            errors.count,
            errors.out_of
        );
    }
    Ok(())
}
