//! How a job over chunks describes itself to the master's side of the pipeline.

use std::path::PathBuf;

use marla_common::Result;
use marla_job_traits::PlanContext;
use marla_splitter::{Found, Reading};
use marla_storage::input::InputFile;

use super::joining::Joining;
use super::round::Start;
use super::sort_check::SortedRecords;
use super::steps::Steps;
use crate::version_1::SpoilsUnfinished;

pub const MOST_REDUCERS: u32 = 100_000;

/// The steps of a job that the master must ask too: for samples of its keys, and whether to iterate.
pub trait Course: Send + Sync {
    fn step_count(&self) -> u32;
    fn steps(&self, inputs: &[InputFile], start: Start) -> Result<Box<dyn Steps>>;
}

pub type SetUp = Box<dyn Fn(&PlanContext) -> Result<()> + Send + Sync>;

pub struct Pipeline {
    pub reading: Reading,
    /// With none, the mappers' output is the job's.
    pub reducers: u32,
    /// How many of the spec's last inputs hold no records.
    pub side_files: usize,
    pub course: Option<Box<dyn Course>>,
    /// What `--verify` checks, in a job of one round.
    pub sorts: Option<SortedRecords>,
    /// Puts whatever the job's tasks need into its scratch folder, before the first of them.
    pub set_up: Option<SetUp>,
    pub joining: Option<Box<dyn Joining>>,
    /// Whether a unit may have several small files. The `map` of its steps must then go on to `Work::for_each_further`.
    pub groups_small_files: bool,
    /// Whether a folder gets no file for a part without bytes.
    pub omits_empty_parts: bool,
    /// The files that the inputs' folders and globs also hold, or hold a second time.
    pub passed_over: Vec<PathBuf>,
    /// What to tell the user about those.
    pub remarks: Vec<String>,
    /// What format version 1 may have got wrong with these options, whatever the inputs.
    pub version_1_fault: Option<SpoilsUnfinished>,
}

impl Pipeline {
    pub fn new(reading: Reading, reducers: u32, found: &Found) -> Self {
        let (passed_over, remarks) = ([&found.skipped[..], &found.repeated].concat(), found.remarks());
        let (course, sorts, set_up, joining, version_1_fault) = Default::default();
        Self {
            reading,
            reducers,
            side_files: 0,
            course,
            sorts,
            set_up,
            joining,
            groups_small_files: false,
            omits_empty_parts: false,
            passed_over,
            remarks,
            version_1_fault,
        }
    }
}
