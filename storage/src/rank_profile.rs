//! The file of `--ranks`: how capable each node was found to be.

use std::collections::BTreeMap;
use std::path::Path;

use marla_common::ranks::{Ranked, TOP_RANK};
use marla_common::text::shown;
use marla_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::fs;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankProfile {
    version: u32,
    pub nodes: BTreeMap<String, Ranked>,
}

impl Default for RankProfile {
    fn default() -> Self {
        Self { version: Self::VERSION, nodes: BTreeMap::new() }
    }
}

impl RankProfile {
    const VERSION: u32 = 1;

    /// A file that is not there yet, or is empty, is a profile with no nodes.
    pub fn load(path: &Path) -> Result<Self> {
        fs::refresh_parent(path);
        let stored = path.exists().then(|| fs::Limit::STORED.read(path)).transpose()?;
        let Some(bytes) = stored.filter(|bytes| !bytes.is_empty()) else {
            return Ok(Self::default());
        };
        let profile: Self = fs::parse_stored(path, &bytes, Self::VERSION)?;
        match profile.nodes.iter().find(|(_, node)| !(0.0..=TOP_RANK.into()).contains(&node.rank)) {
            Some((name, node)) => {
                Err(Error::invalid(format!("{}: {name} has the rank {}", shown(path), node.rank))
                    .hint("ranks run from 0 to 32; correct it, or delete the file to start from equal ranks"))
            }
            None => Ok(profile),
        }
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fs::save(path, &fs::to_json(self))
    }
}
