//! Progress on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Like `eprintln!`, which would panic, and so end a sweep, once its log's disk is full or its pipe is closed.
#[macro_export]
macro_rules! note {
    ($($message:tt)*) => {{
        let _ = ::std::io::Write::write_all(&mut ::std::io::stderr(), (format!($($message)*) + "\n").as_bytes());
    }};
}

/// A bar that clears itself when dropped. Where no terminal would show it, one line says what
/// has started.
pub fn bytes(doing: &str, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    if bar.is_hidden() {
        note!("{doing}");
    }
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
