//! Inspect AI's logs.

mod read;
mod read_config;
mod read_messages;
mod write;
mod write_sample;

pub use self::read::{read_archive, read_json};
pub use self::write::log;
pub use self::write_sample::plain_parameters;

/// What Inspect writes before and after the text of arguments that it could not parse.
pub const PARSE_ERROR: [&str; 2] = [
    "Error parsing the following tool call arguments:\n\n",
    "\n\nError details: ",
];
const SCORER: &str = "edgeval";
