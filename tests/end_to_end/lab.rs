//! `marla sweep`, `marla simulate` and `marla plan`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::sandbox::{Sandbox, Signal, wait_until};

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// Two slow nodes of one core and a fast one of two at twice the clock: 1, 1 and 4 MB a second.
const NODES: &str = "rate = '1MB'\n[[nodes]]\nname = 'slow'\ncount = 2\nrack = 'a'\n\
    [[nodes]]\nname = 'fast'\ncount = 1\ncores = 2\nclock = 2\nrack = 'b'\n";
/// 600 units of 100 kB, and nothing but their work.
const MAP_ONLY: &str = "job = 'stream'\nsize = '60MB'\nchunk-size = '100kB'\nreducers = 0\ncluster = 'nodes.toml'\n\
    model.task-cost = 0\nmodel.stage-cost = 0\n";

pub type Row = BTreeMap<String, String>;

/// For tables whose cells hold no comma.
pub fn table(sandbox: &Sandbox, name: &str) -> Vec<Row> {
    let text = String::from_utf8(sandbox.read(name)).unwrap();
    let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned).collect::<Vec<_>>());
    let header = lines.next().unwrap();
    lines.map(|cells| header.iter().cloned().zip(cells).collect()).collect()
}

pub fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap_or_else(|_| panic!("{column} in {row:?}"))
}

fn stored_runs(sandbox: &Sandbox) -> Vec<Value> {
    let log = std::fs::read_to_string(sandbox.path("out/runs.jsonl")).unwrap_or_default();
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// One run of each case, which is the keys of an inline table.
fn cases(command: &str, fixed: &str, cases: &[&str]) -> Vec<Row> {
    let sandbox = Sandbox::new();
    let tables: Vec<_> =
        cases.iter().zip(0..).map(|(keys, at)| format!("{{ {keys}, label = '{at}' }}")).collect();
    sandbox.write("nodes.toml", NODES);
    sandbox
        .write("grid.toml", format!("repeats = 1\n[set]\n{fixed}[grid]\ncase = [{}]\n", tables.join(",\n")));
    sandbox.ok(&format!("{command} grid.toml -o out"));
    table(&sandbox, "out/runs.csv")
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, share: f64, what: &str) {
    assert!((actual / expected - 1.0).abs() <= share, "{what}: {actual} is not {expected}");
}

#[test]
fn simulated_times_agree_with_closed_forms() {
    let expected = [
        ("policy = 'adaptive'", 10.0),
        // A third of the work each, and the slowest decides.
        ("tasks-per-node = 1", 20.0),
        // The fast node does four tasks while the slow ones do one.
        ("tasks-per-node = 2", 10.0),
        ("tasks-per-node = 2, policy = 'static'", 20.0),
        ("tasks = 10, nodes.fast = 0, model.task-cost = '1s'", 35.0),
        // One subtask leaves one of the fast node's cores idle; four share the two.
        ("tasks = 1, nodes.slow = 0, cores = 1", 30.0),
        ("tasks = 1, nodes.slow = 0, cores = 4", 15.0),
        ("nodes.slow = 'rest', total-nodes = 9", 5.0),
        ("load.share = 1, load.speed = 0.25", 40.0),
        ("load.share = 0.5, load.period = '1s', nodes.fast = 0", 40.0),
        ("model.file-server = '8Mbit/s'", 60.0),
        ("model.file-server = '1MB', model.shuffle = 0.5", 90.0),
        ("model.rack-link = '0.1MB', nodes.fast = 0", 600.0),
        ("reducers = 600, model.shuffle = 0.5", 15.0),
        // 30 MB are done by then, and two slow nodes do the rest.
        ("fault = 'fast0:crash@5s'", 20.0),
        ("fault = 'slow[0-1]:crash@50%'", 12.5),
        ("fault = 'fast0:fail'", 30.0),
        ("fault = 'fast0:slow=4'", 20.0),
        ("fault = 'fast0:hang@1s', tasks = 6, lease = '100s'", 111.0),
    ];
    let rows = cases("simulate", MAP_ONLY, &expected.map(|(keys, _)| keys));
    assert_eq!(rows.len(), expected.len());
    for (row, (keys, seconds)) in rows.iter().zip(expected) {
        assert_near(number(row, "seconds"), seconds, 0.035, keys);
    }
    assert_eq!((number(&rows[16], "given_strikes"), number(&rows[16], "fast_work_percent")), (3.0, 0.0));
}

#[test]
fn every_policy_survives_every_simulated_fault_and_a_seed_gives_the_same_results() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.toml", NODES);
    let grid = "[grid]\npolicy = ['adaptive', 'marla', 'static', 'actcap', 'one-actcap', 'cpu-ratio', 'profile']\n\
        fault = ['fast0:fail@attempt=1-2', 'slow0:hang@attempt=1', 'fast0:drop=0.9', 'slow1:mute=9s@1s', 'fast0:crash']\n\
        speculate = ['on', 'off']\n";
    sandbox.write(
        "grid.toml",
        format!("repeats = 2\n[set]\n{MAP_ONLY}model.spread = 0.2\nlease = '4s'\n{grid}"),
    );
    let [first, second] = [1, 3].map(|threads| {
        sandbox.ok(&format!("simulate grid.toml -o out{threads} --at-once {threads}"));
        sandbox.read(&format!("out{threads}/summary.csv"))
    });
    assert!(first == second);
    let rows = table(&sandbox, "out1/runs.csv");
    assert_eq!(rows.len(), 140);
    assert!(rows.chunks(2).all(|repeats| repeats[0]["seconds"] != repeats[1]["seconds"]));
}

