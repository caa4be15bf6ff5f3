//! What running a command means, given what is already there: start, resume, nothing to do, or refuse.
//!
//! Nothing here changes a file.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use marla_common::spec::Change;
use marla_common::text::{first_few, shown};
use marla_common::{Epoch, Error, ErrorKind, IoContext, Result};

use crate::commit::{Intent, ensure_replaceable, partial_path};
use crate::store::StoredSpec;
use crate::{Job, journal};

pub enum Verdict {
    /// With the job that the directory held before.
    Start(Option<StoredSpec>),
    Resume(StoredSpec),
    /// With the epoch that committed it.
    Finished(StoredSpec, Epoch),
}

/// Refuses an output or job directory that would harm an input, or that is not marla's to use.
pub fn check_paths(job: &Job) -> Result<()> {
    let output = &job.spec.output.path;
    let identity = |path: &Path| std::fs::metadata(path).map(|meta| (meta.dev(), meta.ino())).ok();
    let (partial, mut targets) = (partial_path(output), vec![&**output]);
    targets.extend(job.options.rules.keep_going.then_some(&*partial));
    for target in targets.into_iter().filter(|target| target.exists()) {
        let (resolved, target_identity) = (target.canonicalize().doing("read", target)?, identity(target));
        for input in job.spec.inputs.iter().chain(&job.spec.programs) {
            let is_inside = || {
                input.path.starts_with(target)
                    || input.path.canonicalize().is_ok_and(|p| p.starts_with(&resolved))
            };
            let relation = match identity(&input.path) == target_identity {
                true => "is also",
                false if resolved.is_dir() && is_inside() => "contains",
                false => continue,
            };
            let message = format!("the output {} {relation} the input {}", shown(target), input.path);
            return Err(Error::invalid(message).hint("inputs are never written; choose another output"));
        }
    }
    let folder = output.parent().unwrap_or(output);
    rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).doing("write the output", output)?;
    let dir = job.dir.path();
    if dir.starts_with(output) || output.starts_with(dir) {
        return Err(Error::invalid(format!(
            "the job directory {} and the output {output} overlap",
            shown(dir)
        ))
        .hint("choose a --job-dir that lies apart"));
    }
    let mut entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let is_in_use = entries.any(|entry| !entry.file_name().to_string_lossy().starts_with(".marla-"));
    if is_in_use && job.dir.last_epoch() == Epoch(0) {
        return Err(Error::invalid(format!("{} holds other files and is not a job directory", shown(dir)))
            .hint("give --job-dir a new or empty folder"));
    }
    Ok(())
}

pub fn judge(job: &Job) -> Result<Verdict> {
    let Job { spec, options, dir, .. } = job;
    let old = match StoredSpec::read(dir) {
        Err(error) if error.kind == ErrorKind::Failed && options.fresh => None,
        Err(error) if error.kind == ErrorKind::Failed => return Err(error.hint("--fresh starts over")),
        other => other?,
    };
    let intents = Intent::read_all(dir);
    let Some(old) = old else {
        return check_output(job, &intents, "").map(|()| Verdict::Start(None));
    };
    let changes = spec.changes_since(&old.job);
    let has_scratch = dir.scratch(old.id).exists();
    let mut commits = intents.iter().rev().filter(|intent| intent.job == old.id && !intent.partial);
    let untouched = commits.clone().find(|intent| intent.is_untouched_at(&old.job.output.path));
    let is_finished =
        untouched.is_some() || commits.any(|i| !has_scratch || i.was_renamed_to(&old.job.output.path));
    if is_finished {
        let remark = match untouched {
            Some(intent) if changes.is_empty() && !options.overwrite => {
                return Ok(Verdict::Finished(old, intent.epoch));
            }
            Some(_) => format!(", from another job: {}", listed(&changes)),
            None => ", and has changed since marla wrote it".to_owned(),
        };
        return check_output(job, &intents, &remark).map(|()| Verdict::Start(Some(old)));
    }
    check_output(job, &intents, "")?;
    let only_commands = changes.iter().all(|change| change.is_command);
    if !options.fresh && (changes.is_empty() || only_commands && options.resume) {
        return Ok(Verdict::Resume(old));
    }
    if options.fresh || !journal::has_finished_units(&dir.scratch(old.id), old.id)? {
        return Ok(Verdict::Start(Some(old)));
    }
    let message = format!("another job left finished work for {}: {}", spec.output.path, listed(&changes));
    let keep =
        if only_commands { "--resume keeps that work and does the rest with the new command; " } else { "" };
    Err(Error::invalid(message).hint(format!("{keep}--fresh discards it and starts over")))
}

fn check_output(job: &Job, intents: &[Intent], remark: &str) -> Result<()> {
    let output = &job.spec.output.path;
    check_target(job, output, intents, remark)?;
    let partial = partial_path(output);
    if job.options.rules.keep_going && !intents.iter().any(|i| i.partial && i.is_untouched_at(&partial)) {
        check_target(job, &partial, intents, "")?;
    }
    Ok(())
}

fn check_target(job: &Job, path: &Path, intents: &[Intent], remark: &str) -> Result<()> {
    let Ok(meta) = std::fs::symlink_metadata(path) else { return Ok(()) };
    let (name, wants_folder) = (shown(path), job.spec.output.is_folder);
    let refuse =
        |what: &str, hint: String| Err(Error::invalid(format!("the output {name} {what}")).hint(hint));
    match (meta.is_dir(), wants_folder) {
        (true, false) => {
            refuse("is a folder", format!("name a file, or write {name}/ for a folder of parts"))
        }
        (false, true) => {
            refuse("exists and is not a folder", "move it away, or choose another output".into())
        }
        (false, false) if std::fs::metadata(path).is_ok_and(|meta| !meta.is_file()) => {
            refuse("is not a plain file", "the output is renamed into place, so name a file".into())
        }
        (true, true) if std::fs::read_dir(path).doing("read", path)?.next().is_none() => Ok(()),
        _ if !job.options.overwrite => refuse(
            &format!("already exists{remark}"),
            "--overwrite replaces it once the new one is complete".into(),
        ),
        (true, true) => ensure_replaceable(path, intents),
        (false, false) => Ok(()),
    }
}

fn listed(changes: &[Change]) -> String {
    first_few(changes.iter().map(|change| &change.description), 3, "; ")
}
