//! What a job implements: `Plan` for the master, and `Execute` for the workers.

mod execute;
mod manifest;
mod plan;
mod slot;

pub use execute::{Control, Execute, Executors, Produced, StageContext, UnitContext};
pub use manifest::Manifest;
pub use plan::{FirstRelease, Plan, PlanContext, Step};
pub use slot::SlotState;
