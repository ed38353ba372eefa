//! Notices when every episode ends in the same outage, so that a sweep does not go on in vain.

use std::collections::HashSet;

/// So many outages in a row stop a model.
const MAX_OUTAGES: usize = 10;
/// They must be of this many tasks, or the repeats of one bad task would stop all the others.
const MIN_TASKS: usize = 3;

pub struct OutageStreak {
    min_tasks: usize,
    cause: String,
    length: usize,
    tasks: HashSet<i64>,
}

/// The cause without the words that have digits, such as a request's id or a time.
fn gist(cause: &str) -> String {
    let words = cause.split(|it: char| !it.is_alphanumeric());
    let is_plain = |word: &&str| !word.contains(char::is_numeric);
    words.filter(is_plain).collect()
}

impl OutageStreak {
    pub fn new(tasks_in_plan: usize) -> Self {
        Self {
            min_tasks: MIN_TASKS.min(tasks_in_plan),
            cause: String::new(),
            length: 0,
            tasks: HashSet::new(),
        }
    }

    pub fn reset(&mut self) {
        self.length = 0;
        self.tasks.clear();
    }

    /// Notes an outage, and gives the reason to stop if there now is one.
    pub fn add(&mut self, task_id: i64, cause: &str) -> Option<String> {
        let gist = gist(cause);
        if gist != self.cause {
            self.reset();
            self.cause = gist;
        }
        self.length += 1;
        self.tasks.insert(task_id);
        (self.length >= MAX_OUTAGES && self.tasks.len() >= self.min_tasks).then(|| {
            format!(
                "it was stopped after {} identical outages in a row, and the same command goes \
                 on: {cause}",
                self.length
            )
        })
    }
}
