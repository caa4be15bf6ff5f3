//! Made-up logs, in which the time is exact.

use marla_common::Epoch;
use serde_json::{Value, json};

use crate::{Cause, Diagnosis, Fold, Report, RunEnding, Runs, ended_run, runs_before};

/// One run of a job of one stage.
struct Log(Vec<(f64, Value)>);

impl Log {
    /// `started` and `planned` have the fields of those events that differ from the usual.
    fn new(started: Value, (planned_at, planned): (f64, Value)) -> Self {
        let with = |mut usual: Value, special: Value| {
            special.as_object().into_iter().flatten().for_each(|(name, value)| usual[name] = value.clone());
            usual
        };
        let start = json!({"event": "started", "version": 1, "job": "each", "policy": "adaptive", "emulated": false, "faults": []});
        let plan =
            json!({"event": "planned", "stage": 0, "name": "map", "bytes": 0, "finished": 0, "reused": 0});
        Self(vec![(0.0, with(start, started)), (planned_at, with(plan, planned))])
    }

    fn of_units(units: u64) -> Self {
        Self::new(json!({}), (0.0, json!({"units": units})))
    }

    fn at(mut self, at: f64, event: Value) -> Self {
        self.0.push((at, event));
        self
    }

    fn nodes(self, at: f64, count: u64, cores: u64) -> Self {
        (0..count).fold(self, |log, node| {
            log.at(at, json!({"event": "named", "node": node, "name": format!("w{node}")}))
                .at(at, json!({"event": "joined", "node": node, "cores": cores, "kernel": ""}))
        })
    }

    /// An attempt, whose id is made from its node and its start. If it is done, it has computed for `busy` core-seconds.
    fn attempt(self, node: u64, [start, end]: [f64; 2], (units, busy): (u64, f64), outcome: &str) -> Self {
        let id = node + 10 * (start * 1000.0) as u64;
        let mut log = self.at(start, json!({"event": "assigned", "attempt": id, "stage": 0, "task": id, "node": node, "units": units, "subtasks": 1, "origin": "first"}));
        if outcome == "done" {
            let times = json!({"count": units, "bytes": 0, "seconds": busy, "longest": busy / units as f64});
            log = log
                .at(end, json!({"event": "finished", "stage": 0, "node": node, "units": units, "bytes": 0}))
                .at(end, json!({"event": "timed", "node": node, "cores": {"computing": busy}, "stage": 0, "units": times}));
        }
        log.at(end, json!({"event": "ended", "attempt": id, "outcome": outcome}))
    }

    fn over(self, at: f64, status: &str) -> Self {
        self.at(at, json!({"event": "over", "status": status}))
    }

    fn text(&self) -> String {
        let mut events = self.0.clone();
        events.sort_by(|a, b| a.0.total_cmp(&b.0));
        let line = |(at, mut event): (f64, Value)| {
            event["at"] = at.into();
            event.to_string() + "\n"
        };
        events.into_iter().map(line).collect()
    }

    fn fold(&self) -> Fold {
        Fold::of_log(self.text().as_bytes()).unwrap()
    }

    fn diagnosis(&self) -> Diagnosis {
        self.fold().report(0.0).diagnosis.unwrap()
    }
}

/// Five nodes for 100 s. w1 is four times as slow, w2 fails and is blacklisted at 10 s, and w3 crashes at 40 s.
fn troubled() -> Log {
    let struck =
        json!({"event": "struck", "node": 2, "strikes": 3, "blacklisted": true, "cause": "it failed"});
    Log::of_units(225)
        .nodes(0.0, 5, 1)
        .attempt(1, [0.0, 100.0], (25, 100.0), "done")
        .attempt(0, [0.0, 100.0], (100, 100.0), "done")
        .attempt(4, [0.0, 100.0], (100, 100.0), "done")
        .attempt(2, [0.0, 10.0], (1, 0.0), "failed")
        .at(10.0, struck)
        .attempt(3, [0.0, 40.0], (1, 0.0), "lost")
        .at(40.0, json!({"event": "left", "node": 3, "lost": true, "cause": "it crashed"}))
}

/// Each cause's nodes and whole seconds.
fn costs(diagnosis: &Diagnosis) -> Vec<(String, f64)> {
    diagnosis.causes.iter().map(|it| (it.nodes.join(" "), it.seconds.round())).collect()
}

#[track_caller]
fn assert_parts_add_up(report: &Report) {
    if let Some(diagnosis) = &report.diagnosis {
        let parts: f64 = diagnosis.seconds.parts().iter().map(|(_, part)| part).sum();
        assert!((parts - report.seconds - report.wait_seconds).abs() < 1e-6, "{report:?}");
    }
}

