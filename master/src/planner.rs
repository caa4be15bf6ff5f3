//! Asks the job for its next stage, finds what earlier masters finished of it, and writes its manifest.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use marla_common::counters::{Counters, add_counters};
use marla_common::piece::Piece;
use marla_common::ranks::PlannedNode;
use marla_common::stage::Stage;
use marla_common::text::OsText;
use marla_common::{Result, StageIndex, Unit};
use marla_dependencies::Record;
use marla_job_traits::{Manifest, PlanContext, Step};
use marla_scheduler::PlanRequest;
use marla_storage::piece::Pieces;
use marla_storage::placement::Placement;

use crate::locality::{self, Span};
use crate::store::Store;
use crate::{Job, journal};

pub struct Planner {
    pub job: Job,
    pub store: Store,
    pub placement: Option<Placement>,
    pub resumed: bool,
    /// What the job's result depends on, as it was last seen.
    pub record: Mutex<Record>,
}

pub struct Question {
    pub request: PlanRequest,
    pub finished: Vec<Arc<Vec<Piece>>>,
    /// The stage as it was last planned, if it has been.
    pub before: Option<Stage>,
    pub nodes: Vec<PlannedNode>,
    pub had_stragglers: bool,
    pub mixed_kernels: bool,
}

pub enum Answer {
    Run { stage: Stage, reused: Reused, spans: Vec<Span<String>> },
    Commit(String),
}

#[derive(Default)]
pub struct Reused {
    pub nodes: Vec<String>,
    /// Each with its node's place in `nodes`.
    pub units: Vec<(Unit, u32, Piece)>,
    pub counters: Counters,
}

impl Planner {
    pub fn answer(&self, question: Question) -> Result<Answer> {
        let Question { request, finished, before, nodes, had_stragglers, mixed_kernels } = question;
        let (Job { spec, options, plan, .. }, store) = (&self.job, &self.store);
        let pieces = |(index, pieces)| Arc::new(Pieces::new(StageIndex(index), &store.scratch, pieces));
        let context = PlanContext {
            finished: (0..).zip(finished).map(pieces).collect(),
            staging: store.staging.clone(),
            scratch: store.scratch.clone(),
            options: options.clone(),
            nodes,
            // An earlier master's workers are not known to have stopped, nor what they ran on.
            had_stragglers: had_stragglers || self.resumed,
            mixed_kernels: mixed_kernels || self.resumed,
        };
        let stage = match plan.next(&context)? {
            Step::Run(stage) => stage,
            Step::Commit(name) => return Ok(Answer::Commit(name)),
        };
        let is_new = before.is_none_or(|before| before.inputs_hash != stage.inputs_hash);
        let reused = if self.resumed && is_new {
            self.reuse(&context, request.stage, &stage)?
        } else {
            Reused::default()
        };
        let spans = locality::spans(&self.job, self.placement.as_ref(), &stage);
        let staging = OsText::new(&store.staging);
        let manifest = Manifest { job: spec.clone(), options: options.clone(), stage, staging };
        let reads = manifest.stage.reads.map_or(&[][..], |read| context.finished[read.index()].all());
        manifest.write(&store.dir.manifest(store.id, store.epoch, request.serial), reads)?;
        Ok(Answer::Run { stage: manifest.stage, reused, spans })
    }

    fn reuse(&self, context: &PlanContext, index: StageIndex, stage: &Stage) -> Result<Reused> {
        let Store { scratch, id, epoch, .. } = &self.store;
        let mut pieces = vec![Piece::default(); stage.units as usize];
        let mut producers = vec![0; stage.units as usize];
        let (mut places, mut reused, mut counters) = (HashMap::new(), Reused::default(), BTreeMap::new());
        journal::replay_stage(scratch, (*id, *epoch), (index, stage.inputs_hash), |node, done| {
            if done.unit >= stage.units {
                return;
            }
            if !places.contains_key(node) {
                places.insert(node.to_owned(), reused.nodes.len() as u32);
                reused.nodes.push(node.to_owned());
            }
            (pieces[done.unit as usize], producers[done.unit as usize]) = (done.piece, places[node]);
            if !done.counters.is_empty() {
                counters.insert(done.unit, done.counters);
            }
        })?;
        let pieces = Pieces::new(index, scratch, Arc::new(pieces));
        for unit in self.sound_units(context, stage, &pieces) {
            reused.units.push((unit, producers[unit as usize], pieces.all()[unit as usize]));
            counters.get(&unit).inspect(|counters| add_counters(&mut reused.counters, counters));
        }
        Ok(reused)
    }

    fn sound_units(&self, context: &PlanContext, stage: &Stage, pieces: &Pieces) -> Vec<Unit> {
        let journalled: Vec<Unit> =
            (0..stage.units).filter(|&unit| !pieces.all()[unit as usize].is_missing()).collect();
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let is_sound = |unit: &Unit| self.job.plan.is_sound(context, stage, *unit, pieces);
        std::thread::scope(|scope| {
            let shares = journalled.chunks(journalled.len().div_ceil(threads).max(1));
            let checks: Vec<_> = shares
                .map(|share| scope.spawn(|| share.iter().copied().filter(is_sound).collect::<Vec<_>>()))
                .collect();
            checks.into_iter().flat_map(|check| check.join().unwrap_or_default()).collect()
        })
    }
}
