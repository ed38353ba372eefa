//! Where the library's events go.
//!
//! Messages for the user (`info` and above) always go to standard error, as plain lines. `-v` and
//! `RUST_LOG` add the finer ones there, and `--log` appends all of them to a file, with their
//! times.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use clap::{ArgAction, Args};
use edgeval_models::{bad_input, files, progress};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use crate::error::refuse;
use crate::text::terminal_safe;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// Also log retries, evictions, fallbacks and each episode's end; RUST_LOG chooses more finely
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Append all of that to this file, with the time of each line
    #[arg(long, global = true, value_name = "FILE")]
    log: Option<PathBuf>,
}

/// Standard error, clear of progress bars. A full disk or a closed pipe must not end a sweep.
struct Terminal;

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = progress::suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints an event as a plain line for the user.
struct Messages;

impl<S: Subscriber> Layer<S> for Messages {
    fn on_event(&self, event: &Event, _: Context<S>) {
        let mut line = String::from(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        });
        event.record(&mut |_: &Field, message: &dyn std::fmt::Debug| {
            line += &terminal_safe(&format!("{message:?}"))
        });
        line.push('\n');
        let _ = Terminal.write_all(line.as_bytes());
    }
}

/// Other crates' events are never logged, since nothing here keeps keys out of them.
fn is_ours(event: &Metadata) -> bool {
    event.target().starts_with("edgeval")
}

fn is_message(event: &Metadata) -> bool {
    is_ours(event) && *event.level() <= Level::INFO
}

fn is_enabled(targets: &Targets, event: &Metadata) -> bool {
    is_ours(event) && targets.would_enable(event.target(), event.level())
}

fn open_log(path: &Path) -> Result<File> {
    let mut start = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    }
    // A store that this very command is about to make has no header yet.
    if start.starts_with(b"SQLite format 3") || path.extension() == Some("db".as_ref()) {
        refuse!(
            "--log {} is a store; name a file of its own",
            path.display()
        );
    }
    let opened = File::options().create(true).append(true).open(path);
    Ok(opened.map_err(|error| bad_input!("cannot write the log {}: {error}", path.display()))?)
}

impl LogFlags {
    /// What `-v` or else `RUST_LOG` asks for. The variable may be set for other programs, in forms
    /// that mean nothing here.
    fn targets(&self) -> Option<Targets> {
        match self.verbose {
            0 => files::variable("RUST_LOG")?.parse().ok(),
            _ => Some(Targets::new().with_default(LevelFilter::DEBUG)),
        }
    }

    /// If the file cannot be opened, the rest is still set up, so that the error can be shown.
    pub fn start(&self) -> Result<()> {
        progress::show_bars();
        let targets = self.targets().unwrap_or_default();
        let is_detail = move |event: &Metadata| is_enabled(&targets, event) && !is_message(event);
        let details = fmt::layer()
            .with_writer(|| Terminal)
            .with_filter(filter_fn(is_detail));
        let messages = Messages.with_filter(filter_fn(is_message));

        let (file, opened) = match self.log.as_deref().map(open_log).transpose() {
            Ok(file) => (file, Ok(())),
            Err(error) => (None, Err(error)),
        };
        let file = file.map(|file| {
            let layer = fmt::layer()
                .with_writer(Mutex::new(file))
                .log_internal_errors(false);
            layer.with_filter(filter_fn(is_ours))
        });
        // A program that calls `main` may have a subscriber of its own.
        let _ = tracing_subscriber::registry()
            .with(messages)
            .with(details)
            .with(file)
            .try_init();
        opened
    }
}
