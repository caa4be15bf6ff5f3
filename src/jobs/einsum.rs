//! `marla run einsum`.

use std::path::PathBuf;

use clap::Args;
use marla_jobs::matmul::Einsum;

use super::entry::Entry;
use crate::commands::run::run_job;
use crate::run_options::{OutputArg, RunArgs, Tolerance};

/// Multiply and sum .npy files as numpy.einsum does
#[derive(Args)]
#[command(after_help = "Example:\n  marla run einsum 'bij,bjk,blk->bil' A.npy B.npy A.npy -o C.npy")]
struct EinsumArgs {
    /// As for numpy.einsum, in quotes
    subscripts: String,
    /// From two to eight .npy files
    #[arg(required = true, value_name = "FILE")]
    operands: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArg,
    #[command(flatten)]
    run: RunArgs,
}

pub fn entry() -> Entry {
    Entry::under_run(Einsum, |EinsumArgs { subscripts, operands, output, run }| {
        run_job(&Einsum, &run, Tolerance::default(), |_| {
            Einsum::prepare(&subscripts, &operands, output.resolve(&(&subscripts, &operands))?)
        })
    })
}
