//! When the units that a node is running have started. The event log does not say, but it follows from the rule that a
//! slot starts a unit as soon as it is free and the node holds one. Units are taken to end in the order of their starts.

use std::collections::VecDeque;

/// With more, neighbours are merged, so a node with many cores costs no more than one with few.
const MOST_BUNCHES: usize = 8;

/// Units that started together.
#[derive(Clone, Copy)]
pub struct Bunch {
    pub start: f64,
    pub units: u64,
}

#[derive(Clone, Default)]
pub struct RunningUnits {
    pub slots: u64,
    /// The unfinished units of the node's attempts, started or not.
    pub held: u64,
    /// Oldest first.
    bunches: VecDeque<Bunch>,
}

impl RunningUnits {
    pub fn bunches(&self) -> impl Iterator<Item = Bunch> {
        self.bunches.iter().copied()
    }

    pub fn count(&self) -> u64 {
        self.bunches().map(|bunch| bunch.units).sum()
    }

    /// Removes the oldest, up to this many.
    pub fn take(&mut self, mut units: u64) -> Vec<Bunch> {
        let mut taken = Vec::new();
        while let Some(oldest) = self.bunches.front_mut().filter(|_| units > 0) {
            let part = oldest.units.min(units);
            taken.push(Bunch { units: part, ..*oldest });
            (oldest.units, units) = (oldest.units - part, units - part);
            if oldest.units == 0 {
                self.bunches.pop_front();
            }
        }
        taken
    }

    /// Starts or drops units, until as many run as there are slots and units for.
    pub fn settle(&mut self, now: f64) {
        let (running, wanted) = (self.count(), self.held.min(self.slots));
        self.take(running.saturating_sub(wanted));
        if wanted > running {
            self.bunches.push_back(Bunch { start: now, units: wanted - running });
        }
        if self.bunches.len() > MOST_BUNCHES {
            self.merge_closest();
        }
    }

    /// The merged start is the mean, so the sum of the units' ages stays the same.
    fn merge_closest(&mut self) -> Option<()> {
        let gap = |place: &usize| self.bunches[*place].start - self.bunches[place - 1].start;
        let place = (1..self.bunches.len()).min_by(|a, b| gap(a).total_cmp(&gap(b)))?;
        let (later, earlier) = (self.bunches.remove(place)?, &mut self.bunches[place - 1]);
        earlier.units += later.units;
        earlier.start += (later.start - earlier.start) * later.units as f64 / earlier.units as f64;
        Some(())
    }
}