#[test]
fn costly_tasks_make_adaptive_cut_less_and_never_send_units_to_and_fro() {
    let set = format!(
        "size = 120_000\ncluster = '{CHECKOUT}/configs/clusters/three-level.toml'\nmodel.spread = 0.05\n"
    );
    let costs = ["1ms", "100ms", "500ms", "2s"].map(|cost| format!("model.task-cost = '{cost}'"));
    let rows = cases("simulate", &set, &costs.each_ref().map(String::as_str));
    let attempts: Vec<_> = rows.iter().map(|row| number(row, "started_attempts")).collect();
    assert!(attempts[1..].iter().all(|&count| count < attempts[0]), "{attempts:?}");
}

#[test]
fn adaptive_is_about_as_fast_as_the_best_fixed_split_whatever_a_task_costs() {
    let sandbox = Sandbox::new();
    let clusters = ["uniform", "two-level", "three-level", "big-small", "slowdown"]
        .map(|name| format!("{{ label = '{name}', cluster = '{CHECKOUT}/configs/clusters/{name}.toml' }}"));
    let splits = [1, 2, 3, 4, 8].map(|count| format!("{{ label = '{count}', tasks-per-node = {count} }}"));
    let (clusters, fixed) = (clusters.join(", "), splits.join(", "));
    let grid = format!(
        "cluster = [{clusters}]\nmodel.task-cost = ['1ms', '500ms', '2s']\nsplit = [{{ label = 'adaptive' }}, {fixed}]"
    );
    sandbox.write("grid.toml", format!("repeats = 1\n[set]\nsize = 100_000\n[grid]\n{grid}\n"));
    sandbox.ok("simulate grid.toml -o out");
    let rows = table(&sandbox, "out/runs.csv");
    assert_eq!(rows.len(), 90);
    for rows in rows.chunks(1 + splits.len()) {
        let best = rows[1..].iter().map(|row| number(row, "seconds")).fold(f64::INFINITY, f64::min);
        assert!(number(&rows[0], "seconds") <= 1.05 * best, "{:?} is far above {best}", rows[0]);
        assert!(
            rows[0]["model.task-cost"] != "1ms" || number(&rows[0], "over_ideal") < 1.05,
            "{:?}",
            rows[0]
        );
    }
}

