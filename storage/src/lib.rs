//! Everything that marla keeps in files: the job directory, the pieces that units write, the job's inputs and their
//! local copies. `fs` holds the rules that make this safe on NFS, GPFS and Lustre.
//!
//! It must never know a job or make a scheduling decision. Internal to marla: any release may change it.

mod cgroups;
pub mod fs;
pub mod gpus;
pub mod input;
pub mod job_dir;
pub mod machine;
pub mod made;
pub mod piece;
pub mod placement;
pub mod pool_dir;
pub mod rank_profile;
pub mod read_ahead;
pub mod recent;
pub mod spec;
pub mod system;
pub mod timing;
pub mod usage;
