//! The command line's grammar.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands::chaos::ChaosArgs;
use crate::commands::doctor::DoctorArgs;
use crate::commands::generate::Generator;
use crate::commands::inspect::InspectCommand;
use crate::commands::lab::LabCommand;
use crate::commands::pool::PoolArgs;
use crate::commands::worker::WorkerArgs;
use crate::jobs::JobCommand;
use crate::jobs::map_array::MapArrayArgs;
use crate::jobs::place::PlaceArgs;
use crate::jobs::python::PythonArgs;
use crate::jobs::streaming::StreamingArgs;

/// MapReduce and bag-of-tasks for shared filesystems and unequal, unreliable nodes
#[derive(Parser)]
#[command(name = "marla", version, max_term_width = 110)]
#[command(after_help = "Example:\n  marla demo\n\n\
    Exit status: 0 done; 1 the job failed; 2 bad usage or input; 75 stopped, and resumable; 130 Ctrl-C, also resumable")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Generate matrices, multiply them, verify and report, in a temporary folder
    #[command(after_help = "Example:\n  marla demo")]
    Demo,
    /// Make seeded input
    #[command(subcommand, after_help = "Example:\n  marla gen matrices --count 1000 -o A.npy")]
    Gen(Generator),
    /// List a file's arrays, with their shapes, types and chunks, and whether marla can read them
    #[command(name = "inspect", after_help = "Example:\n  marla inspect A.npy")]
    Arrays {
        /// An .npy, HDF5, NetCDF-4, MATLAB 7.3, .npz or safetensors file, or a Zarr store
        file: PathBuf,
    },
    /// Run a job; the same command resumes it after any stop
    #[command(subcommand, after_help = "Example:\n  marla run matmul A.npy B.npy -o C.npy")]
    Run(Box<JobCommand>),
    /// Run a Hadoop Streaming command line
    #[command(
        after_help = "Example:\n  marla streaming -input text.txt -output counted -mapper cat -reducer 'wc -l'"
    )]
    Streaming(Box<StreamingArgs>),
    /// Copy blocks of files to the nodes' own disks, more to the faster ones, for --placement
    #[command(after_help = "Example:\n  marla place A.npy -o placed.json --cache-dir cache --workers 3")]
    Place(Box<PlaceArgs>),
    /// For the Python package alone: serve its `map` or `Executor`
    #[command(hide = true)]
    Python(Box<PythonArgs>),
    /// For the Python package alone: run its `map_array`
    #[command(hide = true)]
    MapArray(Box<MapArrayArgs>),
    /// Join a job from any node that shares its folder; waits for it to start
    #[command(
        after_help = "Example:\n  marla run matmul A.npy B.npy -o D.npy --workers 0 &\n  marla worker D.npy --name spare --cores 4"
    )]
    Worker(WorkerArgs),
    /// Hold nodes, and share them fairly among the jobs that are run with --pool
    #[command(
        after_help = "Example:\n  marla pool shared --slurm '-N 4 -t 8:00:00' --idle 1h &\n  marla run matmul A.npy B.npy -o E.npy --pool shared"
    )]
    Pool(Box<PoolArgs>),
    /// Add this node to a pool; waits for it to start
    #[command(
        after_help = "Example:\n  marla pool shared --workers 0 &\n  marla agent shared --name spare --cores 4"
    )]
    #[command(mut_arg("job", |arg| arg.value_name("DIR").help("The pool's folder")))]
    #[command(mut_arg("cores", |arg| arg.help("Wins over the pool's --cores [default: what this machine has]")))]
    #[command(mut_arg("wait", |arg| arg.help("How long to wait for a pool [default: no limit for the first, then 60s]")))]
    Agent(WorkerArgs),
    #[command(flatten)]
    Inspect(InspectCommand),
    #[command(flatten)]
    Lab(LabCommand),
    /// Search for a fault that changes a job's output or fails it; the job's own outputs are not written
    #[command(after_help = "Example:\n  marla chaos --runs 1 each list.txt -- sha256sum {}\n\n\
        Exit status: 0 nothing was found; 1 the last line is a command that shows what was; 2 the job does not run at all, \
        or no fault could be tried; 75 something else stopped a run")]
    Chaos(ChaosArgs),
    /// Try a folder and the nodes as a job would, and name each problem with its fix
    #[command(after_help = "Example:\n  marla doctor . --hosts 'node[01-04]'")]
    Doctor(DoctorArgs),
    /// Print the script that completes marla's commands in a shell
    #[command(after_help = "Example:\n  source <(marla completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page, or write one for every command into a folder
    #[command(after_help = "Example:\n  marla man ~/.local/share/man/man1")]
    Man {
        /// The folder, which is made if need be
        dir: Option<PathBuf>,
    },
}
