//! What to do about each failure of SQLite's.

use rusqlite::ErrorCode;

/// The cause in plain words, if the error is the store's and is one that its owner can mend.
pub fn advice(error: &anyhow::Error) -> Option<&'static str> {
    Some(
        match error
            .chain()
            .find_map(|cause| cause.downcast_ref::<rusqlite::Error>())?
            .sqlite_error_code()?
        {
            ErrorCode::DiskFull => {
                "the disk is full; all that was stored is safe, so make room and run the same \
                 command again"
            }
            ErrorCode::SystemIoFailure => {
                "the store's disk failed or is full; all that was stored is safe, and the same \
                 command resumes"
            }
            ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied => {
                "the store or its folder is read-only, or is another user's; copy it, with any \
                 -journal file, or name another with --db"
            }
            ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked => {
                "another program has kept the store locked for two minutes; close it and run the \
                 same command again"
            }
            ErrorCode::DatabaseCorrupt => {
                "the store is damaged; was it copied whole? `sqlite3 OLD.db .recover | sqlite3 \
                 NEW.db` saves what can be saved"
            }
            _ => return None,
        },
    )
}
