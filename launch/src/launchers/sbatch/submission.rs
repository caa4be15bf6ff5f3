//! Submitting one allocation, and reading its log.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use marla_common::text::shown;
use marla_common::{Error, Result, log_line};
use marla_storage::fs;
use marla_storage::job_dir::JobDir;

use crate::context::{LaunchContext, quoted};
use crate::launchers::srun;
use crate::slurm::{self, SlurmJob};

/// Submits one allocation. Its workers give `serial` to the master, which tells it where they are from.
pub async fn submit(context: &LaunchContext, serial: u32, arguments: &[String]) -> Result<SlurmJob> {
    let script = [
        format!("#!/bin/sh\nunset {}\n", srun::TASK_VARIABLES.join(" ")).as_bytes(),
        format!("exec srun {} ", srun::FLAGS.join(" ")).as_bytes(),
        br#"--nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" "#,
        &quoted(context.worker_command()?),
        format!(" --allocation={serial}\n").as_bytes(),
    ]
    .concat();
    // sbatch reads --output as a pattern, so each percent sign in the path is doubled.
    let folder = context.launch.dir.path().as_os_str().as_bytes().split(|&byte| byte == b'%');
    let output = [b"--output=", &folder.collect::<Vec<_>>().join(&b"%%"[..])[..], b"/slurm-%j.out"].concat();
    let mut sbatch = slurm::command("sbatch");
    // The user's arguments come last, and so win.
    sbatch.args(["--parsable", "--job-name=marla", "--no-kill", "--no-requeue"]);
    sbatch.arg(OsString::from_vec(output)).args(arguments);
    let answer = slurm::output(&mut sbatch, &script).await?;
    SlurmJob::parse(&answer)
        .ok_or_else(|| Error::failed(format!("sbatch gave no job number, but `{}`", answer.trim())))
}

/// The end of an allocation's output, worded to follow a message that says that the allocation failed.
pub async fn last_words(dir: &JobDir, number: u64) -> String {
    let log = dir.path().join(format!("slurm-{number}.out"));
    let read = tokio::task::spawn_blocking(move || fs::read_if_present(&log).ok().flatten());
    let Some(bytes) = read.await.ok().flatten() else {
        return format!(
            "; it left no log, so it was cancelled, or the job directory {} is not on a shared filesystem",
            shown(dir.path())
        );
    };
    let text = String::from_utf8_lossy(&bytes);
    let last: Vec<_> =
        text.lines().rev().filter(|line| !line.starts_with(log_line::PREFIX)).take(6).collect();
    last.iter().rev().flat_map(|line| ["\n  ", line]).collect()
}
