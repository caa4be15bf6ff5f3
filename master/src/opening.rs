//! Opening a job directory: claim it, and start to serve.

use std::sync::Arc;

use marla_common::contact::{Contact, Page};
use marla_common::events::JobStatus;
use marla_common::placement::Placement;
use marla_common::ranks::RankProfile;
use marla_common::report::{Fold, Report};
use marla_common::system::host_name;
use marla_common::{Epoch, JobId, Result, fs, job_dir, wire};
use rand::{Rng, TryRngCore};

use crate::admission::{self, Verdict};
use crate::driver::Master;
use crate::handle::Handle;
use crate::listener::Listener;
use crate::planner::Planner;
use crate::recorder::Recorder;
use crate::state::State;
use crate::store::Store;
use crate::{Job, Notify, journal, secret, server};

pub enum Opened {
    /// The same job finished before, and its output is untouched.
    Finished(Box<Report>),
    Ready(Master),
}

impl Master {
    /// `last` is the epoch whose master is known to be gone. Must be called inside a tokio runtime.
    pub fn open(job: Job, last: Epoch, notify: Notify) -> Result<Opened> {
        let (id, resumed, replaced) = match admission::judge(&job)? {
            Verdict::Start(replaced) => (JobId(rand::rngs::OsRng.unwrap_err().random()), false, replaced),
            Verdict::Resume(stored) => (stored.id, true, None),
            Verdict::Finished(stored, epoch) => {
                stored.discard_scratch(&job.dir);
                let fold = Fold::of_log(&fs::read_if_present(&job.dir.events(epoch))?.unwrap_or_default())?;
                return Ok(Opened::Finished(Box::new(Report {
                    status: JobStatus::Succeeded,
                    ..fold.report(fold.latest())
                })));
            }
        };
        let options = &job.options;
        let ranks = options.ranks.as_deref().map(RankProfile::load).transpose()?.unwrap_or_default();
        let placement = options.placement.as_deref().map(Placement::load).transpose()?;
        let store = Store::new(&job.dir, id, Epoch(last.0 + 1), &job.spec.output);
        let memory = journal::recall(&store.scratch, id)?;
        let listener = Listener::bind(options.listen)?;
        // No browser trusts the job's certificate, so the page is always on loopback, and reached by a tunnel.
        let for_page = listener.certificate.is_some().then(|| Listener::bind(None)).transpose()?;
        let page = Page { address: for_page.as_ref().unwrap_or(&listener).bound, token: secret() };
        let contact = Contact {
            version: job_dir::VERSION,
            release: wire::RELEASE.into(),
            epoch: store.epoch,
            host: host_name(),
            addresses: listener.addresses.clone(),
            token: secret() + &secret(),
            certificate: listener.certificate.clone(),
            lease: options.rules.lease,
            page,
        };
        store.claim(&contact)?;
        let prepared = store.prepare(&job.spec, replaced.as_ref(), options.sync);
        let recording = prepared.and_then(|()| Recorder::start(&store, options.sync));
        let (recorder, recorder_failure) = recording
            .and_then(|recording| store.publish(&contact).map(|()| recording))
            .inspect_err(|_| store.release())?;
        let driver = Arc::new(tokio::sync::Notify::new());
        let state = State::new(
            Planner { job, store, placement, resumed },
            recorder,
            memory,
            ranks,
            notify,
            driver.clone(),
        );
        let planner = state.planner.clone();
        let handle = Handle::new(state, driver, contact.page.clone());
        let routes = server::routes(handle.clone(), &contact);
        for listener in for_page.into_iter().chain([listener]) {
            tokio::spawn(axum::serve(listener, routes.clone()).into_future());
        }
        Ok(Opened::Ready(Self { handle, planner, recorder_failure }))
    }
}
