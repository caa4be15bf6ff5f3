//! `model.fit`, on reports that are written from a formula, so that the right prediction is known.

use serde_json::json;

use crate::lab::{number, table};
use crate::sandbox::Sandbox;

const SETTING: &str = "[set]\njob = 'stream'\nchunk-size = '1MB'\nreducers = 8\ncluster = 'nodes.toml'\n";

/// The seconds of the map stage, the reduce stage, the assembly and the commit, on a node of four cores.
fn parts(megabytes: u64, threads: u64) -> [f64; 4] {
    // A thread is a fifth faster when it has the node to itself.
    let pace = 0.8_f64.powf((4 - threads) as f64 / 3.0) * megabytes as f64 / threads as f64;
    [0.1 * pace, 0.05 * pace, 0.02 * pace, 0.004 * megabytes as f64]
}

fn report(megabytes: u64, threads: u64, slowness: f64) -> String {
    let [map, reduce, assemble, commit] = parts(megabytes, threads).map(|seconds| seconds * slowness);
    let stages =
        [("map", megabytes, 0.0, map), ("reduce", 8, map, reduce), ("assemble", 8, map + reduce, assemble)];
    let described = stages.map(|(name, units, ..)| {
        json!({"name": name, "units": units, "bytes": megabytes * 1_000_000, "finished_units": units, "reused_units": 0})
    });
    let attempts = stages.map(|(name, units, start, seconds)| {
        json!({"stage": name, "task": 0, "node": "n0", "start": start, "end": start + seconds, "units": units,
            "subtasks": threads, "origin": "first", "outcome": "done"})
    });
    let node = json!({"name": "n0", "cores": threads, "connected": false, "tasks": 3, "bytes": 0, "busy_seconds": 0,
        "strikes": 0, "strike_causes": [], "blacklisted": false, "rank": 16, "incapable": false, "rank_history": []});
    json!({"version": 1, "job": "stream", "status": "succeeded", "policy": "adaptive", "emulated": false,
        "seconds": map + reduce + assemble + commit, "wait_seconds": 0, "kernel": "", "reused_fraction": 0,
        "counters": {}, "faults": [], "stages": described, "nodes": [node], "attempts": attempts})
    .to_string()
}

/// Twelve runs that are up to 2% off, one that took twice as long as it should, and one that failed.
fn with_runs() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.toml", "[[nodes]]\nname = 'n'\ncount = 1\ncores = 4\n");
    sandbox.shell("mkdir runs");
    for run in 0..12 {
        let slowness = 0.98 + 0.02 * (run / 4) as f64;
        sandbox.write(&format!("runs/{run}.json"), report(100 << (run % 2), [1, 4][run / 2 % 2], slowness));
    }
    sandbox.write("stalled.json", report(100, 4, 2.0));
    sandbox.write("runs/failed.json", report(100, 4, 0.1).replace("succeeded", "failed"));
    sandbox
}

/// The low end of the interval, the prediction and the high end.
fn predicted(sandbox: &Sandbox, keys: &str) -> [f64; 3] {
    sandbox.write("grid.toml", format!("repeats = 1\n{SETTING}{keys}\n"));
    sandbox.ok("simulate grid.toml -o out");
    let row = &table(sandbox, "out/runs.csv")[0];
    ["seconds_low", "seconds", "seconds_high"].map(|measure| number(row, measure))
}

#[test]
fn several_runs_predict_every_part_of_a_larger_job_on_other_cores() {
    let sandbox = with_runs();
    for (fit, threads) in [("'runs'", 1), ("'runs'", 2), ("'runs'", 4), ("['runs', 'stalled.json']", 4)] {
        let truth: f64 = parts(800, threads).iter().sum();
        let [low, seconds, high] =
            predicted(&sandbox, &format!("size = '800MB'\ncores = {threads}\nmodel.fit = {fit}"));
        assert!((seconds / truth - 1.0).abs() < 0.05, "{fit}, {threads} threads: {seconds} is not {truth}");
        assert!(
            low < truth && truth < high,
            "{fit}, {threads} threads: {truth} is not within {low} to {high}"
        );
    }
}

