//! What the targets share.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use edgeval::check::play;
use edgeval::diagnose::{Diagnosis, Rates};
use edgeval::scripted::Scripted;
use edgeval::suite::{self, Suite, Task};
use edgeval::transcript::Transcript;
use edgeval_models::chat::Reply;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

pub fn write(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    path
}

pub fn open(name: &str, settings: &[String]) -> Option<Arc<dyn Suite>> {
    suite::open(&[name.to_owned()], settings, true, Path::new("none.db"))
        .ok()?
        .pop()
}

/// Plays, scores and diagnoses one reply. All that would be stored must read back.
pub fn assess(suite: &dyn Suite, task: &Task, reply: Reply) {
    let transcript = play(suite, task, &Scripted::playing("given", vec![reply]));
    serde_json::from_str::<Transcript>(&serde_json::to_string(&transcript).unwrap()).unwrap();
    if transcript.ending.unscored_reason().is_none() {
        let passed = suite.score(task, &transcript).unwrap().passed;
        let diagnosis = Diagnosis::new(suite, task, &transcript, &[], passed).unwrap();
        serde_json::from_str::<Diagnosis>(&serde_json::to_string(&diagnosis).unwrap()).unwrap();
        Rates::default().add(&diagnosis.pattern(), 1, &[]);
    }
}