#[test]
fn cores_that_were_not_at_work_always_have_a_cause() {
    // One node of two cores runs these tasks in ten seconds, and is at work `busy` of the time.
    let diagnosed = |policy: &str, planned: f64, (tasks, units): (u64, u64), busy: f64| {
        let log = Log::new(json!({"policy": policy}), (planned, json!({"units": tasks * units})));
        let log = (0..tasks).fold(log.nodes(0.0, 1, 2), |log, task| {
            let span = [task, task + 1].map(|done| planned + 10.0 * done as f64 / tasks as f64);
            log.attempt(0, span, (units, 20.0 * busy / tasks as f64), "done")
        });
        log.over(planned + 10.0, "succeeded").diagnosis()
    };
    assert_eq!(diagnosed("marla", 0.0, (500, 2), 0.95).cause, Cause::None);
    assert_eq!(diagnosed("marla", 0.0, (500, 2), 0.5).cause, Cause::SmallTasks);
    assert_eq!(diagnosed("marla", 0.0, (10, 8), 0.5).cause, Cause::Uneven);
    assert_eq!(diagnosed("marla", 0.0, (10, 1), 0.5).cause, Cause::Uneven);
    let Diagnosis { cause, seconds, .. } = diagnosed("adaptive", 5.0, (10, 8), 1.0);
    assert_eq!((cause, seconds.other.round(), seconds.computing.round()), (Cause::Planning, 5.0, 10.0));
}

#[test]
fn every_cause_is_named_dearest_first_even_if_it_lies_in_an_earlier_run() {
    let earlier =
        [ended_run(Some(troubled().attempt(3, [35.0, 36.0], (1, 0.0), "cancelled").text().as_bytes()))];
    let resumed = Log::new(json!({}), (0.0, json!({"units": 226, "finished": 225, "reused": 225})));
    let latest =
        resumed.nodes(1.0, 5, 1).attempt(0, [1.0, 3.0], (1, 2.0), "done").over(3.0, "succeeded").fold();
    let runs = Runs { earlier: &earlier, latest: &latest };
    let (report, whole) = (runs.report(0, 0.0), runs.whole_job(0, 0.0));
    // Of one core in five, w2 has cost all 100 s, w3 the 64 s after its cancelled attempt, and w1 three quarters.
    for report in [&report, &whole] {
        let named = [("w2".into(), 20.0), ("w1".into(), 15.0), ("w3".into(), 13.0)];
        assert_eq!(costs(report.diagnosis.as_ref().unwrap()), named);
        assert_parts_add_up(report);
        let runs: Vec<_> =
            report.runs.iter().map(|it| (it.start, it.seconds, it.ending, it.failures)).collect();
        assert_eq!(runs, [(0.0, 100.0, RunEnding::Killed, 2), (100.0, 2.0, RunEnding::Finished, 0)]);
    }
    assert_eq!((report.seconds, report.attempts.len(), report.attempts[0].start), (2.0, 1, 0.0));
    assert_eq!((whole.seconds, whole.attempts.len(), whole.attempts[6].start), (102.0, 7, 100.0));
    assert_eq!((whole.nodes[0].tasks, whole.throughput.units.iter().sum::<f64>().round()), (2, 226.0));
    assert_eq!([3, 6, 7].map(|first| runs.whole_job(first, 0.0).attempts.len()), [4, 1, 0]);
}

#[test]
fn a_log_that_is_torn_anywhere_or_lacks_any_line_still_adds_up() {
    let (text, intact) = (troubled().over(100.0, "stopped").text(), troubled().over(100.0, "failed").fold());
    let torn = (0..text.len()).step_by(37).map(|end| text[..end].to_owned());
    for damaged in torn.chain(text.lines().map(|line| text.replace(line, "\0\0"))) {
        let fold = ended_run(Some(damaged.as_bytes()));
        for (earlier, latest) in
            [([fold.clone(), ended_run(None)], &intact), ([intact.clone(), ended_run(None)], &fold)]
        {
            let runs = Runs { earlier: &earlier, latest };
            let whole = runs.whole_job(0, 0.0);
            [&whole, &runs.report(0, 0.0)].into_iter().for_each(assert_parts_add_up);
            assert_eq!(whole.seconds, whole.runs.iter().map(|run| run.seconds).sum::<f64>());
            assert_eq!((&*whole.job, whole.runs[1].ending), ("each", RunEnding::Unknown));
        }
    }
}

