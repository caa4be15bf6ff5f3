//! `place`: a job whose units are copies of blocks, each pinned to the node that is to hold it.

mod copy;
mod plan;

use std::path::{Path, PathBuf};

use marla_common::text::{OsText, shown};
use marla_common::{Error, IoContext, Result};
use marla_splitter::{Selection, find_inputs};
use marla_storage::input::InputFile;
use marla_storage::placement::{FRAME, Placement};
use marla_storage::spec::{JobSpec, Output};
use serde::{Deserialize, Serialize};

use crate::Prepared;
pub use copy::executor;
use plan::PlacePlan;

pub const KIND: &str = "place";
const MOST_COPIES: u64 = 5_000_000;

pub struct Request {
    pub inputs: Vec<PathBuf>,
    pub cache_dir: PathBuf,
    pub block_size: Option<u64>,
    pub rule: Rule,
    /// Whether the files of an existing placement keep their places.
    pub extends: bool,
}

#[derive(Clone, Serialize)]
pub struct Rule {
    pub replicas: u32,
    pub writer: Option<String>,
    pub spare_all_incapable: bool,
}

/// One copy: its input, its block, and its node's place in the placement.
type Replica = (usize, u64, u32);

#[derive(Serialize, Deserialize)]
struct Detail {
    /// With no files: only for naming copies.
    placement: Placement,
    replicas: Vec<Replica>,
}

pub fn is_placement(path: &Path) -> bool {
    path.is_file() && Placement::load(path).is_ok()
}

pub fn prepare(request: Request, output: Output) -> Result<Prepared> {
    let inputs = find_inputs(&request.inputs, Selection::Data)?.files;
    let cache_dir = OsText::new(std::path::absolute(&request.cache_dir).doing("use", &request.cache_dir)?);
    let total: u64 = inputs.iter().map(InputFile::size).sum();
    let earlier =
        (request.extends && is_placement(&output.path)).then(|| Placement::load(&output.path)).transpose()?;
    // Thousands of blocks, so that the luck of the hash evens out.
    let usual =
        earlier.as_ref().map_or((total >> 13).next_power_of_two().clamp(FRAME as u64, 64 << 20), |earlier| {
            earlier.block_size
        });
    let block_size = request.block_size.unwrap_or(usual);
    let mut kept = earlier.unwrap_or(Placement {
        version: Placement::VERSION,
        cache_dir: cache_dir.clone(),
        block_size,
        nodes: Vec::new(),
        files: Vec::new(),
    });
    if (&kept.cache_dir, kept.block_size) != (&cache_dir, block_size) {
        let message =
            format!("{} has blocks of {} bytes in {}", shown(&output.path), kept.block_size, kept.cache_dir);
        return Err(Error::invalid(message)
            .hint("give the same --cache-dir and --block-size, or place everything anew with --fresh"));
    } else if output.is_folder {
        return Err(Error::invalid("a placement is a file, not a folder").hint("leave out the final / of -o"));
    } else if (total / block_size).saturating_mul(request.rule.replicas.into()) > MOST_COPIES {
        return Err(Error::invalid("that would be millions of copies").hint("raise --block-size"));
    }
    kept.files.retain(|placed| {
        placed.file.ensure_unchanged().is_ok() && placed.blocks.iter().all(|holders| !holders.is_empty())
    });
    let spec = JobSpec::new(KIND, inputs.clone(), &request.rule, output);
    Ok(Prepared {
        spec,
        plan: Box::new(PlacePlan::new(inputs, kept, request.rule)),
        roots: Default::default(),
    })
}