#[test]
fn the_interval_widens_with_fewer_runs_and_with_the_distance_from_them() {
    let sandbox = with_runs();
    let width = |keys: &str| {
        let [low, _, high] = predicted(&sandbox, keys);
        high / low
    };
    let near = width("size = '200MB'\nmodel.fit = 'runs'");
    assert!(near < 1.2, "{near}");
    for keys in ["size = '200MB'\nmodel.fit = 'runs/3.json'", "size = '20GB'\nmodel.fit = 'runs'"] {
        assert!(width(keys) > 1.1 * near, "{keys}");
    }
    assert!(width("size = '200MB'\ncores = 8\nmodel.fit = 'runs'") > 1.1 * near);
}

#[test]
fn a_plan_has_an_interval_only_if_runs_of_its_job_set_the_rate() {
    let sandbox = with_runs();
    let plan = |setting: &str, keys: &str| {
        sandbox.write("plan.toml", format!("{setting}size = '200MB'\npolicy = 'adaptive'\n{keys}\n"));
        sandbox.run("plan plan.toml")
    };
    let fitted =
        plan(SETTING, "model.fit = 'runs'").exits(0).says("(12 runs of stream)").says("leaves out 1 run");
    assert!(fitted.stdout.contains("95% interval of a real run: "), "{}", fitted.stdout);
    let other_job = SETTING.replace("stream", "word-count");
    for (setting, keys) in [
        (SETTING, ""),
        (SETTING, "model = { fit = 'runs', rate = '1MB' }"),
        (&other_job, "model.fit = 'runs'"),
    ] {
        assert!(plan(setting, keys).exits(0).stdout.contains("These times have no interval"), "{keys}");
    }
    sandbox.shell("mkdir empty");
    plan(SETTING, "model.fit = ['runs', 'runs/failed.json']").exits(2).says("failed.json: the run failed");
    plan(SETTING, "model.fit = 'empty'").exits(2).says("holds no reports");
}

#[test]
fn a_key_that_is_given_changes_its_own_part_and_no_other() {
    let sandbox = with_runs();
    let [map, reduce, assemble, commit] = parts(800, 4);
    let rest = assemble + commit;
    for (keys, truth) in [
        ("stage-cost = '5s'", map + reduce + rest + 10.0),
        ("closing = 0", map + reduce),
        ("shuffle = 2", map + 2.0 * reduce + rest),
        ("rate = '5MB'", 2.0 * (map + reduce) + rest),
    ] {
        sandbox.write(
            "grid.toml",
            format!("repeats = 1\n{SETTING}size = '800MB'\nmodel = {{ fit = 'runs', {keys} }}\n"),
        );
        sandbox.ok("simulate grid.toml -o out");
        let seconds = number(&table(&sandbox, "out/runs.csv")[0], "seconds");
        assert!((seconds / truth - 1.0).abs() < 0.05, "{keys}: {seconds} is not {truth}");
    }
}

#[test]
fn a_sweep_is_fitted_by_the_runs_in_its_table_and_not_by_those_of_earlier_settings() {
    let sandbox = Sandbox::new();
    for seconds in ["0.01", "0.02"] {
        let keys = format!("job = 'each'\nsize = 4\nworkers = 1\ncommand = ['sh', '-c', 'sleep {seconds}']");
        sandbox.write("grid.toml", format!("repeats = 2\n[set]\n{keys}\nmodel.fit = 'real'\n"));
        sandbox.ok("sweep grid.toml -o real");
    }
    sandbox.ok("simulate grid.toml -o out").says("(2 runs of each)");
    sandbox.write("bytes.toml", "[set]\nsize = 1000\nmodel.fit = 'real'\n");
    sandbox.run("plan bytes.toml").exits(2).says("items and bytes cannot be compared");
}

#[test]
fn a_fit_keeps_what_uneven_subtasks_cost_a_crowded_node_of_a_cluster() {
    let sandbox = with_runs();
    let seconds = |tasks: u32| {
        let keys = format!(
            "size = '144MB'\ncores = 8\ntasks = {tasks}\nmodel = {{ fit = 'runs', shuffle = 0, closing = 0 }}"
        );
        sandbox.write("grid.toml", format!("repeats = 1\n{SETTING}{keys}\n"));
        sandbox.ok("simulate grid.toml -o out");
        number(&table(&sandbox, "out/runs.csv")[0], "seconds")
    };
    // Eight threads take two rounds for a task of nine units, so 16 tasks take 32 rounds where one takes 18.
    let ratio = seconds(16) / seconds(1);
    assert!((ratio / (32.0 / 18.0) - 1.0).abs() < 0.05, "{ratio}");
}
