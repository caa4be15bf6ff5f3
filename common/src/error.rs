//! The one error type: what went wrong, what it means for the job, and what to do next.

use std::io;
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::causes::StopReason;
use crate::cost::Cost;
use crate::{StageIndex, Unit};

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const RESUME: &str = "run the same command again to resume";
/// The hint for a run that exits with status 1 and says nothing, as grep does.
pub const MAY_HAVE_FOUND_NOTHING: &str = "if 1 only means that nothing was found, add --ok-exit 0,1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Bad usage or bad input: trying again cannot help.
    Invalid,
    /// Another try, or another node, may succeed.
    Failed,
    /// Nobody is to blame, and the same command will resume: the disk is full, there are no workers, or the user
    /// cancelled.
    Stopped,
    /// These pieces of an earlier stage do not match their checksums.
    Damaged { stage: StageIndex, units: Vec<Unit> },
    /// The piece being verified is intact but is not the right result.
    Wrong,
    /// The attempt was withdrawn while the unit ran.
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
    /// If a user's program has failed: what that run had used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Box<Cost>>,
    /// If it stops a job: the reason that the report gives.
    #[serde(skip)]
    pub stop: Option<StopReason>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, cost: None, stop: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn stopped(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Stopped, message)
    }

    /// A stop after which the user need only run the same command again.
    pub fn resumable(message: impl Into<String>) -> Self {
        Self::stopped(message).hint(RESUME)
    }

    pub fn later_format(what: impl std::fmt::Display, version: u32, newest: u32) -> Self {
        Self::invalid(format!("{what} has format version {version}; this marla reads up to {newest}"))
            .hint("use the marla that wrote it, or a later one")
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the attempt was withdrawn")
    }

    pub fn damaged(stage: StageIndex, units: Vec<Unit>) -> Self {
        Self::new(ErrorKind::Damaged { stage, units }, "a finished piece does not match its checksum")
    }

    /// Collects results, and stops at the first error, except that all damaged pieces of a stage are gathered into one
    /// error. They can then be redone together. Damage in a second stage is left to be found again.
    pub fn collect_damage<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let (mut values, mut damage) = (Vec::new(), None);
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(Error { kind: ErrorKind::Damaged { stage, units }, .. }) => {
                    let (first, all) = damage.get_or_insert((stage, std::collections::BTreeSet::new()));
                    all.extend(units.into_iter().filter(|_| stage == *first));
                }
                Err(error) => return Err(error),
            }
        }
        damage.map_or(Ok(values), |(stage, units)| Err(Self::damaged(stage, units.into_iter().collect())))
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn costing(self, cost: Cost) -> Self {
        Self { cost: Some(cost.into()), ..self }
    }

    #[must_use]
    pub fn because(self, stop: StopReason) -> Self {
        Self { stop: Some(stop), ..self }
    }

    /// Puts `place` in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    pub fn io(action: &str, path: &Path, cause: &io::Error) -> Self {
        if let Some(ours) = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            return ours.clone();
        }
        let text = cause.to_string();
        let reason = text.split(" (os error").next().unwrap_or(&text);
        let message = format!("cannot {action} {}: {reason}", crate::text::shown(path));
        match cause.kind() {
            io::ErrorKind::StorageFull => {
                Self::stopped(message).hint("make room on that disk, then run the same command again")
            }
            io::ErrorKind::QuotaExceeded => Self::stopped(message).hint(
                "remove some of your files there or get a larger quota, then run the same command again",
            ),
            io::ErrorKind::FileTooLarge => Self::stopped(message).hint(file_size_advice()),
            _ => Self::failed(message),
        }
    }
}

/// The hint for a file that could not grow any further.
pub fn file_size_advice() -> String {
    match getrlimit(Resource::Fsize).current {
        Some(limit) => format!(
            "`ulimit -f` limits each file to {}; raise it, then run the same command again",
            crate::text::size(limit)
        ),
        None => "that filesystem allows no larger file; write to another, or to a folder with -o DIR/".into(),
    }
}

/// Lets an error pass through `Read` and `Write` adapters; `Error::io` takes it out again.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

pub trait IoContext<T> {
    /// Names the file and what was being done to it: `.doing("read", path)`.
    fn doing(self, action: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|cause| Error::io(action, path.as_ref(), &cause.into()))
    }
}
