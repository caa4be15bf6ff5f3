//! What the first release's event logs do not say.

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
