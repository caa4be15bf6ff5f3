//! The master's part in the walk through the stages: it has each one planned, journals its results, and releases it.

use std::sync::Arc;

use marla_common::events::LogEvent;
use marla_common::ranks::PlannedNode;
use marla_common::wire::Finished;
use marla_common::{AttemptId, NodeId, StageIndex};
use marla_dependencies::Moment;
use marla_scheduler::{Event, PlanRequest, PlannedStage};
use marla_storage::piece::Pieces;

use crate::history::Inherited;
use crate::journal::Entry;
use crate::locality::{self, Span};
use crate::planner::{Question, ReadyStage};
use crate::state::State;

impl State {
    /// Journals results that the scheduler has accepted, or hands them over if they are values.
    pub fn keep(&mut self, stage: StageIndex, node: NodeId, attempt: AttemptId, finished: &[Finished]) {
        self.update_timesheet(node, |sheet, now| sheet.add_units(node, now, stage, finished));
        if let Some(exchange) = &self.planner.job.exchange {
            for done in finished {
                done.value.iter().for_each(|value| exchange.on_result(done.unit, value.clone()));
            }
            return;
        }
        if !self.stages.has_results(stage) {
            // These runs may have written a file that their command names, such as a log. That file must be recorded as
            // the job's own before the runs are journalled, or a resume after a crash would take it for a change. If
            // the look finds a changed program instead, the next look finds it again and stops the job.
            let planner = self.planner.clone();
            self.recorder.before_more(move || drop(planner.look(Moment::FirstResults)));
        }
        let (name, inputs_hash) = (self.name(node).into(), self.stages[stage].inputs_hash);
        self.recorder.journal(&Entry::Results {
            stage,
            inputs_hash,
            node: name,
            attempt,
            finished: finished.into(),
        });
        if self.planner.job.makes.is_some() && stage == self.planner.stored.item_stage() {
            self.planner.publisher.add(finished.iter().map(|done| done.unit), attempt);
        }
        self.stages.note_results(stage, node, finished).into_iter().for_each(|event| self.log(event));
    }

    /// The stage to plan next, if one is wanted and can be planned yet.
    pub fn take_question(&mut self) -> Option<Question> {
        let needs_nodes = self.planner.job.supports.planning_by_nodes;
        let request = self.plan_request.take_if(|_| !needs_nodes || self.scheduler.has_quorum())?;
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
            released: self.stages.released(),
            inputs_hash_before: self.stages.get(request.stage).map(|stage| stage.inputs_hash),
            nodes: self
                .roster
                .links()
                .keys()
                .filter(|&&node| needs_nodes && !self.scheduler.is_blacklisted(node))
                .map(planned)
                .collect(),
            had_stragglers: self.scheduler.had_stragglers(),
            had_repeats: self.scheduler.had_repeats(),
        })
    }

    pub fn on_planned(
        &mut self,
        request: PlanRequest,
        ReadyStage { stage, detail, reused, inherited, spans, outline }: ReadyStage,
    ) {
        if let Some(stages) = outline {
            self.log(LogEvent::Outlined { stages });
        }
        if let Some(inherited) = inherited {
            for Inherited { node, attempt, finished } in &inherited {
                self.recorder.journal(&Entry::Results {
                    stage: request.stage,
                    inputs_hash: stage.inputs_hash,
                    node: (**node).into(),
                    attempt: *attempt,
                    finished: finished.into(),
                });
            }
            let items = inherited.iter().flat_map(|runs| &runs.finished).map(|done| done.unit);
            self.planner.inherited.get_or_init(|| items.collect());
        }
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
        if self.stages.get(request.stage).is_none() && !reused.counters.is_empty() {
            self.log(LogEvent::Counted { counters: reused.counters });
        }
        self.stages.put(
            request.stage,
            (stage, detail),
            spans,
            planned.reused.iter().map(|&(unit, ..)| unit).collect(),
        );
        self.feed(Event::Planned { request, stage: planned });
    }

    /// The pieces are deleted only once the journal says so, so that a later master never takes them for damaged.
    pub fn release(&mut self, request: PlanRequest, pieces: Arc<Pieces>) {
        let stage = pieces.stage();
        tracing::debug!(stage = stage.0, "releasing the pieces");
        self.stages.note_release(stage);
        self.recorder.journal(&Entry::Released { stage, inputs_hash: self.stages[stage].inputs_hash });
        let (journalled, planner) = (self.recorder.flush(), self.planner.clone());
        let delete = move || {
            // A master that has taken over knows nothing of this release, and may still need the pieces.
            if journalled.blocking_recv() == Ok(true) && !planner.store.is_deposed() {
                pieces.release();
            }
        };
        // The next stage does not wait for this, since deleting waits for whatever the disk has begun to write.
        drop(std::thread::Builder::new().spawn(delete));
        self.feed(Event::Released { request, stage });
    }

    pub fn tell_exchange_of_slots(&self) {
        if let Some(exchange) = &self.planner.job.exchange {
            let slots = self.roster.links().values().map(|link| u64::from(link.slots)).sum();
            let (slots, expects_more) =
                self.pool_slots.unwrap_or((slots, !self.roster.starting().is_empty()));
            exchange.on_slots(slots, expects_more);
        }
    }

    pub fn look_for_new_units(&mut self) {
        if let Some((stage, growth)) = self.stages.poll_open_stage() {
            self.feed(Event::Grown { stage, growth });
        }
    }
}
