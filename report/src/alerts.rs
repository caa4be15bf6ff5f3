//! What a running job should be watched for: outages, and runs that take far longer than their peers.

use std::collections::HashMap;

use marla_common::events::LogEvent;
use marla_common::text::{counted, seconds};
use marla_common::{AttemptId, Unit};
use serde::{Deserialize, Serialize};

/// No more long runs are listed. A list whose items grow in size may have very many, and the first ones say enough.
const MOST_LONG_RUNS: usize = 100;

/// A time in which many nodes failed at once, and were held back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutageReport {
    pub start: f64,
    pub end: Option<f64>,
    pub nodes: u32,
    pub cause: String,
    /// Whether runs succeeded again before the job gave up waiting.
    pub recovered: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LongRunReport {
    pub unit: String,
    pub node: String,
    pub start: f64,
    pub end: Option<f64>,
    /// The seconds of the longest run in its stage that had finished when this one was reported.
    pub longest_peer: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Alerts {
    #[serde(default)]
    pub outages: Vec<OutageReport>,
    #[serde(default)]
    pub long_runs: Vec<LongRunReport>,
    /// For each long run that has not ended, its index in `long_runs`.
    #[serde(skip)]
    running: HashMap<(AttemptId, Unit), usize>,
}

impl OutageReport {
    pub fn words(nodes: u32, cause: &str) -> String {
        let nodes =
            if nodes > 1 { format!(" on {} at once", counted(nodes.into(), "node")) } else { String::new() };
        let cause = cause.lines().next().unwrap_or_default();
        format!("runs that used to succeed are failing{nodes}: {cause}")
    }
}

impl LongRunReport {
    pub fn words(unit: &str, node: &str, age: f64, longest_peer: f64) -> String {
        let (age, peer) = (seconds(age), seconds(longest_peer));
        format!("{unit} has been running on {node} for {age}, and no other took more than {peer}")
    }
}

impl Alerts {
    /// `node_of` names the node of a running attempt.
    pub(super) fn add(
        &mut self,
        time: f64,
        log_event: &LogEvent,
        node_of: impl Fn(AttemptId) -> Option<String>,
    ) {
        match *log_event {
            LogEvent::OutageBegan { nodes, ref cause } => self.outages.push(OutageReport {
                start: time,
                end: None,
                nodes,
                cause: cause.clone(),
                recovered: false,
            }),
            LogEvent::OutageEnded { recovered } => self.end_outage(time, recovered),
            LogEvent::LongRun { attempt, unit, ref name, seconds, longest_peer } => {
                if let Some(node) = node_of(attempt).filter(|_| self.long_runs.len() < MOST_LONG_RUNS) {
                    self.running.insert((attempt, unit), self.long_runs.len());
                    let (unit, start) = (name.clone(), time - seconds);
                    self.long_runs.push(LongRunReport { unit, node, start, end: None, longest_peer });
                }
            }
            LogEvent::LongRunEnded { attempt, unit } => self.end_runs(time, |run| run == (attempt, unit)),
            LogEvent::Ended { attempt, .. } => self.end_runs(time, |(of, _)| of == attempt),
            LogEvent::Over { .. } => {
                self.end_outage(time, false);
                self.end_runs(time, |_| true);
            }
            _ => {}
        }
    }

    fn end_outage(&mut self, time: f64, recovered: bool) {
        if let Some(outage) = self.outages.last_mut().filter(|outage| outage.end.is_none()) {
            (outage.end, outage.recovered) = (Some(time), recovered);
        }
    }

    fn end_runs(&mut self, time: f64, has_ended: impl Fn((AttemptId, Unit)) -> bool) {
        for (_, place) in self.running.extract_if(|run, _| has_ended(*run)) {
            self.long_runs[place].end = Some(time);
        }
    }

    /// A line for each outage and long run that has not ended, `now` seconds into the job.
    pub fn current(&self, now: f64) -> Vec<String> {
        let outages = self.outages.iter().filter(|outage| outage.end.is_none());
        let runs = self.long_runs.iter().filter(|run| run.end.is_none());
        (outages.map(|outage| OutageReport::words(outage.nodes, &outage.cause)))
            .chain(
                runs.map(|run| LongRunReport::words(&run.unit, &run.node, now - run.start, run.longest_peer)),
            )
            .collect()
    }
}
