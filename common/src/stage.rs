//! Stages.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Result, StageIndex};

pub const UNPACK: &str = "unpack";
pub const INDEX: &str = "index";
/// The name of the stage that does a job's main work.
pub const MAP: &str = "map";
pub const REDUCE: &str = "reduce";
pub const VERIFY: &str = "verify";
pub const ASSEMBLE: &str = "assemble";

/// What a stage's units ask of the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Even,
    /// Units are few and unequal, and numbered from the largest: the fastest nodes get the first.
    LargestFirst,
    /// Each unit checks the same unit of the stage before, on another node, and reports that piece's checksum.
    Check,
    /// Each unit runs on the one node that `Plan::pin` names.
    Pinned,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    pub units: u64,
    pub bytes: u64,
    pub role: Role,
    /// The earlier stage whose pieces this one reads.
    pub reads: Option<StageIndex>,
    /// A digest of all else that its results depend on. Units finished on another inputs_hash are not kept.
    pub inputs_hash: u64,
    /// Whether `--keep-going` may leave units out.
    pub may_skip: bool,
    /// Whatever else the job's workers need.
    pub detail: Value,
}

impl Stage {
    pub fn new(name: &str, units: u64, bytes: u64) -> Self {
        Self { name: name.to_owned(), units, bytes, ..Self::default() }
    }

    #[must_use]
    pub fn with_detail(self, detail: &impl Serialize) -> Self {
        Self { detail: to_value(detail), ..self }
    }

    pub fn detail<T: DeserializeOwned>(&self) -> Result<T> {
        from_value(&self.detail)
    }
}

pub fn to_value(value: &impl Serialize) -> Value {
    serde_json::to_value(value).expect("marla's stored types have string keys")
}

pub fn from_value<T: DeserializeOwned>(value: &Value) -> Result<T> {
    T::deserialize(value).map_err(|error| Error::failed(format!("the job's description is damaged: {error}")))
}
