//! Opening a job directory: claim it, and start to serve.

use std::sync::Arc;

use marla_common::contact::{Contact, Page, TlsPort};
use marla_common::events::JobStatus;
use marla_common::secret;
use marla_common::text::first_few;
use marla_common::{Epoch, JobId, Result, wire};
use marla_dependencies::DependencyRecord;
use marla_report::Report;
use marla_storage::fs::is_networked;
use marla_storage::job_dir;
use marla_storage::placement::Placement;
use marla_storage::pool_dir::PoolDir;
use marla_storage::rank_profile::RankProfile;
use marla_storage::system::{host_name, program_checksum};
use rand::{Rng, TryRngCore};

use crate::admission::{self, Verdict};
use crate::commit::Intent;
use crate::conditions::Conditions;
use crate::dependencies::{Comparison, save_record};
use crate::driver::Master;
use crate::handle::Handle;
use crate::listener::Listener;
use crate::made::{self, Publisher};
use crate::planner::Planner;
use crate::recorder::Recorder;
use crate::runs::{EarlierRuns, StoredRuns};
use crate::state::State;
use crate::store::{Store, StoredSpec};
use crate::strangers::Visitor;
use crate::{Ending, ItemResults, Job, Notify, history, journal, server, version_1};

pub enum Opened {
    /// The same job finished before, and its output is untouched. With what to tell the user.
    Finished(Box<Ending>, String),
    Ready(Master),
}

fn finished(
    job: &Job,
    stored: StoredSpec,
    comparison: Comparison,
    intent: &Intent,
    last: Epoch,
) -> Result<Opened> {
    let output = &job.spec.output.path;
    if job.options.flushes_output() {
        intent.make_durable(output)?;
    }
    stored.discard_scratch(&job.dir);
    made::sweep(&job.dir, last, true);
    let items = job.options.gathers_item_results.then(|| ItemResults::of_finished(job, &stored));
    let words = if comparison.changes.is_empty() {
        let verified = if job.options.verify && stored.conditions.is_verified { ", verified" } else { "" };
        let checked = comparison.checked();
        format!(
            "{output} is already finished{verified} and up to date (checked: {checked}); --fresh runs the job again"
        )
    } else {
        let words = format!(
            "{output} is kept as it is (--resume), although {}",
            first_few(&comparison.changes, 3, "; ")
        );
        comparison.accept(job, stored.id, last)?;
        let conditions = stored.conditions.accepting(&job.options);
        let accepted = StoredSpec::new(stored.id, &job.spec, conditions, stored.follows);
        accepted.write(&job.dir, job.options.flushes_output())?;
        words
    };
    let report =
        Report { status: JobStatus::Succeeded, ..StoredRuns::read(&job.dir, intent.epoch)?.report() };
    Ok(Opened::Finished(
        Box::new(Ending { result: Ok(()), report: Some(report), whole_job: None, remark: None, items }),
        words,
    ))
}

/// The record of a job that starts from nothing.
fn first_record(job: &Job, store: &Store, notify: &Notify) -> Result<DependencyRecord> {
    let found = job.roots.search();
    if found.is_cut_short {
        notify(
            "the command leads to more files than marla follows; a change to one of the farthest will go unnoticed",
        );
    }
    let record = DependencyRecord::salted(store.id.0).accepting(&found);
    save_record(job, store.id, store.epoch, &record).map(|()| record)
}

