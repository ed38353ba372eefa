//! The vocabulary that the rest of the crate shares. Nothing here reads a file or runs a model.

mod diagnosis;
pub(crate) mod expected;
mod finding;
mod grading;
mod location;
mod metric;
pub(crate) mod oracle;
mod outline;
mod paired;
mod ratio;
pub(crate) mod replies;
mod setup;
mod suite;
mod suite_info;
mod system_prompt;
mod task;
mod toolbox;
mod transcript;

pub use self::diagnosis::{Attempt, Diagnosis};
pub use self::expected::{ExpectedCalls, ExpectedValue, same_scalar};
pub use self::finding::{Blame, Case, Class, ClassFamily, Finding, MAX_FINDINGS};
pub(crate) use self::grading::{SCORER_REVISION, grade};
pub use self::location::Location;
pub use self::metric::{Metric, MetricValue, ScoredEpisode, SuiteMetrics};
pub use self::outline::Outline;
pub use self::paired::{Difference, PairedTasks, Z};
pub use self::ratio::Ratio;
pub use self::setup::{HarnessSettings, Setup};
pub use self::suite::{Behaviour, Suite};
pub(crate) use self::suite_info::USERS;
pub use self::suite_info::{Exposure, SuiteInfo};
pub use self::system_prompt::SystemPrompt;
pub use self::task::{Score, Task};
pub use self::toolbox::{Recorder, SubAgentTask, ToolError, Toolbox};
pub(crate) use self::toolbox::{path_refused_as_shown, refusal_as_shown};
pub use self::transcript::{Ending, Judgement, Transcript, Turn};