/// Runs a mix of jobs, each given by the keys of an inline table, on eight nodes of 1 MB a second.
fn mix(sandbox: &Sandbox, fixed: &str, jobs: &[&str]) -> Vec<Row> {
    let tables: Vec<_> =
        jobs.iter().zip(0..).map(|(keys, at)| format!("{{ {keys}, label = '{at}' }}")).collect();
    let set = format!("{MAP_ONLY}nodes = {{ slow = 8, fast = 0 }}\npool.mix = 'member'\n{fixed}");
    sandbox.write("nodes.toml", NODES);
    sandbox
        .write("grid.toml", format!("repeats = 1\n[set]\n{set}\n[grid]\nmember = [{}]\n", tables.join(", ")));
    sandbox.ok("simulate grid.toml -o out");
    table(sandbox, "out/runs.csv")
}

#[test]
fn jobs_in_a_simulated_pool_share_its_slots_and_its_network() {
    // The job's time, and that of the whole mix. Fair shares make equal jobs end together, and not one after the other.
    let expected = [
        ("pool.clients = 1", 7.5, 7.5),
        ("pool.clients = 2", 15.0, 15.0),
        ("pool.clients = 4", 30.0, 30.0),
        ("model.file-server = '2MB'", 60.0, 60.0),
        ("tasks = 120", 15.0, 15.0),
    ];
    let sandbox = Sandbox::new();
    for (keys, seconds, mix_seconds) in expected {
        let rows = mix(&sandbox, keys, &["size = '60MB'"]);
        assert_near(number(&rows[0], "seconds"), seconds, 0.07, keys);
        assert_near(number(&rows[0], "mix_seconds"), mix_seconds, 0.07, keys);
    }
    // The first job's stored run is of no use once the job beside it has changed.
    for (other, mix_seconds) in [("size = '20MB'", 20.0), ("size = '100MB'", 40.0)] {
        let rows = mix(&sandbox, "", &["size = '60MB'", other]);
        assert_near(number(&rows[0], "mix_seconds"), mix_seconds, 0.07, other);
    }
    let rows = mix(&sandbox, "pool.clients = 6", &["size = '20MB', pool.weight = 9", "size = '20MB'"]);
    assert!(number(&rows[0], "seconds") < 0.7 * number(&rows[1], "seconds"), "{rows:?}");
}

#[test]
fn placing_by_rank_moves_fewer_blocks_than_placing_evenly() {
    let rows = cases(
        "simulate",
        MAP_ONLY,
        &["place = 'even'", "place = 'ranks'", "place = 'even', replicas = 3", "place = 'tarazu'"],
    );
    let moved: Vec<_> = rows.iter().map(|row| number(row, "transferred_percent")).collect();
    // The fast node does two thirds of the work and holds one third of the blocks.
    assert_near(moved[0], 100.0 / 3.0, 0.15, "even");
    assert_near(moved[3], 100.0 / 3.0, 0.15, "tarazu");
    assert!(moved[1] < 8.0 && moved[2] == 0.0, "{moved:?}");
}

#[test]
fn the_simulator_cuts_and_places_inputs_as_the_jobs_do() {
    let jobs = [
        "job = 'matmul', size = 700, tasks = 5, matrix-size = 20, matrix-type = 'f64'",
        "job = 'tera-sort', size = 50_000",
        "job = 'stream', size = '5MB', mapper = 'cat'",
        "job = 'each', size = 17, command = ['true'], model.unit-cost = 1",
        "job = 'matmul', size = 700, place = 'even', replicas = 3",
        "job = 'matmul', size = 700, place = 'ranks', load.share = 0.4, load.period = '50ms'",
    ];
    let real_jobs = jobs.map(|keys| keys.replace(", model.unit-cost = 1", ""));
    let real =
        cases("sweep --at-once 3", "cluster = 'nodes.toml'\n", &real_jobs.each_ref().map(String::as_str));
    let simulated = cases("simulate", "cluster = 'nodes.toml'\n", &jobs);
    let column = |rows: &[Row], name: &str| rows.iter().map(|row| row[name].clone()).collect::<Vec<_>>();
    assert_eq!(column(&real, "map_units"), column(&simulated, "map_units"));
    assert_eq!(
        (column(&real, "mode"), column(&simulated, "mode")),
        (vec!["emulated".into(); 6], vec!["simulated".into(); 6])
    );
    for rows in [real, simulated] {
        assert_eq!(
            [number(&rows[0], "started_attempts"), number(&rows[4], "transferred_percent")],
            [5.0, 0.0]
        );
        assert!(number(&rows[5], "fast_local_percent") > 0.0);
    }
}

