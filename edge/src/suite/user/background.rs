//! A thread for talking to the user's programs. A local model holds the main thread for seconds at
//! a time, which must not count against their timeouts.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

static RUNTIME: LazyLock<Result<Handle, String>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map_err(|error| error.to_string())?;
    Ok(handle)
});

/// Runs `work` there. The result can be awaited on any executor.
pub async fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T, String>> + Send + 'static,
) -> Result<T, String> {
    RUNTIME
        .as_ref()?
        .spawn(work)
        .await
        .map_err(|error| error.to_string())?
}
