//! The units that have failed, each with its name and all its tries.

use std::collections::BTreeMap;
use std::sync::Arc;

use marla_common::events::LogEvent;
use marla_common::{StageIndex, Unit};
use serde::{Deserialize, Serialize};

use crate::{NodeReport, StageReport};

/// The limits keep the report small. Room is left for the units that were given up, which matter most.
const MOST_WITH_STDERR: usize = 1000;
const MOST_WITH_RETRIED: usize = 10_000;
const MOST: usize = 20_000;
/// An outage, or `--attempts`, may give one unit any number of tries.
const MOST_NODES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedUnitReport {
    pub stage: String,
    pub name: String,
    pub failures: u64,
    /// The first few nodes that it failed on.
    pub nodes: Vec<String>,
    /// The latest.
    pub cause: String,
    pub given_up: bool,
}

impl FailedUnitReport {
    fn note_node(&mut self, name: &str) {
        if self.nodes.len() < MOST_NODES && self.nodes.iter().all(|known| known != name) {
            self.nodes.push(name.to_owned());
        }
    }
}

/// In the order of the job's units. Copies share the list until one of them changes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<FailedUnitReport>", into = "Vec<FailedUnitReport>")]
pub struct FailedUnits(Arc<BTreeMap<(StageIndex, Unit), Arc<FailedUnitReport>>>);

impl From<Vec<FailedUnitReport>> for FailedUnits {
    fn from(list: Vec<FailedUnitReport>) -> Self {
        Self(Arc::new((0..).zip(list).map(|(place, it)| ((StageIndex(0), place), it.into())).collect()))
    }
}

impl From<FailedUnits> for Vec<FailedUnitReport> {
    fn from(units: FailedUnits) -> Self {
        units.0.values().map(|it| (**it).clone()).collect()
    }
}

impl FailedUnits {
    /// Adds the failures of earlier runs. A resumed job tries those units again.
    pub(super) fn put_before(&mut self, earlier: Self) {
        let units = Arc::make_mut(&mut self.0);
        for (&key, before) in earlier.0.iter() {
            if let Some(same) = units.get_mut(&key) {
                let same = Arc::make_mut(same);
                same.failures += before.failures;
                before.nodes.iter().for_each(|node| same.note_node(node));
            } else if units.len() < MOST {
                units.insert(key, FailedUnitReport { given_up: false, ..(**before).clone() }.into());
            }
        }
    }

    pub(super) fn add(&mut self, log_event: &LogEvent, stages: &[StageReport], nodes: &[NodeReport]) {
        let LogEvent::UnitFailed { stage, unit, name, node, cause } = log_event else { return };
        let (key, listed, given_up) = ((*stage, *unit), self.0.len(), node.is_none());
        let has_room = self.0.contains_key(&key) || listed < if given_up { MOST } else { MOST_WITH_RETRIED };
        let Some(stage) = stages.get(stage.index()).filter(|_| has_room) else { return };
        let new = || FailedUnitReport { stage: stage.name.clone(), name: name.clone(), ..Default::default() };
        let failed = Arc::make_mut(Arc::make_mut(&mut self.0).entry(key).or_insert_with(|| new().into()));
        failed.given_up = given_up;
        failed.cause =
            if listed <= MOST_WITH_STDERR { cause } else { cause.lines().next().unwrap_or("") }.into();
        if let Some(node) = node.and_then(|node| nodes.get(node.index())) {
            failed.failures += 1;
            failed.note_node(&node.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use marla_common::NodeId;

    use super::*;

    #[test]
    fn the_list_is_bounded_and_retried_units_leave_room_for_those_given_up() {
        let (mut failed, stages, nodes) =
            (FailedUnits::default(), [Default::default()], [Default::default()]);
        for (units, node) in [(0..30_000, Some(NodeId(0))), (25_000..50_000, None)] {
            for unit in units {
                let (stage, name, cause) = (StageIndex(0), unit.to_string(), "why\nstderr".into());
                failed.add(&LogEvent::UnitFailed { stage, unit, name, node, cause }, &stages, &nodes);
            }
        }
        let list = Vec::from(failed);
        assert_eq!((list.len(), list.iter().filter(|it| it.given_up).count()), (20_000, 10_000));
        assert_eq!([&list[0].cause, &list[19_999].cause], ["why\nstderr", "why"]);
    }
}
