use super::*;

const MAP: StageIndex = StageIndex(0);
const A: NodeId = NodeId(0);
const B: NodeId = NodeId(1);
const C: NodeId = NodeId(2);

fn tracker(strike_rule: StrikeRule) -> FaultTracker {
    let mut tracker = FaultTracker::new(&Rules { strike_rule, ..Rules::default() });
    (0..3).for_each(|_| tracker.add_node(Strikes::default()));
    tracker
}

impl FaultTracker {
    fn fail(&mut self, node: NodeId, units: &[Unit]) {
        self.on_failed(node, FailureKind::Runs(self.snapshot(node)), MAP, units, "cause".into());
    }

    fn counts(&self) -> [u32; 3] {
        [A, B, C].map(|node| self.conduct(node).strikes.count)
    }
}

#[test]
fn the_papers_strike_comes_only_once_other_nodes_complete_every_charged_unit() {
    let mut tracker = tracker(StrikeRule::Paper);
    tracker.fail(A, &[1, 2]);
    assert_eq!(tracker.on_completed(MAP, 1, B), []);
    assert_eq!(
        tracker.on_completed(MAP, 2, C),
        [Verdict {
            node: A,
            strikes: vec![(1, StrikeCause { reason: StrikeReason::FailedUnits, sentence: "cause".into() })]
        }]
    );
}

#[test]
fn a_nodes_own_success_clears_its_failure() {
    let mut tracker = tracker(StrikeRule::Paper);
    tracker.fail(A, &[1, 2]);
    tracker.on_completed(MAP, 1, A);
    tracker.on_completed(MAP, 2, B);
    assert_eq!((tracker.counts(), tracker.standing(A)), ([0; 3], Standing::Good));
}

#[test]
fn units_that_fail_everywhere_strike_nobody() {
    for mut tracker in [StrikeRule::Paper, StrikeRule::Fair].map(tracker) {
        for unit in 0..9 {
            [A, B, C].into_iter().for_each(|node| tracker.fail(node, &[unit]));
            tracker.on_given_up(MAP, unit);
        }
        assert_eq!(tracker.counts(), [0; 3]);
    }
}

#[test]
fn three_unjudged_failures_bar_a_node_and_three_strikes_blacklist_it() {
    for mut tracker in [StrikeRule::Paper, StrikeRule::Fair].map(tracker) {
        (0..3).for_each(|unit| tracker.fail(A, &[unit]));
        assert_eq!(tracker.standing(A), Standing::Probation);
        tracker.fail(A, &[3]);
        (0..4).for_each(|unit| drop(tracker.on_completed(MAP, unit, B)));
        assert_eq!((tracker.counts(), tracker.standing(A)), ([3, 0, 0], Standing::Blacklisted));
    }
}

#[test]
fn failures_like_the_peers_are_strikes_under_the_papers_rule_alone() {
    for (rule, counts) in [(StrikeRule::Paper, [3; 3]), (StrikeRule::Fair, [0; 3])] {
        let mut tracker = tracker(rule);
        for unit in 0..60 {
            let (node, next) = (NodeId(unit as u32 % 3), NodeId((unit as u32 + 1) % 3));
            tracker.fail(node, &[unit]);
            tracker.on_completed(MAP, unit, next);
        }
        assert_eq!(tracker.counts(), counts);
    }
}

#[test]
fn damage_is_a_strike_for_its_writer_unless_most_writers_have_some() {
    for (writers, counts) in [(&[A][..], [1, 0, 0]), (&[A, B], [0; 3])] {
        let mut tracker = tracker(StrikeRule::Fair);
        (0..).zip([A, B, C]).for_each(|(unit, node)| drop(tracker.on_completed(MAP, unit, node)));
        for (unit, &node) in (0..).zip(writers) {
            tracker.on_failed(node, FailureKind::Damage, MAP, &[unit], String::new());
        }
        (0..2).for_each(|unit| drop(tracker.on_completed(MAP, unit, C)));
        assert_eq!(tracker.counts(), counts);
    }
}

#[test]
fn a_redo_shows_whether_the_producer_or_the_checker_erred() {
    for (redone, strikes) in [(8, [1, 0, 0]), (7, [0, 1, 0])] {
        let mut tracker = tracker(StrikeRule::Fair);
        for unit in [1, 2] {
            let dispute = Dispute { producer: (A, AttemptId(1)), checker: (B, AttemptId(2)), checksum: 7 };
            tracker.on_disputed(MAP, unit, dispute);
            tracker.on_verified(MAP, unit, redone, [C, A]);
        }
        assert_eq!(tracker.counts(), strikes);
    }
}
