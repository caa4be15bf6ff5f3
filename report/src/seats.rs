//! How many cores a job should have had, and whose absence left them missing.
//!
//! The job has a seat for each slot that it has had at once. A slot that goes leaves its seat empty, until any other
//! takes it. The slots of an allocation that is to follow another stand beside the seats until their forerunners go, so
//! the overlap does not make the job seem short of workers before and after.

use std::collections::BTreeMap;

use marla_common::NodeId;
use marla_common::occupancy::{BySetback, Setback};

/// The seats that one node has left empty.
#[derive(Clone, Copy)]
struct Vacancy {
    seats: u64,
    since: f64,
    /// `None` if it is nobody's fault, as when a pool has taken the slots back.
    setback: Option<Setback>,
}

/// Times are core-seconds, unless they say otherwise.
#[derive(Clone, Default)]
pub struct Seats {
    /// The second up to which they are counted.
    until: f64,
    /// How many there are, the most nodes that have filled them, and the second at which the last seat was added.
    pub count: u64,
    pub most_nodes: u64,
    pub complete_at: f64,
    /// The slots that the job has now, and how many of those are successors without a seat.
    pub taken: u64,
    standing: u64,
    nodes: u64,
    vacancies: BTreeMap<NodeId, Vacancy>,
    /// Time before a seat's first slot came.
    pub late: f64,
    /// Time in which a seat was empty after that.
    pub empty_time: f64,
    /// The part of it that setbacks have caused, without the vacancies that still last.
    missed: BTreeMap<NodeId, BySetback<f64>>,
}

impl Seats {
    pub fn advance(&mut self, now: f64) {
        self.empty_time += (self.count + self.standing - self.taken) as f64 * (now - self.until);
        self.until = now;
    }

    /// The node's slots have grown from `before` to `after`.
    pub fn take(&mut self, node: NodeId, before: u64, after: u64, is_successor: bool) {
        self.taken += after - before;
        self.nodes += after.min(1) - before.min(1);
        let mut unseated = after - before;
        while unseated > 0
            && let Some((&owner, _)) =
                self.vacancies.get_key_value(&node).or_else(|| self.vacancies.first_key_value())
            && let Some(mut vacancy) = self.close(owner)
        {
            let filled = vacancy.seats.min(unseated);
            (vacancy.seats, unseated) = (vacancy.seats - filled, unseated - filled);
            if vacancy.seats > 0 {
                self.vacancies.insert(owner, vacancy);
            }
        }
        if is_successor && self.count > 0 {
            self.standing += unseated;
        } else if unseated > 0 {
            self.late += unseated as f64 * self.until;
            (self.count, self.complete_at) = (self.count + unseated, self.until);
        }
        if self.standing == 0 {
            self.most_nodes = self.most_nodes.max(self.nodes);
        }
    }

    /// The node's slots have shrunk from `before` to `after`.
    pub fn leave(&mut self, node: NodeId, before: u64, after: u64, setback: Option<Setback>) {
        self.taken -= before - after;
        self.nodes -= before.min(1) - after.min(1);
        let succeeded = self.standing.min(before - after);
        self.standing -= succeeded;
        if before - after > succeeded {
            let seats = before - after - succeeded + self.close(node).map_or(0, |vacancy| vacancy.seats);
            self.vacancies.insert(node, Vacancy { seats, since: self.until, setback });
        }
    }

    /// Removes the node's vacancy, and accounts for it up to now.
    fn close(&mut self, node: NodeId) -> Option<Vacancy> {
        let vacancy = self.vacancies.remove(&node)?;
        self.missed.insert(node, self.missed_with(node, Some(&vacancy)));
        Some(Vacancy { since: self.until, ..vacancy })
    }

    /// The time for which the node's setbacks have left seats empty.
    pub fn missed(&self, node: NodeId) -> BySetback<f64> {
        self.missed_with(node, self.vacancies.get(&node))
    }

    fn missed_with(&self, node: NodeId, vacancy: Option<&Vacancy>) -> BySetback<f64> {
        let mut missed = self.missed.get(&node).copied().unwrap_or_default();
        if let Some(&Vacancy { seats, since, setback: Some(setback) }) = vacancy {
            missed[setback as usize] += seats as f64 * (self.until - since);
        }
        missed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NODES: [NodeId; 3] = [NodeId(0), NodeId(1), NodeId(2)];

    #[test]
    fn slots_that_a_worker_gives_up_are_nobodys_fault_and_a_loss_ends_when_another_node_comes() {
        let ([first, second, _], mut seats) = (NODES, Seats::default());
        seats.take(first, 0, 4, false);
        seats.advance(1.0);
        seats.leave(first, 4, 1, None);
        seats.advance(3.0);
        seats.take(first, 1, 4, false);
        seats.leave(first, 4, 0, Some(Setback::Lost));
        seats.advance(5.0);
        seats.take(second, 0, 6, false);
        seats.advance(9.0);
        // Three seats were given up for 2 s, four were lost for 2 s, and two came after 5 s.
        assert_eq!((seats.empty_time, seats.missed(first), seats.late), (14.0, [0.0, 8.0, 0.0, 0.0], 10.0));
    }

    #[test]
    fn allocations_that_overlap_leave_no_seat_empty_and_a_gap_between_them_does() {
        let ([first, second, third], mut seats) = (NODES, Seats::default());
        seats.take(first, 0, 4, false);
        seats.advance(90.0);
        seats.take(second, 0, 4, true);
        seats.advance(100.0);
        seats.leave(first, 4, 0, Some(Setback::Left));
        seats.advance(190.0);
        assert_eq!((seats.count, seats.most_nodes, seats.late, seats.empty_time), (4, 1, 0.0, 0.0));
        seats.leave(second, 4, 0, Some(Setback::Left));
        seats.advance(200.0);
        seats.take(third, 0, 4, true);
        seats.advance(300.0);
        assert_eq!((seats.empty_time, seats.missed(second)), (40.0, [0.0, 0.0, 40.0, 0.0]));
    }
}
