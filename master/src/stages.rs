//! The stages that the master knows: asking for each to be planned, and keeping its finished units.

use std::sync::Arc;

use marla_common::counters::{Counters, add_counters};
use marla_common::events::LogEvent;
use marla_common::ranks::PlannedNode;
use marla_common::stage::{Role, Stage};
use marla_common::wire::Finished;
use marla_common::{AttemptId, NodeId, StageIndex, Unit, UnitSet};
use marla_dependencies::Moment;
use marla_job_traits::AnyStage;
use marla_report::Report;
use marla_scheduler::{Event, PlanRequest, PlannedStage};
use marla_storage::piece::Pieces;

use crate::journal::Entry;
use crate::locality::{self, Span};
use crate::planner::{Question, ReadyStage};
use crate::state::State;

pub struct KnownStage {
    pub stage: Stage,
    detail: Arc<dyn AnyStage>,
    spans: Vec<Span<NodeId>>,
    /// The units whose counters are in the report: a redo must not count them again.
    counted: UnitSet,
    has_results: bool,
    /// A master releases a stage only once. If it had to be redone after that, more trouble is likely to follow.
    was_released: bool,
}

impl State {
    pub fn describe(&self, stage: StageIndex, unit: Unit) -> String {
        self.stages[stage.index()].detail.describe(unit)
    }

    pub fn first_main_stage(&self) -> Option<StageIndex> {
        self.stages.iter().position(|known| known.stage.is_main).map(|index| StageIndex(index as u32))
    }

    pub fn keep(&mut self, index: StageIndex, node: NodeId, attempt: AttemptId, finished: &[Finished]) {
        if !std::mem::replace(&mut self.stages[index.index()].has_results, true) {
            // A log that these runs have written must be known as the job's own before they can be kept through a crash.
            // A changed program shows again at the next look, which stops the job.
            let planner = self.planner.clone();
            self.recorder.before_more(move || drop(planner.look(Moment::FirstResults)));
        }
        let (name, inputs_hash) = (self.name(node).into(), self.stages[index.index()].stage.inputs_hash);
        self.recorder.journal(&Entry::Results {
            attempt,
            stage: index,
            inputs_hash,
            node: name,
            finished: finished.into(),
        });
        self.time_units(node, index, finished);
        let KnownStage { stage, spans, counted, .. } = &mut self.stages[index.index()];
        let mut counters = Counters::new();
        for done in finished.iter().filter(|done| !done.counters.is_empty()) {
            if !counted.contains(done.unit) {
                counted.insert(done.unit);
                add_counters(&mut counters, &done.counters);
            }
        }
        let placed = finished.iter().map(|done| done.unit).filter(|_| stage.role != Role::Pinned);
        let mut log_events = locality::locate(spans, node, placed);
        log_events.extend((!counters.is_empty()).then_some(LogEvent::Counted { counters }));
        log_events.into_iter().for_each(|log_event| self.log(log_event));
    }

    /// The stage to plan next, if one is wanted and can be planned yet.
    pub fn take_question(&mut self) -> Option<Question> {
        let needs_nodes = self.planner.job.supports.planning_by_nodes;
        let request = self.question.take_if(|_| !needs_nodes || self.scheduler.has_quorum())?;
        let planned = |&node: &NodeId| {
            let name = self.name(node);
            let rack = self.planner.job.options.rack_of(name).to_owned();
            PlannedNode {
                name: name.to_owned(),
                rack,
                ranked: self.scheduler.ranked(node).unwrap_or_default(),
            }
        };
        self.scheduler.is_current(request).then(|| Question {
            request,
            finished: (0..request.stage.0).map(|stage| self.scheduler.results(StageIndex(stage))).collect(),
            released: (0..)
                .map(StageIndex)
                .zip(&self.stages)
                .filter(|(_, known)| known.was_released)
                .map(|(index, _)| index)
                .collect(),
            inputs_hash_before: self.stages.get(request.stage.index()).map(|known| known.stage.inputs_hash),
            nodes: self
                .links
                .keys()
                .filter(|&&node| needs_nodes && !self.scheduler.is_blacklisted(node))
                .map(planned)
                .collect(),
            had_stragglers: self.scheduler.had_stragglers(),
            mixed_kernels: self.fold.current().kernel == Report::MIXED_KERNELS,
        })
    }

    pub fn on_planned(
        &mut self,
        request: PlanRequest,
        ReadyStage { stage, detail, reused, spans }: ReadyStage,
    ) {
        let producers: Vec<_> = reused.nodes.iter().map(|name| self.node_id(name)).collect();
        let spans: Vec<_> = (spans.into_iter())
            .map(|span| Span {
                units: span.units,
                holders: span.holders.iter().map(|name| self.node_id(name)).collect(),
            })
            .collect();
        let planned = PlannedStage {
            deaths: self
                .memory
                .deaths
                .remove(&(request.stage, stage.inputs_hash))
                .into_iter()
                .flatten()
                .collect(),
            homes: locality::units_by_node(&spans, 0..1),
            replicas: locality::units_by_node(&spans, 1..usize::MAX),
            reused: reused
                .units
                .into_iter()
                .map(|(unit, node, kept)| (unit, producers[node as usize], kept))
                .collect(),
            released: reused.released,
            ..stage.clone().into()
        };
        match self.stages.get_mut(request.stage.index()) {
            Some(known) => {
                if known.stage.inputs_hash != stage.inputs_hash {
                    self.skipped.split_off(&(request.stage, 0));
                }
                (known.stage, known.detail, known.spans) = (stage, detail, spans);
            }
            None => {
                let counted = planned.reused.iter().map(|&(unit, ..)| unit).collect();
                self.stages.push(KnownStage {
                    stage,
                    detail,
                    spans,
                    counted,
                    has_results: false,
                    was_released: false,
                });
                if !reused.counters.is_empty() {
                    self.log(LogEvent::Counted { counters: reused.counters });
                }
            }
        }
        self.feed(Event::Planned { request, stage: planned });
    }

    /// The pieces are deleted only once the journal says so, so that a later master never takes them for damaged.
    pub fn release(&mut self, request: PlanRequest, pieces: Arc<Pieces>) {
        let (stage, known) = (pieces.stage(), &mut self.stages[pieces.stage().index()]);
        known.was_released = true;
        self.recorder.journal(&Entry::Released { stage, inputs_hash: known.stage.inputs_hash });
        let journalled = self.recorder.flush();
        // The next stage does not wait for this, since deleting waits for whatever the disk has begun to write.
        drop(
            std::thread::Builder::new().spawn(move || journalled.blocking_recv().map(|()| pieces.release())),
        );
        self.feed(Event::Released { request, stage });
    }

    /// Asks the job whether its open stage has grown, if it has one.
    pub fn look_for_new_units(&mut self) {
        let Some(index) = self.stages.iter().position(|known| known.stage.is_open) else { return };
        let KnownStage { stage, detail, .. } = &mut self.stages[index];
        if let Some(growth) = detail.growth() {
            (stage.units, stage.bytes, stage.is_open) = (growth.units, growth.bytes, growth.is_open);
            self.feed(Event::Grown { stage: StageIndex(index as u32), growth });
        }
    }
}