#[test]
fn a_sweep_that_is_killed_repeats_no_finished_run() {
    for (signal, status) in [(Signal::KILL, -9), (Signal::INT, -2), (Signal::TERM, 75), (Signal::USR1, 75)] {
        let sandbox = Sandbox::new();
        // Each run counts itself, and the fourth waits for as long as `hold` exists.
        let program = "echo >> ran; while [ -e hold ] && [ $(wc -l < ran) = 4 ]; do sleep 0.01; done";
        let set = format!("job = 'each'\nsize = 1\ncommand = ['sh', '-c', '{program}']");
        sandbox.write("grid.toml", format!("repeats = 2\n[set]\n{set}\n[grid]\ncores = [1, 2, 3, 4]\n"));
        sandbox.write("hold", "");
        let sweep = sandbox.start("sweep grid.toml -o out");
        wait_until("the fourth run", || std::fs::read(sandbox.path("ran")).is_ok_and(|ran| ran.len() == 4));
        sandbox.run("sweep grid.toml -o out").exits(2).says("another sweep is running");
        sweep.signal(signal);
        sweep.wait().exits(status);
        wait_until("its run to end with it", || sandbox.processes().is_empty());
        sandbox.write(
            "out/runs.jsonl",
            [&sandbox.read("out/runs.jsonl")[..], b"{\"setting\": \"cut sh"].concat(),
        );

        sandbox.ok("sweep grid.toml -o out").says("8 runs, 3 finished before");
        sandbox.ok("sweep grid.toml -o out").says("made 0 runs");
        assert_eq!((sandbox.read("ran").len(), table(&sandbox, "out/runs.csv").len()), (9, 8));
        let order: Vec<_> = stored_runs(&sandbox).iter().map(|run| run["setting"].to_string()).collect();
        assert!(
            order[..4] != order[4..] && BTreeSet::from_iter(&order[..4]) == BTreeSet::from_iter(&order[4..])
        );
        assert_eq!(
            sandbox.shell("ls out"),
            "index.html\nplots\nreports\nruns.csv\nruns.jsonl\nsummary.csv\nsweep.json\n"
        );
    }
}

#[test]
fn a_failed_cell_is_recorded_and_tried_again_alone() {
    let sandbox = Sandbox::new();
    sandbox.write("in/text", "a b\n");
    let set = "job = 'stream'\ninputs = 'text'\nattempts = 1";
    sandbox
        .write("in/grid.toml", format!("repeats = 1\n[set]\n{set}\n[grid]\nmapper = ['cat', 'cat later']\n"));
    sandbox
        .run("sweep in/grid.toml -o out")
        .exits(1)
        .says("mapper cat later, repeat 1 failed")
        .says("1 run failed");
    let statuses =
        || table(&sandbox, "out/runs.csv").iter().map(|row| row["status"].clone()).collect::<Vec<_>>();
    assert_eq!(statuses(), ["succeeded", "failed"]);
    sandbox.write("in/later", "");
    sandbox.ok("sweep in/grid.toml -o out").says("made 1 run in");
    assert_eq!(statuses(), ["succeeded"; 2]);
}

