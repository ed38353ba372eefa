//! The real binary, run in a scratch folder.

mod adapters;
mod answers;
mod banks;
mod bfcl;
mod board;
mod chat_logs;
mod commuter;
mod compare;
mod conversations;
mod corrections;
mod curve;
mod emulator;
mod errors;
mod families;
mod fault_injection;
mod feeds;
mod folders;
mod follow_ups;
mod gate;
mod gemma;
mod generate;
mod gpu;
mod histories;
mod hub;
mod import;
mod installed;
mod jetson;
mod latency;
mod layout;
mod library;
mod limits;
mod lint;
mod local;
mod logs;
mod manual;
mod matchers;
mod mcq;
mod merge;
mod money;
mod overclaim;
mod own;
mod own_requests;
mod peers;
mod released;
mod replay;
mod report;
mod rewrites;
mod schemas;
mod scorers;
mod served;
mod server;
mod services;
mod shortcuts;
mod store;
mod study;
mod terminal;
mod tune;
mod verdicts;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

pub struct Scratch {
    folder: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            variables: vec![(
                "EDGEVAL_CACHE",
                folder.path().join("cache").display().to_string(),
            )],
            folder,
        }
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Makes a tiny model, or a file of outside data, reachable by a name with no space in it.
    fn link(&self, target: &Path) -> &Self {
        std::os::unix::fs::symlink(target, self.folder.path().join(target.file_name().unwrap()))
            .unwrap();
        self
    }

    /// `wrapper` is a program and its arguments, to run the binary under.
    fn command(&self, wrapper: &[&str], line: &str) -> Command {
        let words: Vec<&str> = wrapper
            .iter()
            .copied()
            .chain([env!("CARGO_BIN_EXE_edgeval")])
            .chain(line.split(' '))
            .collect();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .current_dir(&self.folder)
            .envs(self.variables.clone());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    fn finish(mut command: Command, input: &str) -> Ran {
        let mut child = command.spawn().unwrap();
        // A command that fails early never reads its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    fn feed(&self, line: &str, input: &str) -> Ran {
        Self::finish(self.command(&[], line), input)
    }

    fn run(&self, line: &str) -> Ran {
        self.feed(line, "")
    }

    /// Runs on the emulated GPU, with these options of `cross/emulate`.
    fn emulate(&self, options: &str, line: &str) -> Ran {
        let script = root().join("cross/emulate");
        let wrapper: Vec<&str> = script
            .to_str()
            .into_iter()
            .chain(options.split_whitespace())
            .collect();
        Self::finish(self.command(&wrapper, line), "")
    }

    fn table(&self) -> Vec<Value> {
        self.run("table --format json")
            .ok()
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    fn export(&self) -> Vec<Value> {
        self.run("export --format jsonl").ok().lines()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self {
            code: output.status.code(),
            out,
            err,
        }
    }
}

impl Ran {
    #[track_caller]
    fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    fn fails(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == Some(code) && self.err.contains(message),
            "wanted {code} with {message:?}: {self:?}"
        );
        self
    }

    #[track_caller]
    fn says(self, message: &str) -> Self {
        assert!(
            self.err.contains(message),
            "wanted {message:?}: {}",
            self.err
        );
        self
    }

    #[track_caller]
    fn never_says(self, message: &str) -> Self {
        assert!(!self.err.contains(message), "{}", self.err);
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    fn lines(&self) -> Vec<Value> {
        self.out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

/// The chosen fields of each record.
fn columns(records: &[Value], fields: &[&str]) -> Value {
    records
        .iter()
        .map(|record| {
            fields
                .iter()
                .map(|field| record[field].clone())
                .collect::<Value>()
        })
        .collect()
}

/// The checkout.
fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn tiny_model(name: &str) -> PathBuf {
    root().join("models/tests/fixtures").join(name)
}

/// A small input that once gave a wrong result.
fn case(name: &str) -> String {
    std::fs::read_to_string(case_path(name)).unwrap()
}

fn case_path(name: &str) -> PathBuf {
    root().join("edge/tests/fixtures/cases").join(name)
}

/// A task whose one tool is `f`, with these properties.
fn task_with(id: &str, properties: Value, expect: Value) -> Value {
    let parameters = json!({"type": "object", "properties": properties});
    json!({
        "id": id,
        "messages": [{"role": "user", "content": id}],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}],
        "expect": expect,
    })
}

/// So many tasks that expect no call.
fn idle_tasks(count: usize) -> String {
    let task = |at| task_with(&format!("t{at}"), json!({}), json!([]));
    lines((0..count).map(task))
}

fn lines(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|it| format!("{it}\n")).collect()
}

