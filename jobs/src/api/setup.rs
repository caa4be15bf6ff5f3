//! What a step is made from.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use marla_common::text::OsText;

use super::Result;
use crate::pipeline::Start;

/// The job's options and side files, and what the iteration before has left.
pub struct Setup {
    pub(super) options: BTreeMap<String, String>,
    pub(super) side_files: BTreeMap<String, Option<PathBuf>>,
    pub(super) start: Start,
    pub(super) reducers: u32,
    /// For the built-in jobs that name documents: the folder from which names count, if base names will not do.
    pub(crate) document_root: Option<OsText>,
}

impl Setup {
    /// The value of an option that [`Job::option`](super::Job::option) declared. An error names the flag.
    pub fn option<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let text = self.options.get(name).ok_or_else(|| format!("the job declares no option --{name}"))?;
        text.parse().map_err(|error| format!("--{name} {text}: {error}").into())
    }

    /// The file that was given for [`Job::side_file`](super::Job::side_file), by a path that holds on every node.
    /// `None` if the flag was left out.
    pub fn side_file(&self, name: &str) -> Result<Option<&Path>> {
        let path =
            self.side_files.get(name).ok_or_else(|| format!("the job declares no side file --{name}"))?;
        Ok(path.as_deref())
    }

    /// How many iterations of this step are finished.
    pub fn iteration(&self) -> u32 {
        self.start.iteration
    }

    /// The output of the iteration before, if there was one.
    pub fn previous(&self) -> Option<&[u8]> {
        self.start.previous.as_deref()
    }
}