#[test]
fn a_mistake_is_reported_with_its_line_before_anything_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.toml", NODES);
    let plot = "[[plot]]\nname = 'p'";
    let mistakes = [
        ("sweep", "wrokers = 2", 4, "no option called wrokers"),
        ("sweep", "[grid]\ncores = [1,\n0]", 6, "`0` will not do"),
        ("sweep", "[grid]\ncores = 2", 5, "must list"),
        ("sweep", "[grid]\ncores = [2, 2]", 5, "twice"),
        ("sweep", "[grid]\nway = [{ cores = 2 }]", 5, "needs a name"),
        ("sweep", "matrix-type = 'f16'", 4, "f32 or f64"),
        ("sweep", "job = 'word-count'\nmatrix-size = 8", 5, "generates no matrices"),
        ("simulate", "matrix-size = 129", 4, "does not model"),
        ("sweep", "baseline = { cores = 1 }", 4, "top of the file"),
        ("sweep", "[baseline]\ncores = 3\n[grid]\ncores = [1, 2]", 4, "cores has no `3`"),
        ("sweep", "[baseline]\njob = 'matmul'\n[grid]\njob = ['matmul', 'tera-sort']", 4, "how the work of"),
        ("sweep", &format!("{plot}\ny = 'speedup'"), 4, "needs baseline"),
        ("sweep", &format!("{plot}\nheat = 'seconds'"), 4, "two axes"),
        ("sweep", &format!("{plot}\nx = 'nodes.fast'\nlog = 'x'\n[grid]\nnodes.fast = [0, 1]"), 4, "above 0"),
        ("sweep", "[gird]", 4, "unknown field"),
        ("sweep", "job = 'sort'", 4, "no job called sort"),
        ("sweep", "job = 'stream'", 4, "--mapper"),
        ("sweep", "tasks = 1\ntasks-per-node = 1", 5, "cannot be used with"),
        ("sweep", "overwrite = true", 4, "sets this itself"),
        ("sweep", "workers = 2", 4, "already says"),
        ("sweep", "inputs = ['A.npy']", 2, "not both"),
        ("sweep", "nodes.quick = 1", 4, "nodes.fast, nodes.slow"),
        ("sweep", "nodes.slow = 'rest'", 4, "needs total-nodes"),
        ("sweep", "fault = 'slow[0-2]:crash'", 4, "no node called slow2"),
        ("sweep", "place = 'tarazu'", 4, "only in simulation"),
        ("sweep", "load.share = 2", 4, "from 0 to 1"),
        ("simulate", "model.rat = 1", 4, "model.rate"),
        ("simulate", "model.fit = 'missing.json'", 4, "cannot read missing.json"),
        ("simulate", "verify = true", 4, "does not model"),
        ("simulate", "fault = 'master:crash'", 4, "does not model master:crash"),
        ("sweep", "pool.mix = 'job'", 4, "only marla simulate"),
        ("simulate", "pool.mix = 'job'", 4, "no axis called job"),
        ("simulate", "pool.clients = 2", 4, "needs pool.mix"),
        ("simulate", "pool.mix = 'cores'\n[grid]\ncores = [1, 2]", 4, "cannot set it"),
        ("simulate", "fault = 'slow0:crash'\npool.mix = 'tasks'\n[grid]\ntasks = [1]", 4, "in a pool"),
        ("simulate", "job = 'each'", 4, "model.unit-cost"),
        ("simulate", &format!("{plot}\nx = 'cores'"), 4, "no axis called cores"),
        ("simulate", &format!("{plot}\ny = 'secs'"), 4, "no measure called secs"),
        ("simulate", "[[plot]]\nname = '../p'", 4, "a plot's name"),
    ];
    for (command, text, line, words) in mistakes {
        sandbox.write("grid.toml", format!("[set]\nsize = 10\ncluster = 'nodes.toml'\n{text}\n"));
        sandbox
            .run(&format!("{command} grid.toml -o out"))
            .exits(2)
            .says(&format!("grid.toml, line {line}:"))
            .says(words);
        assert!(!sandbox.has("out"));
    }
}

fn with_sample() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("cp -R '{CHECKOUT}/tests/samples/sweep-1/.' ."));
    sandbox
}

