//! The SQLite file that holds every episode, with all that is needed to score it again.
//!
//! It uses a rollback journal, not a write-ahead log, so that the one file is always the whole
//! store: it can be copied off a board after a power cut, and read from a read-only folder.

mod advice;
mod intake;
mod read;
mod rescore;
mod tally;
mod totals;
mod write;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use edgeval_models::chat::{SchemaLoss, Settings};
use edgeval_models::digest::sha256;
use edgeval_models::{Identity, Origin};
use rusqlite::backup::Backup;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::advice::advice;
pub use self::intake::{Conflict, Intake, Keep, Taken};
pub use self::read::Stored;
pub use self::tally::{Group, Tally, TaskScore};
use crate::diagnose::Diagnosis;
use crate::refuse;
use crate::suite::{About, Score, Task};
use crate::transcript::Transcript;

/// "EDGV".
const APPLICATION_ID: i32 = 0x4544_4756;
/// Each script takes the store from the version that is its index to the next.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("schema-2.sql")];
pub const FORMAT_VERSION: usize = MIGRATIONS.len();

pub struct Store {
    connection: Connection,
}

/// A model with the settings that it really used. With a suite's variant, it is a row of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: Identity,
    pub settings: Settings,
    pub max_turns: u32,
}

/// A row of the store, with the hash that identifies its content in any store.
#[derive(Clone)]
pub struct Known {
    pub id: i64,
    pub hash: String,
}

/// Identifies one episode: its task, model setup, seed and repeat (Inspect's epoch).
#[derive(Clone)]
pub struct Slot {
    pub task: Known,
    pub setup: Known,
    /// `None` where decoding is deterministic, so that no seed is used.
    pub seed: Option<u64>,
    pub repeat: u32,
}

/// An episode's share of what its run used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub joules: Option<f64>,
    pub dollars: Option<f64>,
}

pub struct Finished {
    pub slot: Slot,
    pub transcript: Transcript,
    /// `None` for an outage, or a task that did not fit.
    pub score: Option<Score>,
    /// Empty where there is no score.
    pub diagnosis: Diagnosis,
    pub schema_losses: Vec<SchemaLoss>,
    pub cost: Cost,
}

impl Setup {
    pub fn hash(&self) -> String {
        let Self { model: Identity { origin, name: _ }, settings, max_turns } = self;
        sha256(json!([origin, settings, max_turns]).to_string())
    }

    pub fn is_local(&self) -> bool {
        matches!(self.model.origin, Origin::Local { .. })
    }
}

impl Slot {
    pub fn key(&self) -> String {
        key(&self.task.hash, &self.setup.hash, self.seed, self.repeat)
    }
}

fn key(task_hash: &str, setup_hash: &str, seed: Option<u64>, repeat: u32) -> String {
    sha256(json!([task_hash, setup_hash, seed, repeat]).to_string())
}

fn task_hash(about: &About, task: &Task) -> String {
    sha256(json!([about.name, about.version, about.variant, task]).to_string())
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

    /// Opens the store without changing it. An older one is read through a temporary copy.
    pub fn read(path: &Path) -> Result<Self> {
        must_exist(path)?;
        let read = || {
            let connection = connect(path, OpenFlags::empty())?;
            if version(&connection)? == FORMAT_VERSION {
                return Ok(Self { connection });
            }
            let mut copy = Connection::open("")?;
            Backup::new(&connection, &mut copy)?.run_to_completion(i32::MAX, Duration::from_millis(50), None)?;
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
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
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
        refuse!("there is no store at {}; `edgeval run` makes one, and --db names another", path.display());
    }
    Ok(())
}

fn connect(path: &Path, flags: OpenFlags) -> Result<Connection> {
    if path.is_dir() || path.parent().is_some_and(|folder| !Path::new(".").join(folder).is_dir()) {
        refuse!("it must be a file in a folder that exists");
    }
    // The leading `./` keeps SQLite from reading a name as `:memory:` or a URI.
    let connection = Connection::open_with_flags(Path::new(".").join(path), flags | OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::from_secs(120))?;
    Ok(connection)
}

/// The store's format version, which is zero for an empty file.
fn version(connection: &Connection) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    match connection.query_row(query, [], |row| <(i32, i64, i64)>::try_from(row)) {
        Ok((0, 0, 0)) => Ok(0),
        Ok((APPLICATION_ID, version, _)) if (1..=FORMAT_VERSION as i64).contains(&version) => Ok(version as usize),
        Ok((APPLICATION_ID, version, _)) => {
            refuse!(
                "it has format version {version}, and this release reads up to {FORMAT_VERSION}; it was left untouched, so use a newer edgeval"
            )
        }
        Err(error) if error.sqlite_error_code() != Some(ErrorCode::NotADatabase) => Err(error.into()),
        _ => refuse!("it is not an edgeval store, and was left untouched"),
    }
}
