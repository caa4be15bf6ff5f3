//! Who is to blame when `--verify` rejects a result: the node that computed it, or the node that checked it.

use marla_common::causes::StrikeReason;
use marla_common::{AttemptId, NodeId, StageIndex, Unit};

use super::{FaultTracker, Verdict};
use crate::conduct::StrikeCause;

/// One node's result has failed another node's check. Which of them was wrong is known once a redo passes its check.
pub struct Dispute {
    pub producer: (NodeId, AttemptId),
    pub checker: (NodeId, AttemptId),
    /// The checksum of the rejected result.
    pub checksum: u64,
}

impl FaultTracker {
    pub fn on_disputed(&mut self, stage: StageIndex, unit: Unit, dispute: Dispute) {
        self.history_mut(stage, unit).disputes.push(dispute);
    }

    /// The producers of the rejected results that differ from the one with this checksum, which has passed its check.
    pub fn proved_wrong(
        &self,
        stage: StageIndex,
        unit: Unit,
        checksum: u64,
    ) -> impl Iterator<Item = (NodeId, AttemptId)> {
        let disputes = self.units.get(&(stage, unit)).into_iter().flat_map(|history| &history.disputes);
        disputes.filter(move |dispute| dispute.checksum != checksum).map(|dispute| dispute.producer)
    }

    /// Called when a result has passed its check. If a rejected result had the same checksum, its checker was wrong.
    /// Otherwise its producer was. `by` names the new producer and checker; a node cannot testify against itself alone.
    pub fn on_verified(
        &mut self,
        stage: StageIndex,
        unit: Unit,
        checksum: u64,
        by: [NodeId; 2],
    ) -> Vec<Verdict> {
        let disputes =
            self.units.get_mut(&(stage, unit)).map(|history| std::mem::take(&mut history.disputes));
        let mut verdicts = Vec::new();
        for dispute in disputes.unwrap_or_default() {
            let ((node, attempt), reason, sentence) = match dispute.checksum == checksum {
                true => (dispute.checker, StrikeReason::WrongRejection, "it rejected a piece that was right"),
                false => (dispute.producer, StrikeReason::WrongResult, "its result failed verification"),
            };
            if by != [node, node] && self.struck_attempts.insert(attempt) {
                self.conduct[node.index()].strikes.was_caught = true;
                verdicts.push(self.strike(node, [StrikeCause { reason, sentence: sentence.into() }]));
            }
        }
        verdicts
    }
}
