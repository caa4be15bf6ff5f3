//! What the lab needs from the command line, whose crate it cannot depend on.

use std::path::Path;

use marla_common::Result;
use marla_common::options::RunOptions;
use marla_dependencies::Roots;
use marla_storage::input::InputFile;
use toml::Value;

use super::setting::Setting;

/// The grammar of `marla run`, so that a file's options mean exactly what the flags do.
pub trait CommandLine {
    fn check_job(&self, job: &str) -> Result<()>;

    /// The flags that a key of the file stands for.
    fn flags(&self, job: &str, key: &str, value: &Value) -> Result<Vec<String>>;

    /// Whether every job takes this flag. Such a flag says how a job is run, and not what it computes.
    fn is_run_option(&self, flag: &str) -> bool;

    /// The run options among `flags`, with their defaults.
    fn resolve(&self, job: &str, flags: &[String]) -> Result<RunOptions>;

    /// Whether `marla` would accept these arguments.
    fn check(&self, arguments: &[String]) -> Result<()>;

    /// Checks that a run in `folder` could start. Returns the programs and scripts that its commands name directly,
    /// and the roots from which the rest of its dependencies are searched.
    fn programs(&self, folder: &Path, setting: &Setting) -> Result<(Vec<InputFile>, Roots)>;

    /// The cores that local workers share.
    fn cores(&self) -> u32;

    /// The size of the units into which `matmul` cuts a stack of small products with this many bytes.
    fn matmul_unit_bytes(&self, bytes: u64) -> u64;
}
