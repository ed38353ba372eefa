//! The library's error, sorted by who has to act on it.

use std::fmt;

/// Returns early with an error that is the caller's to fix, for which the binary exits with 2.
macro_rules! refuse {
    ($($message:tt)*) => { return Err(edgeval_models::bad_input!($($message)*).into()) };
}
pub(crate) use refuse;

/// Why an [`Evaluation`](crate::Evaluation) could not go on.
///
/// It displays as one line with all its causes, each of which is also a
/// [`source`](std::error::Error::source).
#[derive(Debug)]
pub struct Error(anyhow::Error);

/// What sort of [`Error`] it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A name, a setting or a file is wrong, and running again will not help.
    Input,
    /// A server or a download failed. Running again may succeed.
    Outage,
    /// The store could not be read or written. What it held is safe.
    Store,
    /// Anything else, such as a refused key or a lost device.
    Other,
}

impl ErrorKind {
    pub(crate) fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref() {
            Some(edgeval_models::Error::Input(_)) => Self::Input,
            Some(edgeval_models::Error::Outage(_)) => Self::Outage,
            _ if error.chain().any(|cause| cause.is::<rusqlite::Error>()) => Self::Store,
            _ => Self::Other,
        }
    }
}

impl Error {
    pub(crate) fn new(error: anyhow::Error) -> Self {
        Self(error)
    }

    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(&self.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.as_ref())
    }
}
