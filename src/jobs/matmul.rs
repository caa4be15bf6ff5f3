//! `marla run matmul`.

use std::path::PathBuf;

use clap::Args;
use marla_jobs::matmul::Matmul;

use super::entry::Entry;
use crate::commands::run::run_job;
use crate::run_options::{OutputArg, RunArgs, Tolerance};

/// Multiply .npy files as numpy.matmul does; folders are paired by name
#[derive(Args)]
#[command(after_help = "Example:\n  marla run matmul A.npy B.npy -o C.npy --workers 3 --tasks-per-node 4")]
struct MatmulArgs {
    /// The left side: an .npy file, or a folder of them
    a: PathBuf,
    /// The right side: an .npy file, or a folder of them
    b: PathBuf,
    #[command(flatten)]
    output: OutputArg,
    #[command(flatten)]
    run: RunArgs,
}

pub fn entry() -> Entry {
    Entry::under_run(Matmul, |MatmulArgs { a, b, output, run }| {
        run_job(&Matmul, &run, Tolerance::default(), |_| Matmul::prepare(&a, &b, output.resolve(&(&a, &b))?))
    })
}
