//! Made-up jobs whose times can be worked out by hand.

use serde_json::{Value, json};

use crate::{Fold, NodeState, Report};

/// The events of a job whose first task is given out at second 0.
struct Story(Vec<(f64, Value)>);

impl Story {
    fn of(nodes: u64, cores: u64, outline: &[(&str, Option<u64>, bool)]) -> Self {
        let stages = outline
            .iter()
            .map(|(name, units, computes)| json!({"name": name, "units": units, "computes": computes}));
        let mut story = Self(vec![(0.0, json!({"event": "outlined", "stages": Vec::from_iter(stages)}))]);
        for node in 0..nodes {
            story.tell(0.0, json!({"event": "named", "node": node, "name": format!("w{node}")}));
            story.tell(0.0, json!({"event": "joined", "node": node, "cores": cores, "kernel": ""}));
        }
        story
    }

    fn tell(&mut self, at: f64, event: Value) {
        self.0.push((at, event));
    }

    fn plan(&mut self, at: f64, stage: u64, name: &str, units: u64, bytes: u64) {
        self.tell(at, json!({"event": "planned", "stage": stage, "name": name, "units": units, "bytes": bytes, "finished": 0, "reused": 0}));
    }

    /// One attempt from `start`, whose units are reported one by one at `ends`. Each reads 1,000 bytes and makes 500.
    fn run(&mut self, stage: u64, node: u64, start: f64, ends: &[f64]) {
        let attempt = self.0.len();
        self.tell(start, json!({"event": "assigned", "attempt": attempt, "stage": stage, "task": attempt, "node": node, "units": ends.len(), "subtasks": 1, "origin": "first"}));
        for &end in ends {
            self.tell(end, json!({"event": "finished", "stage": stage, "node": node, "units": 1, "bytes": 1000, "made": 500}));
        }
        self.tell(ends[ends.len() - 1], json!({"event": "ended", "attempt": attempt, "outcome": "done"}));
    }

    fn at(&self, now: f64) -> Report {
        let mut events: Vec<_> = self.0.iter().filter(|(at, _)| *at <= now).cloned().collect();
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut fold = Fold::default();
        for (at, mut event) in events {
            event["at"] = at.into();
            fold.add(&serde_json::from_value(event).unwrap());
        }
        fold.report(now)
    }
}

/// Each node runs `each` units of `seconds` on its four cores.
fn waves(nodes: u64, each: u64, seconds: f64) -> Story {
    let mut story = Story::of(nodes, 4, &[]);
    story.plan(0.0, 0, "map", nodes * each, 0);
    let ends: Vec<_> = (0..each).map(|unit| (unit / 4 + 1) as f64 * seconds).collect();
    (0..nodes).for_each(|node| story.run(0, node, 0.0, &ends));
    story
}

#[track_caller]
fn assert_near(found: Option<f64>, expected: f64) {
    assert!(found.is_some_and(|found| (found - expected).abs() < 1e-3), "{found:?}, and not {expected}");
}

#[test]
fn once_a_unit_has_ended_the_time_left_is_the_time_that_is_left() {
    for (units, end) in [(16, 100.0), (17, 125.0), (6, 50.0)] {
        let story = waves(1, units, 25.0);
        assert_eq!(story.at(24.0).seconds_left, None);
        for now in [25.0, 36.0, 49.0, end - 1.0] {
            assert_near(story.at(now).seconds_left, end - now);
        }
    }
}

#[test]
fn slots_that_the_policy_leaves_empty_are_not_counted_on() {
    let mut story = Story::of(1, 4, &[]);
    story.plan(0.0, 0, "map", 10, 0);
    (0..10).map(f64::from).for_each(|start| story.run(0, 0, start, &[start + 1.0]));
    assert_near(story.at(3.5).seconds_left, 6.5);
}

#[test]
fn a_late_unit_never_has_no_time_left() {
    let mut story = Story::of(1, 1, &[]);
    story.plan(0.0, 0, "map", 2, 0);
    story.run(0, 0, 0.0, &[1.0, 100.0]);
    assert_near(story.at(22.0).seconds_left, 10.0);
}

