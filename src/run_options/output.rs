//! `-o`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use marla_common::input::absolute;
use marla_common::spec::Output;
use marla_common::text::OsText;
use marla_common::{IoContext, Result};

#[derive(Args)]
pub struct OutputArg {
    /// The output: one file, or with a final / a folder
    #[arg(short, long, value_name = "PATH")]
    pub output: PathBuf,
}

pub fn output_at(path: &Path, is_folder: bool) -> Result<Output> {
    let resolved = absolute(path)
        .doing("write the output", path)
        .map_err(|error| error.hint("its folder must exist"))?;
    Ok(Output { path: OsText::new(resolved), is_folder })
}

impl OutputArg {
    pub fn resolve(&self) -> Result<Output> {
        output_at(&self.output, self.output.as_os_str().as_bytes().ends_with(b"/"))
    }
}
