//! Ctrl-C and SIGTERM.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use crate::cleanup;
use crate::run::runtime;

/// Makes either signal end the program at once, with these words. Nothing is ever half written,
/// so there is nothing to wait for.
pub fn exit_saying(advice: &'static str) -> Result<()> {
    let runtime = runtime()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    std::thread::spawn(move || {
        let code = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => 130,
                _ = terminate.recv() => 143,
            }
        });
        info!("\ninterrupted{advice}");
        cleanup::exit(code)
    });
    Ok(())
}
