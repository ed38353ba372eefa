//! Goes through an episode's calls, and finds which expected call each was meant as.

use std::collections::HashMap;

use edgeval_models::chat::{ParseErrorKind, ToolCall, ToolResult};
use edgeval_models::schema::Path;
use serde_json::{Value, json};

use super::arguments::{self, Checked};
use super::grounding::{Context, mentions, spelling};
use super::spread;
use crate::types::expected::align;
use crate::types::{
    Attempt, Class, Diagnosis, Ending, ExpectedCalls, ExpectedValue, Finding, Location, Outline,
    Task, Transcript, path_refused_as_shown,
};

/// The cost of pairing calls of different tools.
const UNRELATED: usize = u32::MAX as usize;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Untried,
    Tried,
    Done,
}

struct Review<'a> {
    task: &'a Task,
    expected: Option<&'a ExpectedCalls>,
    /// For each expected call.
    progress: Vec<Progress>,
    context: Context,
    /// The calls so far in which nothing was found, with their results.
    faultless: Vec<(&'a ToolCall, Option<&'a str>)>,
    diagnosis: Diagnosis,
    mended: Vec<Value>,
    /// See [`intentions`].
    intentions: Vec<(usize, usize)>,
}

/// The diagnosis, and each call's arguments with their misfilings put right: null where
/// that leaves nothing of the call.
pub fn review(
    task: &Task,
    expected: Option<&ExpectedCalls>,
    transcript: &Transcript,
) -> (Diagnosis, Vec<Value>) {
    let review = reviewed(task, expected, transcript);
    (review.diagnosis, review.mended)
}

/// The index of each written call that stood for an expected one, with the index of that one.
pub fn intentions(
    task: &Task,
    expected: &ExpectedCalls,
    transcript: &Transcript,
) -> Vec<(usize, usize)> {
    reviewed(task, Some(expected), transcript).intentions
}

fn reviewed<'a>(
    task: &'a Task,
    expected: Option<&'a ExpectedCalls>,
    transcript: &'a Transcript,
) -> Review<'a> {
    let mut review = Review {
        task,
        expected,
        progress: vec![Progress::Untried; expected.map_or(0, |expected| expected.calls.len())],
        context: Context::new(&task.tools, &task.messages),
        faultless: Vec::new(),
        diagnosis: Diagnosis::default(),
        mended: Vec::new(),
        intentions: Vec::new(),
    };
    for turn in transcript.turns() {
        let calls: Vec<_> = turn.calls().collect();
        review.turn(&calls);
        // A refusal only quotes the model's own words back.
        let results = calls
            .iter()
            .filter_map(|(_, result)| *result)
            .filter(|result| !result.is_error);
        for result in results {
            review.context.add(&result.content);
        }
    }
    review.omissions(&transcript.ending);
    review
}

fn whole_call(class: Class, detail: impl Into<String>) -> Finding {
    Location::root().finding(class, detail, None)
}

/// A call that would have been right, had the model not been shown a rewritten tool.
fn misfit_as_shown(arguments: &Value, path: Path) -> Finding {
    let written = path.get(arguments);
    let (class, detail) = match written {
        Some(Value::Null) => (
            Class::WrongType,
            "is null, which the rewritten tool does not take",
        ),
        Some(Value::Object(_)) => (Class::OverNested, "is nested, unlike in the rewritten tool"),
        _ => (Class::UnknownField, "is not in the rewritten tool"),
    };
    Location::from(path).finding(class, detail, written)
}

/// A call that fits its schema and that the tool refused, placed at the argument that it quotes.
fn refusal(call: &ToolCall, result: &ToolResult) -> Finding {
    if let Some(path) = path_refused_as_shown(&result.content) {
        return misfit_as_shown(&json!(call.arguments), path);
    }
    let quoted =
        |value: &Value| spelling(value).is_some_and(|text| mentions(&result.content, &text));
    match call
        .arguments
        .iter()
        .filter(|(_, value)| quoted(value))
        .collect::<Vec<_>>()[..]
    {
        [(name, value)] => Location::root().key(name).finding(
            Class::WrongValue,
            "is refused by the tool",
            Some(value),
        ),
        _ => whole_call(Class::WrongValue, "is refused by the tool"),
    }
}

