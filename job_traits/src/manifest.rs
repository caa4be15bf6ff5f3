//! What the master writes for the workers about a stage.

use std::path::Path;

use marla_common::options::RunOptions;
use marla_common::piece::Piece;
use marla_common::stage::Stage;
use marla_common::text::OsText;
use marla_common::{Error, Result};
use marla_storage::fs;
use marla_storage::spec::JobSpec;
use serde::{Deserialize, Serialize};

/// All that a worker needs to run a stage. The master writes each one once, under a new name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub job: JobSpec,
    pub options: RunOptions,
    pub stage: Stage,
    pub staging: OsText,
}

impl Manifest {
    /// A line of JSON, then the pieces that the stage reads.
    pub fn write(&self, path: &Path, reads: &[Piece]) -> Result<()> {
        let mut bytes = serde_json::to_vec(self).expect("marla's stored types have string keys");
        bytes.push(b'\n');
        bytes.extend_from_slice(bytemuck::cast_slice(reads));
        fs::replace(path, &bytes, false)
    }

    pub fn read(path: &Path) -> Result<(Self, Vec<Piece>)> {
        let bytes = fs::read_expected(path)?;
        let damaged = || Error::failed(format!("{} is damaged", path.display()));
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        let manifest = serde_json::from_slice(&bytes[..end]).map_err(|_| damaged())?;
        Ok((manifest, bytemuck::pod_collect_to_vec(&bytes[end + 1..])))
    }
}
