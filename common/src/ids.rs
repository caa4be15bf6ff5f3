//! Identifiers.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name(pub $inner);
    };
}

id!(/** A random number. It stays the same when a job resumes, and `--fresh` draws a new one. */ JobId(u64));
id!(/** Counts the masters that a job directory has had, from 1. */ Epoch(u32));
id!(/** A node's index in one master's table of names. */ NodeId(u32));
id!(/** A stage's index in its job, from 0. */ StageIndex(u32));
id!(/** A task's index in its stage, from 0. Its retries and the parts split off it have the same id. */ TaskId(u64));
id!(/** Unique in a job directory, since the high bits are the epoch and the low bits a count. Zero means none. */ AttemptId(u64));

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl StageIndex {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl AttemptId {
    const COUNT_BITS: u32 = 36;

    pub fn new(epoch: Epoch, count: u64) -> Self {
        Self(u64::from(epoch.0) << Self::COUNT_BITS | count)
    }

    pub fn epoch(self) -> Epoch {
        Epoch((self.0 >> Self::COUNT_BITS) as u32)
    }

    pub fn count(self) -> u64 {
        self.0 & ((1 << Self::COUNT_BITS) - 1)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch().0, self.count())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}