/// Writes past the test runner's capture, so that a skip is never silent.
fn skip(why: &str) {
    std::io::stderr()
        .write_all(format!("skipped: {why}\n").as_bytes())
        .unwrap();
}

/// Outside test data, which is not part of the project.
fn shared(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/data")
        .join(name);
    path.canonicalize()
        .inspect_err(|_| skip(&format!("{} is absent", path.display())))
        .ok()
}

#[test]
fn a_wrong_call_exits_with_2_and_names_the_cause() {
    let scratch = Scratch::new();
    scratch.write("mine.jsonl", r#"{"id": 1, "Group": "a"}"#);
    scratch.write(
        "prices.toml",
        "date = '2027-01-15'\n[models.'compt:m']\ninput = 1\noutput = 1",
    );
    let cases = [
        ("run comuter --model oracle", "did you mean `commuter`"),
        (
            "run commuter --model smolm2-1.7b",
            "did you mean `smollm2-1.7b`",
        ),
        (
            "run commuter --model gpt-5.5",
            "did you mean `openai:gpt-5.5`",
        ),
        (
            "run commuter --model gemma3:4b",
            "did you mean `gemma-3-4b`",
        ),
        ("run mine.json --model oracle", "did you mean `mine.jsonl`"),
        (
            "run mine.jsonl --model oracle",
            "line 1: write `Group` as `group`",
        ),
        (
            "run commuter --model oracle --prices prices.toml",
            "did you mean `compat`",
        ),
        ("run commuter --model ./none.gguf", "no file or folder"),
        ("run commuter --model compat:x", "compat:NAME@BASE_URL"),
        (
            "run commuter --model compat:x@http://me:secret@127.0.0.1/v1",
            "COMPAT_API_KEY",
        ),
        ("run commuter --model hf:../..", "hf:OWNER/REPO"),
        (
            "run commuter --model oracle --set taks=3",
            "did you mean `tasks`",
        ),
        ("run commuter --model oracle --set tasks=many", "tasks=many"),
        (
            "run commuter --model oracle --set other.tasks=3",
            "`other` is not a suite",
        ),
        ("run commuter --model oracle --set lang=fr", "it or en"),
        (
            "run commuter --model oracle --set date=2026-10-14",
            "needs a feed",
        ),
        (
            "run commuter --model oracle --temperature 0,-1",
            "temperature",
        ),
        (
            "run commuter --model oracle --temperature NaN",
            "temperature",
        ),
        ("run commuter --model oracle --top-p 2", "top-p"),
        ("run commuter --model oracle --repeats 0", "--repeats"),
        ("run commuter --model oracle --shard 3/2", "I/N"),
        ("run commuter --model oracle --quant q3", "q4_0"),
        (
            "run commuter --model oracle --db nowhere/x.db",
            "folder that exists",
        ),
        ("run commuter --model opnai:x", "did you mean `openai`"),
        ("run commuter --model openai:", "openai:NAME"),
        (
            "run commuter --model oracle --effort hard",
            "low, medium, high",
        ),
        ("run commuter --model oracle --max-cost much", "2.50"),
        (
            "run commuter --model oracle --prices none.toml",
            "none.toml",
        ),
        ("serve openai:x", "needs a local one"),
        ("table", "no store"),
        ("model parse gemma", "did you mean `gemma4`"),
        ("model logits oracle --tokens 1", "is a script"),
        ("model chat smollm2-135m", "not JSON"),
    ];
    for (line, message) in cases {
        assert_eq!(scratch.run(line).fails(2, message).out, "");
    }
    assert!(!scratch.path("edgeval.db").exists());
}
