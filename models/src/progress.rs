//! Progress bars on standard error. None is drawn unless a program asks, with [`show_bars`].

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::hidden()));

/// Like `eprintln!`, which would panic, and so end a sweep, once its log's disk is full or its pipe
/// is closed.
#[macro_export]
macro_rules! note {
    ($($message:tt)*) => {{
        let _ = ::std::io::Write::write_all(&mut ::std::io::stderr(), (format!($($message)*) + "\n").as_bytes());
    }};
}

/// From now on, draws bars if standard error is a terminal.
pub fn show_bars() {
    BARS.set_draw_target(ProgressDrawTarget::stderr());
}

/// Takes the bars off the terminal while `print` writes to it.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    BARS.suspend(print)
}

/// A bar of so many steps, which clears itself when dropped.
pub fn bar(total: Option<u64>) -> ProgressBar {
    let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
    BARS.add(bar.with_finish(ProgressFinish::AndClear))
}

/// A bar of bytes. Where none would be seen, one line of the log says what has started.
pub fn bytes(doing: &str, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = bar(total);
    if bar.is_hidden() {
        tracing::info!("{doing}");
    }
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing.to_owned())
}