#[test]
fn the_throughput_of_long_units_is_flat_while_they_run_and_afterwards() {
    let story = waves(3, 12, 5.0);
    for now in [7.0, 13.5, 15.0] {
        let throughput = story.at(now).throughput;
        let step = throughput.step_seconds;
        for units in &throughput.units[..(now / step) as usize] {
            assert_near(Some(units / step), 2.4);
        }
    }
}

#[test]
fn many_cores_whose_units_end_at_different_times_lose_no_work() {
    let mut story = Story::of(1, 64, &[]);
    story.plan(0.0, 0, "map", 640, 0);
    for unit in 0..640 {
        let start = f64::from(unit) / 6.4;
        story.run(0, 0, start, &[start + 10.0 - 1e-9]);
    }
    let report = story.at(110.0);
    assert_near(Some(report.throughput.units.iter().sum()), 640.0);
    let left = story.at(50.0).seconds_left.unwrap();
    assert!((left - 60.0).abs() < 6.0, "{left}");
}

#[test]
fn later_stages_are_shown_and_counted_from_the_start() {
    let mut story =
        Story::of(3, 4, &[("map", None, true), ("reduce", Some(8), true), ("assemble", None, false)]);
    // A slot takes a second for 1,000 bytes. The 48 chunks make 24,000 bytes, which is 3 s for each reducer.
    story.plan(0.0, 0, "map", 48, 48_000);
    let ends: Vec<_> = (0..16).map(|unit| f64::from(unit / 4 + 1)).collect();
    (0..3).for_each(|node| story.run(0, node, 0.0, &ends));
    story.plan(4.0, 1, "reduce", 8, 24_000);
    (0..2).for_each(|node| story.run(1, node, 4.0, &[7.0; 4]));
    let coming = |now| Vec::from_iter(story.at(now).coming_stages.into_iter().map(|stage| stage.name));
    assert_eq!(
        (coming(0.0), coming(5.0)),
        (vec!["reduce".into(), "assemble".into()], vec!["assemble".into()])
    );
    for now in [1.5, 3.0, 4.0, 5.5] {
        assert_near(story.at(now).seconds_left, 7.0 - now);
    }
    let reduce = &story.at(5.5).stages[1];
    assert_eq!((reduce.finished_units, reduce.running_units, reduce.running_work), (0, 8, 4.0));
}

#[test]
fn a_job_that_iterates_expects_the_rest_of_its_round() {
    let mut story =
        Story::of(1, 1, &[("map", None, true), ("reduce", None, true), ("assemble", None, false)]);
    (0..).zip(["map", "reduce", "map"]).for_each(|(stage, name)| story.plan(0.0, stage, name, 1, 0));
    assert_eq!(story.at(0.0).coming_stages.len(), 2);
}

#[test]
fn no_time_is_promised_while_no_node_can_work() {
    for (event, state, remark) in [
        (json!({"event": "fell_silent", "node": 0, "seconds": 2.0}), NodeState::Silent, "silent for 8.00 s"),
        (
            json!({"event": "left", "node": 0, "lost": true, "cause": "why"}),
            NodeState::Lost,
            "lost at 30 s: why",
        ),
        (
            json!({"event": "left", "node": 0, "lost": false, "cause": "why"}),
            NodeState::Left,
            "left at 30 s: why",
        ),
        (
            json!({"event": "struck", "node": 0, "strikes": 3, "blacklisted": true, "cause": ""}),
            NodeState::Blacklisted,
            "blacklisted",
        ),
    ] {
        let mut story = waves(1, 16, 25.0);
        story.tell(30.0, event);
        assert_eq!(story.at(29.0).nodes[0].condition.remarks, ["working"]);
        let report = story.at(36.0);
        assert_eq!((report.seconds_left, report.stages[0].seconds_left), (None, None));
        assert_eq!(report.nodes[0].condition.state, state);
        assert_eq!(report.nodes[0].condition.remarks, [remark]);
    }
}
