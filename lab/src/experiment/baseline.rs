//! `baseline`: the settings that the others are compared with, and what makes such a comparison fair.

use std::path::PathBuf;
use std::time::Duration;

use marla_common::cluster::Cluster;
use marla_common::{Error, Result};
use toml::{Spanned, Table};

use super::Experiment;
use super::grid::{Axis, chosen_values};
use super::keys::{self, Keys};
use super::workload::{Input, MATRICES, Workload};
use crate::toml_file::TomlFile;

pub const WORK: &str = "work";

/// How much a setting has to do. Only its ratio to another setting's means anything.
pub enum Work {
    Stated(f64),
    Generated {
        kind: String,
        /// Whether it counts arithmetic, and not the input's size.
        is_cubic: bool,
        amount: f64,
    },
    /// The size of a file does not tell, since it may be compressed or have another format.
    OfFiles(Vec<PathBuf>),
}

impl Work {
    /// `is_paced` says that the nodes are emulated or simulated. Their time follows the bytes, and not the arithmetic.
    pub(super) fn take(keys: &mut Keys, workload: &Workload, is_paced: bool) -> Result<Self> {
        Ok(match (keys.take(WORK, keys::number(1e-9..=1e18))?, &workload.input) {
            (Some(amount), _) => Self::Stated(amount),
            (None, Input::Given(paths)) => Self::OfFiles(paths.clone()),
            (None, Input::Generated { kind, size }) => {
                let is_cubic = kind == MATRICES && !is_paced;
                let each = match kind.as_str() {
                    _ if is_cubic => (workload.matrices.side as f64).powi(3),
                    MATRICES => workload.matrices.bytes() as f64,
                    _ => 1.0,
                };
                Self::Generated { kind: kind.clone(), is_cubic, amount: *size as f64 * each }
            }
        })
    }

    /// How many times the other's this is. `None` if that cannot be told.
    pub fn over(&self, other: &Self) -> Option<f64> {
        match (self, other) {
            (Self::Stated(own), Self::Stated(other)) => Some(own / other),
            (
                Self::Generated { kind, is_cubic, amount },
                Self::Generated { kind: same, is_cubic: too, amount: other },
            ) => (kind == same && is_cubic == too).then(|| amount / other),
            (Self::OfFiles(own), Self::OfFiles(other)) => (own == other).then_some(1.0),
            _ => None,
        }
    }
}

/// The summed speeds of the cores that a job can use with this `--cores`. A node gains nothing from more threads than it
/// has cores.
pub(super) fn capacity(cluster: &Cluster, threads: Option<u32>, job: &str) -> f64 {
    let of_nodes = cluster.nodes.iter().map(|node| {
        // An item of `each` has no size, so the node's rate does not pace it.
        let rate = if job == "each" { 1.0 } else { node.pace.bytes_per_second };
        f64::from(node.cores.min(threads.unwrap_or(u32::MAX))) * rate * node.pace.speed_at(Duration::ZERO)
    });
    of_nodes.sum()
}

/// Each of the baseline's axes with its choice.
pub(super) fn read(file: &TomlFile, written: &Spanned<Table>, axes: &[Axis]) -> Result<Vec<(usize, usize)>> {
    let mistake = |why: &str| file.error_at(written.span().start, &format!("baseline: {why}"));
    let chosen = chosen_values(axes, written.get_ref()).map_err(|why| mistake(&why))?;
    if chosen.is_empty() || chosen.iter().any(|(_, choices)| choices.len() != 1) {
        return Err(mistake("it takes one value for each axis that it names")
            .hint("write baseline = { workers = 1 }"));
    }
    Ok(chosen.into_iter().map(|(axis, choices)| (axis, choices[0])).collect())
}

pub(super) fn ensure_comparable(experiment: &Experiment) -> Result<()> {
    for setting in &experiment.settings {
        let Some(baseline) = experiment.baseline_of(setting) else { continue };
        if setting.work.over(&baseline.work).is_none() {
            let [own, other] = [setting, baseline].map(|setting| experiment.describe(setting));
            let message =
                format!("baseline: nothing says how the work of `{own}` compares with that of `{other}`");
            return Err(Error::invalid(message).hint(
                "give both the key work, in any unit; if all settings do the same, put work = 1 under [set]",
            ));
        }
    }
    Ok(())
}
