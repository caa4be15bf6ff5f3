//! Small jobs that use what the job traits offer and no built-in job uses yet. Each runs on a real master and real
//! workers, which are threads of the test and talk over loopback.

mod graph;
mod harness;
mod open_stage;
mod slots;
mod trees;