#[test]
fn stored_results_of_version_1_are_resumed_and_summarised() {
    let sandbox = with_sample();
    let seconds: Vec<_> =
        stored_runs(&sandbox).iter().map(|run| run["measures"]["seconds"].as_f64().unwrap()).collect();
    sandbox.ok("sweep grid.toml -o out").says("2 runs, 2 finished before");
    assert_near(
        number(&table(&sandbox, "out/summary.csv")[0], "mean"),
        (seconds[0] + seconds[1]) / 2.0,
        1e-6,
        "mean",
    );
    // The sample has the report of its first run only.
    let cores: Vec<_> =
        table(&sandbox, "out/runs.csv").iter().map(|row| row["total_cores"].clone()).collect();
    assert_eq!(cores, ["4", ""]);
    sandbox.shell("sed -i 's/repeats = 2/repeats = 3/' grid.toml");
    sandbox.ok("sweep grid.toml -o out").says("made 1 run in");

    sandbox.run("simulate grid.toml -o out").exits(2).says("holds real runs");
    sandbox.run("sweep grid.toml -o .").exits(2).says("holds other files");
    sandbox.shell("sed -i 's/\"version\": 1/\"version\": 2/' out/sweep.json");
    sandbox.run("sweep grid.toml -o out").exits(2).says("version 2");
}

#[test]
fn a_fit_finds_the_rate_at_which_a_stored_run_was_emulated() {
    let sandbox = with_sample();
    let report = sandbox.shell("ls out/reports/*-1.json");
    sandbox.shell("sed -i 's/^rate = .*/rate = 7/' nodes.toml");
    let set = format!("size = 10_000\ncluster = 'nodes.toml'\nmodel.fit = '{}'", report.trim());
    sandbox.write("fitted.toml", format!("repeats = 1\n[set]\n{set}\n"));
    sandbox.ok("simulate fitted.toml -o fitted").says("fitted to out/reports/");
    // The sample's nodes did 6 MB a second between them.
    assert_near(number(&table(&sandbox, "fitted/runs.csv")[0], "seconds"), 43.56 / 6.0, 0.05, "seconds");
}

#[test]
fn a_plan_names_the_bottleneck_and_what_each_upgrade_buys() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.toml", NODES);
    let upgrades = "[[upgrade]]\nlabel = 'more'\nnodes.slow = 8\n[[upgrade]]\nlabel = 'thin'\nmodel.file-server = '2MB'\n";
    sandbox.write("plan.toml", format!("[set]\n{MAP_ONLY}{upgrades}"));
    let plan = sandbox.ok("plan plan.toml").stdout;
    let words = plan.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "marla, 1 per node 20.00 s 6.70 s (-66%)",
        "bottleneck: the cores (least times: the cores 10.00 s) more: at best 5.0",
        "bottleneck: the file server (least times: the file server 30.00 s, the cores 10.00 s)",
    ] {
        assert!(words.contains(expected), "`{expected}` is not in:\n{plan}");
    }
}

#[test]
fn every_ready_made_experiment_loads() {
    let sandbox = Sandbox::new();
    let files = sandbox.shell(&format!("cd '{CHECKOUT}/configs' && ls *.toml"));
    assert!(files.contains("marla-two-level.toml"));
    for file in files.lines() {
        let simulation =
            sandbox.start(&format!("simulate '{CHECKOUT}/configs/{file}' -o {file} --at-once 1"));
        // The 160 settings of the study and 40 under adaptive, ten times each.
        simulation.wait_to_say(if file == "marla-two-level.toml" { "2,000 runs\n" } else { " runs\n" });
    }
    sandbox.ok(&format!("plan '{CHECKOUT}/configs/upgrade-plan.toml'"));
}

#[test]
fn a_sweep_accepts_verify_for_just_the_jobs_that_marla_run_does() {
    let sandbox = Sandbox::new();
    for (job, size, can_verify) in
        [("matmul", 20, true), ("tera-sort", 100, true), ("word-count", 1000, false)]
    {
        sandbox
            .write("grid.toml", format!("repeats = 1\n[set]\njob = '{job}'\nsize = {size}\nverify = true\n"));
        let swept = sandbox.run(&format!("sweep grid.toml -o {job}"));
        if can_verify {
            swept.exits(0)
        } else {
            swept.exits(2).says("no check of its result")
        };
    }
}
