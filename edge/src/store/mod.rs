//! The SQLite file that holds every episode, with all that is needed to score it again.
//!
//! It uses a rollback journal, not a write-ahead log, so that the one file is always the whole
//! store: it can be copied off a board after a power cut, and read from a read-only folder.

mod advice;
mod episode;
mod ingest;
mod key;
mod keys;
mod likelihoods;
mod read;
mod remove;
mod scan;
mod served;
mod tasks;
mod transcript;
mod tunings;
mod update;
mod write;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::backup::Backup;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

pub use self::advice::advice;
pub use self::episode::{Cost, Finished};
pub(crate) use self::episode::{
    EpisodeSummary, FRESH, Provenance, Recorded, Replaces, SCHEMA_REVISION, Served, StoredEpisode,
};
pub use self::ingest::{Conflict, Ingested, Ingestion, Keep};
pub use self::key::{EpisodeKey, RowRef};
pub(crate) use self::likelihoods::ScoredDraw;
pub(crate) use self::read::Standing;
pub(crate) use self::scan::{EpisodeRow, Snapshot, TaskRow};
pub(crate) use self::served::ServedModel;
pub(crate) use self::tunings::Tuning;
pub(crate) use self::update::Update;
use crate::error::refuse;

#[deprecated = "kept for older programs"]
#[doc(hidden)]
pub use crate::compat::store::*;

/// "EDGV".
const APPLICATION_ID: i32 = 0x4544_4756;
/// Each script takes the store from the version that is its index to the next.
const MIGRATIONS: [&str; 6] = [
    include_str!("schema.sql"),
    include_str!("schema-2.sql"),
    include_str!("schema-3.sql"),
    include_str!("schema-4.sql"),
    include_str!("schema-5.sql"),
    include_str!("schema-6.sql"),
];
/// The newest format that this release reads, and the one that it writes.
pub const FORMAT_VERSION: usize = MIGRATIONS.len();
/// Episodes that finish together are committed together, up to this many.
pub(crate) const MAX_COMMIT_EPISODES: usize = 64;

/// An open store.
pub struct Store {
    connection: Connection,
}

impl Store {
    /// Opens the store to add to it, making it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        let store = connect(path, OpenFlags::SQLITE_OPEN_CREATE).and_then(Self::migrated);
        store.with_context(|| format!("the store {}", path.display()))
    }

    /// Opens the store to change it.
    pub fn open(path: &Path) -> Result<Self> {
        must_exist(path)?;
        Self::create(path)
    }

    /// Opens the store without changing it. One of the first format is read through a temporary copy.
    pub fn read(path: &Path) -> Result<Self> {
        must_exist(path)?;
        let read = || {
            let connection = connect(path, OpenFlags::empty())?;
            let version = version(&connection)?;
            match version {
                2 => connection.execute_batch(include_str!("read-2-as-4.sql"))?,
                3 => connection.execute_batch(include_str!("read-3-as-4.sql"))?,
                _ => {}
            }
            if (2..=4).contains(&version) {
                connection.execute_batch(include_str!("read-4-as-5.sql"))?;
            }
            if (2..=5).contains(&version) {
                connection.execute_batch(include_str!("read-5-as-6.sql"))?;
            }
            if version >= 2 {
                return Ok(Self { connection });
            }
            let mut copy = Connection::open("")?;
            Backup::new(&connection, &mut copy)?.run_to_completion(
                i32::MAX,
                Duration::from_millis(50),
                None,
            )?;
            Self::migrated(copy)
        };
        read().with_context(|| format!("the store {}", path.display()))
    }

    /// An empty store that is gone once dropped.
    pub fn scratch() -> Result<Self> {
        Self::migrated(Connection::open("")?)
    }

    fn migrated(mut connection: Connection) -> Result<Self> {
        let current = version(&connection)? == FORMAT_VERSION;
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA foreign_keys = ON")?;
        connection.set_prepared_statement_cache_capacity(32);
        if !current {
            // Asked again under the lock, since another run may be making the same store.
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for script in &MIGRATIONS[version(&transaction)?..] {
                transaction.execute_batch(script)?;
            }
            transaction.execute_batch(&format!(
                "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
            ))?;
            transaction.commit()?;
        }
        Ok(Self { connection })
    }
}

fn must_exist(path: &Path) -> Result<()> {
    if !path.exists() {
        refuse!(
            "there is no store at {}; `edgeval run` makes one, and --db names another",
            path.display()
        );
    }
    Ok(())
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    if path.is_dir()
        || path
            .parent()
            .is_some_and(|folder| !Path::new(".").join(folder).is_dir())
    {
        refuse!("it must be a file in a folder that exists");
    }
    // The leading `./` keeps SQLite from reading a name as `:memory:` or a URI.
    let connection = Connection::open_with_flags(
        Path::new(".").join(path),
        // Rust lets only one thread have a connection, so SQLite need not lock it for each column.
        flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    // Or else SQLite plans some statements again for each value that is bound to them.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.busy_timeout(Duration::from_secs(120))?;
    Ok(connection)
}

/// The store's format version, which is zero for an empty file.
fn version(connection: &Connection) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
        FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i32, i64, i64)>::try_from(row)) {
        Ok((0, 0, 0)) => Ok(0),
        Ok((APPLICATION_ID, version, _)) if (1..=FORMAT_VERSION as i64).contains(&version) => {
            Ok(version as usize)
        }
        Ok((APPLICATION_ID, version, _)) => {
            refuse!(
                "it has format version {version}, and this release reads up to {FORMAT_VERSION}; \
                 it was left untouched, so use a newer edgeval"
            )
        }
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => {
            Err(error.into())
        }
        _ => refuse!("it is not an edgeval store, and was left untouched"),
    }
}
