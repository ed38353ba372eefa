//! Progress on standard error.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that clears itself when dropped. Where no terminal would show it, one line says what
/// has started.
pub fn bytes(doing: &str, total: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
    if bar.is_hidden() {
        eprintln!("{doing}");
    }
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(doing.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
