//! Errors, sorted by who has to act on them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

/// Everything that can stop a model from loading or answering.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller's flags or files are wrong, and running again will not help.
    #[error("{0}")]
    Input(String),
    /// This request failed through no fault of the model; others may succeed.
    #[error("{0}")]
    Outage(String),
    /// Every further request would fail too: a refused key, a full disk, a lost device.
    #[error("{0}")]
    Fatal(String),
    /// The server refused a setting, which the model will leave out when it next resolves them.
    /// [`Error::unsupported_setting`] makes one.
    #[error("{0}")]
    Unsettled(String),
}

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Builds an [`Error::Input`] from a format string.
#[macro_export]
macro_rules! bad_input {
    ($($message:tt)*) => { $crate::Error::Input(format!($($message)*)) };
}

impl Error {
    /// For a file that the user named.
    pub fn reading(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Input(format!("cannot read {}: {cause}", path.display()))
    }

    /// For a request that a server refused because of one of its settings.
    pub fn unsupported_setting(message: String) -> Self {
        Self::Unsettled(message)
    }

    /// Whether asking again, with the settings resolved anew, may succeed.
    pub fn is_unsupported_setting(&self) -> bool {
        matches!(self, Self::Unsettled(_))
    }

    /// For a file that cannot be written.
    pub fn writing(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Fatal(format!("cannot write {}: {cause}", path.display()))
    }

    /// The same error, with what was being done in front.
    pub fn within(self, context: impl std::fmt::Display) -> Self {
        match self {
            Self::Input(message) => Self::Input(format!("{context}: {message}")),
            Self::Outage(message) => Self::Outage(format!("{context}: {message}")),
            Self::Fatal(message) => Self::Fatal(format!("{context}: {message}")),
            Self::Unsettled(message) => Self::Unsettled(format!("{context}: {message}")),
        }
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        Self::Fatal(format!("tensor operation failed: {error}"))
    }
}

/// The end of a message about an unknown name: the closest known one, or else all of them.
pub fn suggest<'a>(unknown: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let unknown = unknown.to_lowercase();
    let likeness = |name: &str| strsim::jaro_winkler(&unknown, &name.to_lowercase());
    let separator = if known.iter().any(|name| name.contains(',')) {
        "; "
    } else {
        ", "
    };
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(closest) if likeness(closest) > 0.8 => format!("did you mean `{closest}`?"),
        Some(_) if known.len() > 30 => {
            format!("some choices: {}, ...", known[..30].join(separator))
        }
        Some(_) => format!("the choices are: {}", known.join(separator)),
        None => "there are none to choose from".into(),
    }
}

/// A caught panic, as the cause of an outage.
pub fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("a bug in edgeval: {}", text.unwrap_or("it gave no cause"))
}

/// Makes a panic in `work` an outage, so that it costs one request and not a night's sweep.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(Error::Outage(describe_panic(&*panic))))
}