impl Master {
    /// `last` is the epoch whose master is known to be gone. Must be called inside a tokio runtime.
    pub fn open(job: Job, last: Epoch, notify: Notify) -> Result<Opened> {
        let new_spec = |follows| {
            let id = JobId(rand::rngs::OsRng.unwrap_err().random());
            StoredSpec::new(id, &job.spec, Conditions::default().with(&job.options), follows)
        };
        let (stored, old, comparison) = match admission::judge(&job)? {
            Verdict::Start { replaced, reason } => {
                reason.inspect(|reason| notify(&format!("running the job again from the start: {reason}")));
                (new_spec(None), replaced, None)
            }
            Verdict::Update(old, comparison, earlier) => {
                (new_spec(Some(earlier)), Some(old), Some(comparison))
            }
            Verdict::Resume(old, comparison) => {
                let conditions = old.conditions.clone().with(&job.options);
                (
                    StoredSpec::new(old.id, &job.spec, conditions, old.follows.clone()),
                    Some(old),
                    Some(comparison),
                )
            }
            Verdict::Finished(stored, comparison, intent) => {
                return finished(&job, stored, comparison, &intent, last);
            }
        };
        let (id, resumed) = (stored.id, old.as_ref().is_some_and(|old| old.id == stored.id));
        let options = &job.options;
        let pools_ranks = options.pool.as_ref().map(|pool| PoolDir::at(pool.folder.to_path_buf()).ranks());
        let ranks = options
            .ranks
            .as_deref()
            .or(pools_ranks.as_deref())
            .map(RankProfile::load)
            .transpose()?
            .unwrap_or_default();
        let placement = options.placement.as_deref().map(Placement::load).transpose()?;
        let store = Store::new(&job.dir, id, Epoch(last.0 + 1), &job.spec.output);
        let earlier_runs =
            EarlierRuns::new(&job.dir, if resumed { journal::epochs(&store.scratch) } else { Vec::new() });
        let mut memory = journal::recall(&store.scratch, id)?;
        if resumed && !stored.conditions.faults.is_empty() {
            // Each run's counts include those before it, and so replace them.
            memory.faults_fired =
                earlier_runs.folds().iter().flat_map(|run| run.current().faults_fired.clone()).collect();
        }
        let listener = Listener::bind(options.listen)?;
        let second = listener.counterpart()?;
        let plain = if listener.certificate.is_none() { &listener } else { &second };
        let page = Page { address: plain.bound, token: secret() };
        let contact = Contact {
            version: job_dir::VERSION,
            release: wire::RELEASE.into(),
            epoch: store.epoch,
            host: host_name(),
            addresses: listener.addresses.clone(),
            token: secret() + &secret(),
            certificate: listener.certificate.clone(),
            tls_on_loopback: second
                .certificate
                .clone()
                .map(|certificate| TlsPort { address: second.bound, certificate }),
            lease: options.rules.lease,
            page,
        };
        store.claim(&contact)?;
        let begin = || {
            let publisher = Publisher::take_over(&job, &store)?;
            let reads_item = comparison.as_ref().is_some_and(Comparison::reads_item);
            let record = match old.as_ref().zip(comparison) {
                Some((old, comparison)) if resumed => {
                    version_1::mark_scratch(old, &store.scratch, options.flushes_output())?;
                    comparison.accept(&job, id, last)?
                }
                // The updated job's own record must stay until the spec is replaced.
                Some((_, comparison)) => comparison.accept(&job, id, store.epoch)?,
                None => first_record(&job, &store, &notify)?,
            };
            store.prepare(&stored, old.as_ref().filter(|_| !resumed), options.flushes_output())?;
            let load = |earlier| history::load(&job.dir, earlier, reads_item).map(Arc::new);
            let history = stored.follows.as_deref().map(load).transpose()?;
            let recording = Recorder::start(&store, options.flushes_everything())?;
            store.publish(&contact).map(|()| (record, publisher, history, recording))
        };
        let (record, publisher, history, (recorder, recorder_failure)) =
            begin().inspect_err(|_| store.release())?;
        if listener.certificate.is_some() {
            // Now, since the program's file may be replaced long before a worker on another node joins.
            tokio::task::spawn_blocking(program_checksum);
        }

        let flushes =
            options.flushes_everything() || is_networked(&store.scratch) || is_networked(&store.staging);
        let began_in_version_1 = resumed && version_1::began(&store.scratch);
        let driver = Arc::new(tokio::sync::Notify::new());
        let state = State::new(
            Planner {
                job,
                store,
                stored,
                placement,
                resumed,
                earlier_runs,
                began_in_version_1,
                flushes,
                record: record.into(),
                publisher,
                history,
                inherited: Default::default(),
            },
            recorder,
            memory,
            ranks,
            notify,
            driver.clone(),
        );
        let planner = state.planner.clone();
        if resumed {
            // Now, so that neither a viewer nor the end of the job has to wait for the logs.
            let planner = planner.clone();
            tokio::task::spawn_blocking(move || _ = planner.earlier_runs.folds());
        }
        let handle = Handle::new(state, driver, contact.page.clone());
        for listener in [second, listener] {
            let routes = server::routes(handle.clone(), &contact, listener.certificate.is_some());
            tokio::spawn(
                axum::serve(listener, routes.into_make_service_with_connect_info::<Visitor>()).into_future(),
            );
        }
        Ok(Opened::Ready(Self { handle, planner, recorder_failure }))
    }
}
