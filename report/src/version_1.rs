//! What the first release's event logs do not say.

use marla_common::causes::StopReason;
use marla_common::stage::SizedBy;

/// What sizes the units of a stage, by the names that this release gave its jobs and stages.
pub fn sized_by(job: &str, stage: &str) -> SizedBy {
    match (job, stage) {
        ("matmul" | "place", _) | (_, "assemble" | "verify") => SizedBy::Nothing,
        ("each", _) => SizedBy::Items,
        (_, "reduce") => SizedBy::Reducers,
        (_, "unpack" | "index") => SizedBy::Files,
        _ => SizedBy::ChunkSize,
    }
}

/// Why a job was stopped, from the sentences that this release had for it.
pub fn stop_reason(error: &str) -> Option<StopReason> {
    if error.ends_with("is about to reach its time limit")
        || error.starts_with("the job has used its ")
        || error == "stopped by SIGUSR1"
    {
        Some(StopReason::OutOfTime)
    } else {
        (["the job was cancelled", "interrupted"].contains(&error) || error.starts_with("stopped by "))
            .then_some(StopReason::Cancelled)
    }
}

/// Whether this cause of a strike only says that the node had strikes under an earlier master.
pub fn is_carried_over(cause: &str) -> bool {
    cause == "strikes from before the job resumed"
}
