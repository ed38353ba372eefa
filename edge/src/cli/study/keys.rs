//! A study's keys, which are `run`'s flags. They are parsed as a command line, so that the two can
//! never disagree.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::Result;
use clap::builder::ValueParser;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser};
use edgeval_models::suggest;

use super::paths;
use crate::cli::logging::LogFlags;
use crate::cli::run::Run;
use crate::input::study::{Entry, Text, error_at};

/// The name that the suites go by here, since they have no flag.
pub const SUITES: &str = "suite";
pub const SET: &str = "set";

#[derive(Parser)]
#[command(no_binary_name = true)]
pub struct Flags {
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub logging: LogFlags,
}

static COMMAND: LazyLock<Command> = LazyLock::new(Flags::command);

/// Where a setting was written. A later one overrides an earlier.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Defaults,
    Run,
    CommandLine,
}

/// A flag with its values.
#[derive(Clone)]
pub struct Setting {
    pub flag: &'static str,
    pub values: Vec<Text>,
    pub source: Source,
    pub line: usize,
}

fn flag_of(argument: &'static Arg) -> &'static str {
    argument.get_long().unwrap_or(SUITES)
}

fn argument_of(flag: &str) -> Option<&'static Arg> {
    COMMAND.get_arguments().find(|it| flag_of(it) == flag)
}

fn is_list(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

/// The flag that a key stands for. That of a list may be in the plural.
fn find(key: &str) -> Option<&'static Arg> {
    let flag = key.replace('_', "-");
    let singular = || argument_of(flag.strip_suffix('s')?).filter(|it| is_list(it));
    argument_of(&flag).or_else(singular)
}

fn unknown(key: &str) -> String {
    const OWN_KEYS: [&str; 3] = ["title", "names", "defaults"];
    if OWN_KEYS.contains(&key) {
        return format!("`{key}` belongs at the top of the file, before any table");
    }
    let spelling = |argument| match flag_of(argument) {
        flag @ (SUITES | "model") => format!("{flag}s"),
        flag => flag.replace('-', "_"),
    };
    let keys: Vec<String> = COMMAND.get_arguments().map(spelling).collect();
    let keys = keys.iter().map(String::as_str).chain(OWN_KEYS);
    format!("there is no key `{key}`; {}", suggest(key, keys))
}

/// What clap has to say, without its advice on usage.
pub fn cause(error: &clap::Error) -> String {
    let rendered = error.render().to_string();
    let first = rendered.split("\n\n").next().unwrap_or_default();
    let words: Vec<&str> = first
        .trim_start_matches("error: ")
        .split_whitespace()
        .collect();
    words.join(" ")
}

impl Setting {
    /// A key of the file at `path`. Each of its values is checked alone, so that a bad one is named
    /// with its own line.
    pub fn read(entry: &Entry, source: Source, path: &Path) -> Result<Self> {
        let key = &entry.key;
        let fail = |cause: String| error_at(path, entry.line, cause);
        let argument = find(key).ok_or_else(|| fail(unknown(key)))?;
        let flag = flag_of(argument);
        match &entry.values[..] {
            [] if flag != SET => return Err(fail(format!("`{key}` is empty"))),
            [_, _, ..] if !is_list(argument) => {
                let advice = "give each other one a [[run]] of its own";
                return Err(fail(format!("`{key}` takes one value; {advice}")));
            }
            _ => {}
        }
        let is_switch = |value: &Text| ["true", "false"].contains(&value.text.as_str());
        if !argument.get_action().takes_values() && !entry.values.iter().all(is_switch) {
            return Err(fail(format!("`{key}` is true or false")));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let is_path = argument.get_value_parser().type_id() == ValueParser::path_buf().type_id();
        let as_typed = |value: &Text| Text {
            text: match (flag, value.text.as_str()) {
                ("thinking" | "draft", "true") => "on".into(),
                ("thinking" | "draft", "false") => "off".into(),
                (SUITES, name) => paths::suite(folder, name),
                ("model" | "judge", name) => paths::model(folder, name),
                (SET, option) => paths::option(folder, option),
                (_, name) if is_path => paths::file(folder, name),
                (_, text) => text.into(),
            },
            line: value.line,
        };
        let setting = Self {
            flag,
            values: entry.values.iter().map(as_typed).collect(),
            source,
            line: entry.line,
        };
        for (alone, line) in setting.each_alone() {
            match alone {
                Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                    return Err(error_at(path, line, format!("`{key}`: {}", cause(&error))));
                }
                _ => {}
            }
        }
        Ok(setting)
    }

    /// For each value: the flags that have only it, and its line.
    pub fn each_alone(&self) -> impl Iterator<Item = (Result<Flags, clap::Error>, usize)> {
        self.values.iter().map(|value| {
            let alone = Self {
                values: vec![value.clone()],
                ..*self
            };
            (parse(&[alone]), value.line)
        })
    }

    /// The option that a value sets, without its suite, if this is `set`; and the value itself.
    pub fn option_and_value<'a>(&self, value: &'a Text) -> (Option<&'a str>, &'a str) {
        match value.text.split_once('=').filter(|_| self.flag == SET) {
            Some((key, text)) => (key.trim().rsplit('.').next(), text),
            None => (None, &value.text),
        }
    }
}

/// The flags of `run` that were typed, apart from the study's own name.
pub fn on_command_line(given: &ArgMatches) -> Vec<Setting> {
    let setting = |argument: &'static Arg| {
        let id = argument.get_id().as_str();
        let is_known = given.ids().any(|known| known == id);
        let is_typed = is_known && given.value_source(id) == Some(ValueSource::CommandLine);
        let values = is_typed.then(|| given.get_raw(id))??.map(|value| Text {
            text: value.to_string_lossy().into(),
            line: 0,
        });
        Some(Setting {
            flag: argument.get_long()?,
            values: values.collect(),
            source: Source::CommandLine,
            line: 0,
        })
    };
    COMMAND.get_arguments().filter_map(setting).collect()
}

pub fn parse(settings: &[Setting]) -> Result<Flags, clap::Error> {
    let mut words = Vec::new();
    let mut suites = Vec::new();
    for Setting { flag, values, .. } in settings {
        let takes_values = argument_of(flag).is_some_and(|it| it.get_action().takes_values());
        for Text { text, .. } in values {
            match *flag {
                SUITES => suites.push(text.clone()),
                _ if takes_values => words.push(format!("--{flag}={text}")),
                _ if text != "false" => words.push(format!("--{flag}")),
                _ => {}
            }
        }
    }
    // A setting is also parsed alone, and clap would then miss the suites.
    if suites.is_empty() {
        suites.push(String::new());
    }
    let words = words.into_iter().chain(["--".into()]).chain(suites);
    Flags::from_arg_matches(&COMMAND.clone().try_get_matches_from(words)?)
}