impl<'a> Review<'a> {
    fn wanted(&self, index: usize) -> Option<&'a (String, ExpectedValue)> {
        self.expected?.calls.get(index)
    }

    fn is_free(&self, tool: &str) -> bool {
        self.expected.is_none_or(|expected| expected.is_free(tool))
    }

    /// The expected call that each of these stands for.
    fn pair(
        &self,
        calls: &[(&ToolCall, Option<&ToolResult>)],
        open: &[usize],
    ) -> Vec<Option<usize>> {
        let cost = |wanted: usize, call: &ToolCall| match self.wanted(wanted) {
            Some((name, matcher)) if *name == call.name && call.malformed.is_none() => {
                matcher.distance(&json!(call.arguments))
            }
            _ => UNRELATED,
        };
        let costs: Vec<Vec<usize>> = open
            .iter()
            .map(|&wanted| calls.iter().map(|(call, _)| cost(wanted, call)).collect())
            .collect();
        let mut meant = vec![None; calls.len()];
        for (row, at) in align::freely(&costs) {
            // A free tool may be called with other arguments too, and that is no mistake.
            let highest = if self.is_free(&calls[at].0.name) {
                0
            } else {
                UNRELATED - 1
            };
            meant[at] = (costs[row][at] <= highest).then_some(open[row]);
        }
        meant
    }

    /// The results for calls that only together stand for one expected call, by their index.
    fn spread(
        &mut self,
        calls: &[(&ToolCall, Option<&ToolResult>)],
        meant: &[Option<usize>],
    ) -> HashMap<usize, Checked> {
        let mut results = HashMap::new();
        for tool in &self.task.tools {
            let own: Vec<usize> = (0..calls.len())
                .filter(|&at| calls[at].0.name == tool.name && calls[at].0.malformed.is_none())
                .collect();
            if own.len() < 2 {
                continue;
            }
            let expectations: Vec<usize> = own.iter().filter_map(|&at| meant[at]).collect();
            let [wanted] = expectations[..] else { continue };
            let written: Vec<Value> = own.iter().map(|&at| json!(calls[at].0.arguments)).collect();
            if let Some(parts) = self
                .wanted(wanted)
                .and_then(|(_, matcher)| spread::check(tool, matcher, &written, &self.context))
            {
                self.progress[wanted] = Progress::Tried;
                results.extend(own.into_iter().zip(parts));
            }
        }
        results
    }

    /// Reviews the calls of one reply.
    fn turn(&mut self, calls: &[(&'a ToolCall, Option<&'a ToolResult>)]) {
        let mut open: Vec<usize> = (0..self.progress.len())
            .filter(|&at| self.progress[at] != Progress::Done)
            .collect();
        let meant = self.pair(calls, &open);
        open.retain(|wanted| !meant.contains(&Some(*wanted)));
        let mut spread = self.spread(calls, &meant);
        let earlier_calls = self.diagnosis.calls.len();
        for (index, &(call, result)) in calls.iter().enumerate() {
            if let Some(wanted) = meant[index] {
                self.intentions.push((earlier_calls + index, wanted));
            }
            let tool = self.tool_name(call);
            let attempt = Attempt {
                tool: tool.into(),
                retry: self.is_retry(tool, earlier_calls),
            };
            let checked = match spread.remove(&index) {
                Some(checked) => checked,
                None => self.call(tool, call, result, meant[index], &mut open),
            };
            if checked.findings.is_empty() {
                self.faultless
                    .push((call, result.map(|result| result.content.as_str())));
            }
            self.record(attempt, checked);
        }
    }

    /// With one tool on offer, a call that broke off before its name was still for that one.
    fn tool_name(&self, call: &'a ToolCall) -> &'a str {
        match &self.task.tools[..] {
            [only] if call.name.is_empty() => &only.name,
            _ => &call.name,
        }
    }

    /// Whether the tool's last call, among those of earlier turns, had an argument error.
    fn is_retry(&self, tool: &str, earlier_calls: usize) -> bool {
        let earlier = &self.diagnosis.calls[..earlier_calls];
        // A call with no name may have been for any tool, so it counts only until another follows.
        let Some(previous) = earlier
            .iter()
            .rposition(|it| it.tool == tool || it.tool.is_empty())
        else {
            return false;
        };
        let was_followed_up = earlier[previous].tool.is_empty() && previous + 1 < earlier_calls;
        !was_followed_up
            && self
                .diagnosis
                .of_call(previous)
                .any(Finding::is_argument_error)
    }

    fn record(&mut self, attempt: Attempt, checked: Checked) {
        if let Some(tool) = self
            .task
            .tools
            .iter()
            .find(|tool| tool.name == attempt.tool)
        {
            self.diagnosis
                .tools
                .entry(tool.name.clone())
                .or_insert_with(|| Outline::of(&tool.parameters));
        }
        let call = Some(self.diagnosis.calls.len());
        for finding in checked.findings {
            self.diagnosis.findings.push(Finding {
                call,
                tool: attempt.tool.clone(),
                ..finding
            });
        }
        self.diagnosis.calls.push(attempt);
        self.mended.push(checked.mended);
    }

    /// Takes an expected call that nothing else in this turn stands for, and gives its tool.
    fn displace(&mut self, open: &mut Vec<usize>) -> Option<&'a str> {
        if open.is_empty() {
            return None;
        }
        let wanted = open.remove(0);
        self.intentions.push((self.diagnosis.calls.len(), wanted));
        self.progress[wanted] = Progress::Tried;
        self.wanted(wanted).map(|(name, _)| name.as_str())
    }

    fn call(
        &mut self,
        name: &str,
        call: &ToolCall,
        result: Option<&ToolResult>,
        meant: Option<usize>,
        open: &mut Vec<usize>,
    ) -> Checked {
        let written = json!(call.arguments);
        let only = |finding| Checked {
            findings: vec![finding],
            mended: written.clone(),
            excused: false,
        };
        let tool = self.task.tools.iter().find(|tool| tool.name == name);
        // Where there are tools to look things up, a call of no known tool may be meant for those.
        let answers = match tool {
            Some(_) => !self.is_free(name),
            None => !self.task.tools.iter().any(|tool| self.is_free(&tool.name)),
        };
        if let Some(malformed) = &call.malformed {
            // One bad call makes a whole reply unreadable, whatever others it held.
            while answers && self.displace(open).is_some() {}
            return only(match malformed.error.kind {
                ParseErrorKind::Truncated => whole_call(Class::Truncated, "is cut off"),
                _ if call.is_missed_by_server() => {
                    whole_call(Class::Malformed, "is missed by the server's parser")
                }
                _ => whole_call(Class::Malformed, "cannot be parsed"),
            });
        }
        let Some(tool) = tool else {
            if answers {
                self.displace(open);
            }
            return only(whole_call(
                Class::UnknownTool,
                "is called but does not exist",
            ));
        };

        let matcher = meant
            .and_then(|meant| self.wanted(meant))
            .map(|(_, matcher)| matcher);
        // Asking again is no mistake where the answer has changed.
        let repeats = self.faultless.iter().any(|(earlier, its_result)| {
            let same_result = *its_result == result.map(|result| result.content.as_str());
            earlier.name == call.name
                && earlier.arguments == call.arguments
                && (answers || same_result)
        });
        if repeats && matcher.is_none_or(|matcher| !matcher.accepts(&written)) {
            return only(whole_call(
                Class::RepeatedCall,
                "is called again with the same arguments",
            ));
        }
        let mut checked = arguments::check(&tool.schema(), matcher, &written, &self.context);
        let refused = result.filter(|result| result.is_error && !checked.excused);
        if let Some(result) = refused
            && checked.findings.is_empty()
        {
            checked.findings.push(refusal(call, result));
        }
        if let Some(meant) = meant {
            let done =
                refused.is_none() && matcher.is_some_and(|matcher| matcher.accepts(&written));
            self.progress[meant] = if done {
                Progress::Done
            } else {
                Progress::Tried
            };
        } else if answers {
            let choice = match self.displace(open) {
                Some(right) => {
                    whole_call(Class::WrongTool, format!("is called in place of `{right}`"))
                }
                None => whole_call(Class::UnexpectedCall, "is called without need"),
            };
            checked.findings.insert(0, choice);
        }
        checked
    }

    fn omissions(&mut self, ending: &Ending) {
        let Some(expected) = self.expected else {
            return;
        };
        let mut omitted = Vec::new();
        for ((tool, _), progress) in expected.calls.iter().zip(&self.progress) {
            self.diagnosis.expected.insert(tool.clone());
            if *progress == Progress::Untried {
                omitted.push(tool.as_str());
            }
        }
        // An empty name stands for a call of any tool.
        if expected.needs_a_call {
            self.diagnosis.expected.insert(String::new());
            if self.diagnosis.calls.is_empty() {
                omitted.push("");
            }
        }
        for tool in omitted {
            let finding = match ending {
                Ending::CutOff | Ending::ContextFull => {
                    whole_call(Class::Truncated, "is not reached before the limit")
                }
                Ending::Stopped { .. } => whole_call(
                    Class::Truncated,
                    "is not reached before the server stops the reply",
                ),
                Ending::OutOfTurns => {
                    whole_call(Class::NoCall, "is not called before the turns run out")
                }
                _ => whole_call(Class::NoCall, "is not called"),
            };
            self.diagnosis.findings.push(Finding {
                tool: tool.to_owned(),
                ..finding
            });
        }
    }
}