#[test]
fn logs_of_the_first_release_are_one_job_back_to_the_run_that_began_from_nothing() {
    let run = |reused: u64, status: &str, error: &str| {
        let log = Log::new(json!({}), (0.0, json!({"units": 9, "finished": reused, "reused": reused})));
        log.at(1.0, json!({"event": "over", "status": status, "error": error})).text()
    };
    let logs = [
        run(0, "failed", "a job that --fresh has replaced"),
        run(0, "stopped", "Slurm job 7 is about to reach its time limit"),
        String::new(),
        run(3, "stopped", "interrupted"),
        run(5, "succeeded", ""),
        String::new(),
    ];
    let endings = |epoch: u32| {
        let read = |epoch: Epoch| Some(logs[epoch.0 as usize - 1].clone().into_bytes());
        let latest = ended_run(read(Epoch(epoch)).as_deref());
        let report =
            Runs { earlier: &runs_before(Epoch(epoch), &latest, read), latest: &latest }.report(0, 0.0);
        Vec::from_iter(report.runs.iter().map(|run| run.ending))
    };
    assert_eq!(
        endings(5),
        [RunEnding::OutOfTime, RunEnding::Killed, RunEnding::Cancelled, RunEnding::Finished]
    );
    assert_eq!(endings(6), [RunEnding::Killed]);
}

#[test]
fn only_a_job_that_went_well_is_told_to_add_cores() {
    let advice = |status| {
        let log = Log::of_units(10).nodes(0.0, 1, 1).attempt(0, [0.0, 10.0], (10, 10.0), "done");
        log.over(10.0, status).diagnosis().advice
    };
    assert_eq!(advice("succeeded"), "add cores or nodes");
    assert!(advice("failed").starts_with("mend") && advice("stopped").ends_with("to resume"));
}

#[test]
fn a_pooled_job_that_waited_for_slots_blames_no_worker() {
    let diagnosis = |is_pooled| {
        let log = Log::new(json!({"is_pooled": is_pooled}), (0.0, json!({"units": 20}))).nodes(30.0, 2, 1);
        let left = json!({"event": "left", "node": 1, "lost": false, "reason": "asked_to_stop", "cause": ""});
        // The last slot is asked back at once, and goes only when its units have ended.
        let asked_back = json!({"event": "slots_changed", "node": 0, "slots": 0});
        log.at(30.0, left)
            .at(31.0, asked_back)
            .attempt(0, [30.0, 50.0], (20, 20.0), "done")
            .over(50.0, "succeeded")
            .diagnosis()
    };
    let causes = |is_pooled| {
        Vec::from_iter(diagnosis(is_pooled).causes.iter().map(|it| (it.cause, it.seconds.round())))
    };
    assert_eq!(causes(true), [(Cause::NoSlots, 30.0)]);
    assert_eq!(causes(false), [(Cause::LateWorkers, 30.0), (Cause::Faults, 10.0)]);
}

#[test]
fn waiting_for_a_processor_is_never_slow_storage_and_only_sometimes_the_fault_of_the_jobs_threads() {
    // Eight threads on two cores spend 40 of their 80 core-seconds in reads.
    let causes = |ran: f64, queued: f64| {
        let log = Log::of_units(80).nodes(0.0, 1, 8).attempt(0, [0.0, 10.0], (80, 40.0), "done");
        let cores = json!({"reading": 40.0, "ran": ran, "queued": queued});
        let units = json!({"count": 0, "bytes": 0, "seconds": 0, "longest": 0});
        let log = log
            .at(0.0, json!({"event": "joined", "node": 0, "cores": 8, "processors": 2, "kernel": ""}))
            .at(10.0, json!({"event": "timed", "node": 0, "cores": cores, "stage": 0, "units": units}));
        Vec::from_iter(log.over(10.0, "succeeded").diagnosis().causes.iter().map(|it| it.cause))
    };
    assert_eq!(causes(20.0, 60.0), [Cause::TooManyThreads]);
    assert_eq!(causes(1.0, 60.0), []);
    assert_eq!(causes(1.0, 1.0), [Cause::SlowStorage]);
}

#[test]
fn more_tasks_are_advised_only_where_each_would_still_fill_a_node() {
    // One of two nodes with four cores gets the only task.
    let advice = |started: Value, units: u64| {
        let log = Log::new(started, (0.0, json!({"units": units}))).nodes(0.0, 2, 4);
        log.attempt(0, [0.0, 10.0], (units, 40.0), "done").over(10.0, "succeeded").diagnosis().advice
    };
    assert!(advice(json!({"has_task_count": true}), 16).contains("raise --tasks"));
    assert!(advice(json!({"policy": "marla"}), 16).contains("raise --tasks"));
    assert!(advice(json!({}), 16).contains("more and shorter items"));
    assert!(advice(json!({"policy": "marla"}), 6).contains("more and shorter items"));
}
