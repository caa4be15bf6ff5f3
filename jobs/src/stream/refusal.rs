//! The error for outputs that would be broken if they were joined.

use marla_common::Error;

pub fn cannot_join(why: &str) -> Error {
    Error::invalid(format!("the runs' outputs cannot be joined end to end: {why}"))
        .hint("write a folder with -o DIR/, which gets a file for each run, and merge those with a tool that knows them")
}
