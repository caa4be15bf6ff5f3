//! Asks the job for its next step. For a stage, it also finds what earlier masters finished, and writes the manifest.
//!
//! All of this may wait for the file server, so it runs beside the serving thread.

use std::sync::{Arc, Mutex, OnceLock};

use marla_common::ranks::PlannedNode;
use marla_common::stage::{Foreseen, Stage};
use marla_common::unit_result::KeptResult;
use marla_common::{Result, StageIndex, UnitSet};
use marla_dependencies::DependencyRecord;
use marla_job_traits::{AnyStage, History, Manifest, PlanContext, Staged, Step};
use marla_scheduler::PlanRequest;
use marla_storage::piece::Pieces;
use marla_storage::placement::Placement;

use crate::Job;
use crate::history::{self, Inherited};
use crate::locality::{self, Span};
use crate::made::Publisher;
use crate::reuse::Reused;
use crate::runs::EarlierRuns;
use crate::store::{Store, StoredSpec};

pub struct Planner {
    pub job: Job,
    pub store: Store,
    pub stored: StoredSpec,
    pub placement: Option<Placement>,
    pub resumed: bool,
    pub earlier_runs: EarlierRuns,
    pub began_in_version_1: bool,
    /// Whether workers must flush what they write before they report it.
    pub flushes: bool,
    /// What the job's result depends on, as it was last seen.
    pub record: Mutex<DependencyRecord>,
    pub publisher: Publisher,
    pub history: Option<Arc<History>>,
    /// The items whose earlier runs this master has kept, once it has given them to the journal.
    pub inherited: OnceLock<UnitSet>,
}

/// A copy of what the planner needs from the master's state, so that it does not hold the lock.
pub struct Question {
    pub request: PlanRequest,
    pub finished: Vec<Arc<Vec<KeptResult>>>,
    pub released: Vec<StageIndex>,
    /// The hash of the stage's inputs when it was last planned, if it has been.
    pub inputs_hash_before: Option<u64>,
    pub nodes: Vec<PlannedNode>,
    pub had_stragglers: bool,
    pub had_repeats: bool,
}

pub enum Answer {
    Run(Box<ReadyStage>),
    Release(Arc<Pieces>),
    Commit(Staged),
}

/// A stage whose manifest is written.
pub struct ReadyStage {
    pub stage: Stage,
    pub detail: Arc<dyn AnyStage>,
    pub reused: Reused,
    /// Set for the items of an update. These runs are among the reused ones, and are not in the journal yet.
    pub inherited: Option<Vec<Inherited>>,
    pub spans: Vec<Span<String>>,
    /// Set for the first stage.
    pub outline: Option<Vec<Foreseen>>,
}

impl Planner {
    pub fn answer(&self, question: Question) -> Result<Answer> {
        let Question { request, finished, released, inputs_hash_before, nodes, had_stragglers, had_repeats } =
            question;
        let Self { job, store, .. } = self;
        let pieces = |(index, results)| Arc::new(Pieces::new(StageIndex(index), &store.scratch, results));
        let context = PlanContext {
            finished: (0..).zip(finished).map(pieces).collect(),
            released,
            staging: store.staging.clone(),
            scratch: store.scratch.clone(),
            options: job.options.clone(),
            job: store.id,
            epoch: store.epoch,
            nodes,
            // An earlier master's workers are not known to have stopped.
            had_stragglers: had_stragglers || self.resumed,
            had_repeats: had_repeats || self.resumed,
            resumed: self.resumed,
            began_in_version_1: self.began_in_version_1,
            history: self.history.clone(),
        };
        let (stage, detail) = match job.plan.clone().next_step(&context)? {
            Step::Run(stage, detail) => (stage, detail),
            Step::Release(stage) => return Ok(Answer::Release(context.finished[stage.index()].clone())),
            Step::Done(staged) => return Ok(Answer::Commit(staged)),
        };
        let is_new = inputs_hash_before != Some(stage.inputs_hash);
        let has_items = request.stage == self.stored.item_stage();
        let mut reused = if self.resumed && is_new {
            let makes = job.makes.as_deref().filter(|_| has_items);
            Reused::from_journals(store, &context, &stage, &*detail, makes)?
        } else {
            Reused::default()
        };
        let mut inherited = None;
        if is_new && has_items {
            inherited = self.inherit(&context, &mut reused)?;
            let mut due = UnitSet::from(0..stage.units);
            due.subtract(&reused.unit_set());
            self.publisher.expect(self, due)?;
        }
        let spans = locality::spans(&job.spec, self.placement.as_ref(), &stage, &*detail);
        Manifest::new(&job.spec, &job.options, &stage, &*detail, &store.staging)
            .write(&store.dir.manifest(store.id, store.epoch, request.serial), &context.finished)?;
        let outline = context.finished.is_empty().then(|| job.plan.foreseen_stages(&context));
        Ok(Answer::Run(Box::new(ReadyStage { stage, detail, reused, inherited, spans, outline })))
    }

    /// Adds the runs that an update keeps, for the items that this job has not finished itself.
    fn inherit(&self, context: &PlanContext, reused: &mut Reused) -> Result<Option<Vec<Inherited>>> {
        let (Some(updates), Some(history)) = (&self.job.updates, &self.history) else { return Ok(None) };
        let (kept, finished) = (updates.kept(&context.finished[0])?, reused.unit_set());
        let inherited =
            history::inherit(history, kept.into_iter().filter(|run| !finished.contains(run.item)));
        inherited.iter().for_each(|runs| reused.add(runs));
        Ok(Some(inherited))
    }
}
