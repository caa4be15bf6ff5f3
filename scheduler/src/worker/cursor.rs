//! The unstarted units of a task or a subtask, in the order in which they will start.

use std::collections::VecDeque;

use marla_common::{Unit, UnitRange, UnitSet};

/// Rising ranges, none of them empty.
#[derive(Debug, Default)]
pub struct Cursor(VecDeque<UnitRange>);

impl Cursor {
    /// MARLA's subtasks: `count` runs of units whose sizes differ by at most one, or fewer if there are fewer units.
    pub fn equal_parts(mut units: UnitSet, count: u64) -> VecDeque<Self> {
        let parts_left = (1..=count.min(units.len())).rev();
        parts_left.map(|left| Self(units.take_first(units.len().div_ceil(left)).ranges().collect())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> + '_ {
        self.0.iter().cloned().flatten()
    }

    pub fn take_next(&mut self) -> Option<Unit> {
        let range = self.0.front_mut()?;
        let unit = range.start;
        range.start += 1;
        if range.start == range.end {
            self.0.pop_front();
        }
        Some(unit)
    }

    /// Drops the units from `from` on, and returns the lowest of them.
    pub fn drop_from(&mut self, from: Unit) -> Option<Unit> {
        let place = self.0.partition_point(|range| range.end <= from);
        let start = self.0.get(place)?.start;
        self.0.truncate(place);
        if start < from {
            self.0.push_back(start..from);
        }
        Some(start.max(from))
    }
}
