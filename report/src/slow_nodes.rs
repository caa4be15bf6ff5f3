//! Which nodes were slow in a stage.

use marla_common::NodeId;
use marla_common::events::UnitTimes;

use super::ledger::StageAccount;

/// A node is slow if its units take this many times as long as the median node's.
const SLOW: f64 = 1.5;

pub struct SlowNode {
    pub node: NodeId,
    pub factor: f64,
    /// The core-seconds that it would have saved at the median node's pace.
    pub lost: f64,
}

/// Units may differ in size, so a node counts as slow only if both its time for a unit and its time for a byte are
/// long.
pub fn slow_nodes(account: &StageAccount) -> Vec<SlowNode> {
    let pace = |units: &UnitTimes| {
        let usual = units.usual()?;
        Some([usual, usual * units.count as f64 / units.bytes.max(units.count) as f64])
    };
    let paces: Vec<_> =
        account.units.iter().filter_map(|(&node, units)| Some((node, units, pace(units)?))).collect();
    let medians = [0, 1].map(|measure| {
        let mut all: Vec<f64> = paces.iter().map(|(.., pace)| pace[measure]).collect();
        all.sort_by(f64::total_cmp);
        all.get(all.len().saturating_sub(1) / 2)
            .copied()
            .filter(|&median| median > 0.0)
            .unwrap_or(f64::INFINITY)
    });
    let compared = paces.iter().map(|&(node, units, pace)| {
        let factor = (pace[0] / medians[0]).min(pace[1] / medians[1]);
        SlowNode { node, factor, lost: units.seconds * (1.0 - 1.0 / factor) }
    });
    compared.filter(|it| it.factor >= SLOW).collect()
}
