//! The stages that the master knows: asking for each to be planned, and keeping its finished units.

use marla_common::counters::{Counters, add_counters};
use marla_common::events::LogEvent;
use marla_common::ranks::PlannedNode;
use marla_common::stage::{Role, Stage};
use marla_common::wire::Finished;
use marla_common::{NodeId, StageIndex, Unit, UnitSet};
use marla_dependencies::Moment;
use marla_report::Report;
use marla_scheduler::{Event, PlanRequest, PlannedStage};

use crate::journal::Entry;
use crate::locality::{self, Span};
use crate::planner::{Question, Reused};
use crate::state::State;

pub struct KnownStage {
    pub stage: Stage,
    spans: Vec<Span<NodeId>>,
    /// The units whose counters are in the report: a redo must not count them again.
    counted: UnitSet,
    has_results: bool,
}

impl State {
    pub fn describe(&self, stage: StageIndex, unit: Unit) -> String {
        self.planner.job.plan.describe(&self.stages[stage.index()].stage, unit)
    }

    pub fn keep(&mut self, index: StageIndex, node: NodeId, finished: &[Finished]) {
        if !std::mem::replace(&mut self.stages[index.index()].has_results, true) {
            // A log that these runs have written must be known as the job's own before they can be kept through a crash.
            // A changed program shows again at the next look, which stops the job.
            let planner = self.planner.clone();
            self.recorder.before_more(move || drop(planner.look(Moment::FirstResults)));
        }
        let (name, inputs_hash) = (self.name(node).into(), self.stages[index.index()].stage.inputs_hash);
        self.recorder.journal(&Entry::Units {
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
        let needs_nodes = self.planner.job.plan.needs_nodes();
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
            finished: (0..request.stage.0).map(|stage| self.scheduler.pieces(StageIndex(stage))).collect(),
            before: self.stages.get(request.stage.index()).map(|known| known.stage.clone()),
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
        stage: Stage,
        reused: Reused,
        spans: Vec<Span<String>>,
    ) {
        if !self.scheduler.is_current(request) {
            return;
        }
        let producers: Vec<_> = reused.nodes.iter().map(|name| self.node_id(name)).collect();
        let spans: Vec<_> = (spans.into_iter())
            .map(|span| Span {
                units: span.units,
                holders: span.holders.iter().map(|name| self.node_id(name)).collect(),
            })
            .collect();
        let planned = PlannedStage {
            name: stage.name.clone(),
            units: stage.units,
            bytes: stage.bytes,
            role: stage.role,
            inputs_hash: stage.inputs_hash,
            may_skip: stage.may_skip,
            deaths: self
                .memory
                .deaths
                .remove(&(request.stage, stage.inputs_hash))
                .into_iter()
                .flatten()
                .collect(),
            homes: locality::lanes(&spans, 0..1),
            replicas: locality::lanes(&spans, 1..usize::MAX),
            reused: reused
                .units
                .into_iter()
                .map(|(unit, node, piece)| (unit, producers[node as usize], piece))
                .collect(),
        };
        match self.stages.get_mut(request.stage.index()) {
            Some(known) => {
                if known.stage.inputs_hash != stage.inputs_hash {
                    self.skipped.split_off(&(request.stage, 0));
                }
                (known.stage, known.spans) = (stage, spans);
            }
            None => {
                let counted = planned.reused.iter().map(|&(unit, ..)| unit).collect();
                self.stages.push(KnownStage { stage, spans, counted, has_results: false });
                if !reused.counters.is_empty() {
                    self.log(LogEvent::Counted { counters: reused.counters });
                }
            }
        }
        self.feed(Event::Planned { request, stage: planned });
    }
}
