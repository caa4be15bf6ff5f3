//! Workers that fail, die, stall and lie.

use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::sandbox::{MULTIPLY, Sandbox, Signal, attempts, node, signal, strikes};

#[test]
fn under_the_papers_rule_a_node_that_fails_everything_gets_three_strikes_and_stays_blacklisted() {
    let (sandbox, clean) = Sandbox::with_matrices(2000);
    sandbox.slow_cluster(3, "1MB");
    let master = sandbox
        .start(&format!("{MULTIPLY} --cluster slow.toml --tasks 60 --fault w1:fail --strike-rule paper"));
    sandbox.status_when("C.npy", "the blacklisting", |report| node(report, "w1")["blacklisted"] == true);
    sandbox.run("worker C.npy --name w1").exits(1).says("w1 is blacklisted");
    sandbox.ok("cancel C.npy");
    master.wait().exits(75).says("cancelled");
    let report = sandbox.json("r.json");
    assert_eq!(
        (strikes(&report), &report["faults"][0]["fired"], &report["emulated"]),
        (vec![0, 3, 0], &3.into(), &true.into())
    );
    assert!(sandbox.ok("logs C.npy").stdout.contains("strike 3 for w1"));

    sandbox.ok(&format!("{MULTIPLY} --workers 3 --tasks 60 --strike-rule paper")).says("refused w1");
    let report = sandbox.json("r.json");
    assert_eq!((strikes(&report), attempts(&report, "node", "w1").len()), (vec![0, 3, 0], 0));
    sandbox.holds("C.npy", clean);
}

#[test]
fn a_task_that_fails_everywhere_strikes_nobody_and_one_node_is_never_blamed() {
    let (sandbox, clean) = Sandbox::with_matrices(500);
    for (nodes, faults) in [(1, "--fault w0:fail"), (3, "--fault w0:fail --fault w1:fail --fault w2:fail")] {
        sandbox
            .run(&format!("{MULTIPLY} --workers {nodes} {faults}"))
            .exits(1)
            .says("of C.npy failed 4 times: an injected fault");
        let report = sandbox.json("r.json");
        assert_eq!(
            (strikes(&report), &report["status"], sandbox.has("C.npy")),
            (vec![0; nodes], &"failed".into(), false)
        );
    }
    sandbox.ok(&format!("{MULTIPLY} --fault w0:fail@attempt=1-3"));
    assert_eq!(strikes(&sandbox.json("r.json")), [0]);
    sandbox.holds("C.npy", clean);
}

#[test]
fn half_of_32_workers_may_die_at_any_kind_of_moment() {
    let (sandbox, clean) = Sandbox::with_matrices(4000);
    sandbox.slow_cluster(32, "500kB");
    for moment in ["", "@attempt=2", "@30%", "@0.3s"] {
        let crashes: String = (0..16).map(|node| format!(" --fault w{}:crash{moment}", node * 2)).collect();
        // The lease is far longer than the test waits, so only the closed connections can tell.
        sandbox
            .ok(&format!("{MULTIPLY} --overwrite --cluster slow.toml --lease 1h --speculate off{crashes}"));
        sandbox.holds("C.npy", &clean);
        assert!(
            sandbox.json("r.json")["faults"].as_array().unwrap().iter().all(|fault| fault["fired"] == 1),
            "{moment}"
        );
    }
}

#[test]
fn every_kind_of_fault_fires_and_leaves_the_bytes_alone() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    sandbox.slow_cluster(3, "2MB");
    let faults = [
        "w1:hang@10%",
        "w1:slow=20",
        "w1:drop=0.6",
        "w1:mute=1s@10%",
        "w1:fail@0.1s",
        "master:drop=0.3",
        "master:mute=1s@30%",
    ];
    for (fault, policy) in faults.iter().flat_map(|fault| [(fault, "adaptive"), (fault, "marla --tasks 30")])
    {
        sandbox.ok(&format!(
            "{MULTIPLY} --overwrite --cluster slow.toml --lease 0.5s --fault {fault} --policy {policy}"
        ));
        sandbox.holds("C.npy", &clean);
        assert!(sandbox.json("r.json")["faults"][0]["fired"].as_u64() > Some(0), "{fault}");
    }
}

#[test]
fn faults_of_storage_meet_the_real_handling_of_each_error() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    let run = |fault: &str| sandbox.run(&format!("{MULTIPLY} --workers 2 --tasks 8 --fault {fault}"));
    for (fault, cause) in [
        ("w1:io-error=1@attempt=1", Some("Input/output error")),
        ("w1:stale=1@attempt=1", Some("Stale file handle")),
        ("w1:stall=0.1s", None),
        ("master:stall=0.1s", None),
    ] {
        run(fault).exits(0);
        sandbox.holds("C.npy", &clean);
        let report = sandbox.json("r.json");
        let failed = attempts(&report, "outcome", "failed");
        assert_eq!(failed.is_empty(), cause.is_none(), "{fault}");
        assert!(
            failed.iter().all(|it| it["cause"].as_str().unwrap().ends_with(cause.unwrap())),
            "{failed:?}"
        );
        assert!(report["faults_fired"][fault].as_u64() > Some(0), "{fault}");
    }
    for (fault, status, words) in [
        ("w[0-1]:full", 75, "make room on that disk"),
        ("master:full", 75, "make room on that disk"),
        ("master:io-error=1", 1, "Input/output error"),
    ] {
        run(fault).exits(status).says(words);
        // A node that had not heard of its fault before the stop has it still to come.
        let resumed = run(fault);
        if resumed.status == 75 { run(fault) } else { resumed }.exits(0);
        sandbox.holds("C.npy", &clean);
        assert!(sandbox.json("r.json")["faults_fired"][fault].as_u64() > Some(0), "{fault}");
    }
}

#[test]
fn a_flaky_fault_fails_the_same_runs_each_time_and_is_counted_over_all_masters() {
    let sandbox = Sandbox::new();
    let each = "run each --grid n=1..30 -o out --fresh --report r.json --strike-rule paper --attempts 9 --strikes 99";
    let program = r#"-- sh -c 'echo "$1" >> ran' _ {n}"#;
    let runs = [(); 2].map(|()| {
        sandbox.ok(&format!("{each} --cores 1 --tasks 30 --fault w0:flaky=0.3 {program}"));
        sandbox.shell("sort ran; rm ran")
    });
    let repeats = runs[0].lines().count() - 30;
    assert!(runs[0] == runs[1] && repeats > 0, "{runs:?}");
    assert_eq!(sandbox.json("r.json")["faults_fired"], serde_json::json!({"w0:flaky=0.3": repeats}));

    let command = "run each --grid n=1..9 -o other --report r.json --workers 3 --tasks 9 \
        --fault w[0-1]:crash --fault master:crash@100% --fault w2:slow@attempt=99 -- echo {n}";
    sandbox.run(command).exits(-9);
    sandbox.ok(command);
    let expected = serde_json::json!({"w[0-1]:crash": 2, "master:crash@100%": 1, "w2:slow@attempt=99": 0});
    assert_eq!(sandbox.json("r.json")["faults_fired"], expected);
}

#[test]
fn a_hung_worker_is_got_round_by_a_duplicate_or_else_by_its_lease() {
    let (sandbox, clean) = Sandbox::with_matrices(500);
    for (options, field, value) in
        [("--speculate on --lease 1h", "origin", "duplicate"), ("--lease 1s", "outcome", "lost")]
    {
        sandbox.ok(&format!("{MULTIPLY} --overwrite --workers 2 --policy static --fault w1:hang {options}"));
        assert!(!attempts(&sandbox.json("r.json"), field, value).is_empty(), "{options}");
        sandbox.holds("C.npy", &clean);
    }
}

#[test]
fn late_duplicates_the_slow_nodes_task_on_a_fast_one() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    sandbox.slow_cluster(2, "8MB");
    sandbox.ok(&format!("{MULTIPLY} --cluster slow.toml --policy static --speculate on --fault w1:slow=100"));
    let report = sandbox.json("r.json");
    assert_eq!(attempts(&report, "origin", "duplicate")[0]["node"], "w0");
    assert_eq!(
        (&attempts(&report, "node", "w1")[0]["outcome"], strikes(&report)),
        (&"cancelled".into(), vec![0, 0])
    );
    sandbox.holds("C.npy", clean);
}

#[test]
fn a_worker_that_gets_sigterm_leaves_without_a_strike() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    sandbox.slow_cluster(2, "1.5MB");
    let master = sandbox.start(&format!("{MULTIPLY} --cluster slow.toml"));
    sandbox.progress("C.npy", 0.1);
    signal(sandbox.worker("w1"), Signal::TERM);
    master.wait().exits(0).says("w1 left");
    let report = sandbox.json("r.json");
    assert_eq!((strikes(&report), attempts(&report, "outcome", "lost").len()), (vec![0, 0], 0));
    sandbox.holds("C.npy", clean);
}

/// `marla chaos` cannot do this. Its faults strike between two requests, and a real signal at any instruction.
#[test]
fn signals_at_seeded_moments_leave_the_bytes_alone() {
    let (sandbox, clean) = Sandbox::with_matrices(600);
    sandbox.slow_cluster(3, "1500kB");
    sandbox.ok("gen text --bytes 1500kB -o text");
    let counts = sandbox
        .shell("tr -s ' ' '\\n' <text | grep . | LC_ALL=C sort | uniq -c | awk '{ print $2 \"\\t\" $1 }'");
    let shuffle = "run word-count text -o counts --reducers 4";
    let (jobs, mut random) =
        ([(MULTIPLY, "C.npy", clean), (shuffle, "counts", counts.into())], ChaCha8Rng::seed_from_u64(0));
    let signals = [Signal::STOP, Signal::KILL, Signal::TERM];
    for ((job, output, clean), which) in jobs.iter().flat_map(|job| signals.map(|which| (job, which))) {
        let command = format!("{job} --cluster slow.toml --lease 0.5s");
        let master = sandbox.start(&command);
        for _ in 0..4 {
            std::thread::sleep(Duration::from_millis(random.random_range(20..250)));
            let processes = sandbox.processes();
            let victim = processes.get(random.random_range(0..4) % processes.len().max(1));
            victim.inspect(|(victim, _)| signal(*victim, which));
            if which == Signal::STOP {
                std::thread::sleep(Duration::from_millis(random.random_range(100..800)));
                victim.inspect(|(victim, _)| signal(*victim, Signal::CONT));
            }
        }
        let ended = master.wait();
        assert!([0, 75, -9, -15].contains(&ended.status), "{}", ended.stderr);
        if sandbox.path(output).exists() {
            sandbox.holds(output, clean);
        }
        sandbox.ok(&command);
        sandbox.holds(output, clean);
        sandbox.shell(&format!("rm -r {output} .marla/{output}"));
    }
}

#[test]
fn a_paused_master_strikes_nobody() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    sandbox.slow_cluster(3, "1MB");
    sandbox.ok(&format!("{MULTIPLY} --cluster slow.toml --lease 2s --attempts 1 --fault master:mute=5s@30%"));
    let report = sandbox.json("r.json");
    assert_eq!((strikes(&report), attempts(&report, "outcome", "lost").len()), (vec![0; 3], 0));
    sandbox.holds("C.npy", clean);
}

#[test]
fn a_corrupt_node_is_caught_by_another_and_gets_the_strike() {
    let (sandbox, clean) = Sandbox::with_matrices(2000);
    for options in ["--workers 2", "--workers 3 --tasks 12", "--workers 3 --policy static"] {
        sandbox
            .ok(&format!("{MULTIPLY} --overwrite --fault w1:corrupt --verify {options}"))
            .says("failed verification");
        sandbox.holds("C.npy", &clean);
        let strikes = strikes(&sandbox.json("r.json"));
        assert!(strikes[1] > 0 && strikes.iter().sum::<u64>() == strikes[1], "{options}: {strikes:?}");
    }
    sandbox.ok(&format!("{MULTIPLY} --overwrite --workers 2 --fault w1:corrupt"));
    assert!(sandbox.read("C.npy") != clean, "the fault must be real");
    sandbox
        .run(&format!("{MULTIPLY} --overwrite --fault w0:corrupt --verify"))
        .exits(1)
        .says("failed verification");
    assert_eq!(strikes(&sandbox.json("r.json")), [0]);
}

#[test]
fn when_every_node_corrupts_results_the_hint_does_not_ask_for_more_attempts() {
    let (sandbox, _) = Sandbox::with_matrices(2000);
    for options in ["--workers 1 --fault w0:corrupt", "--workers 3 --fault w[0-2]:corrupt"] {
        let ended = sandbox.run(&format!("{MULTIPLY} --fresh --verify {options}")).exits(1);
        assert!(!ended.stderr.contains("--attempts"), "{}", ended.stderr);
        ended.says("failed verification").says("check what the nodes share");
    }
}

#[test]
fn a_straggler_that_still_holds_the_staged_file_cannot_change_the_output() {
    let (sandbox, clean) = Sandbox::with_matrices(2000);
    let master = sandbox.start(&format!("{MULTIPLY} --workers 0 --listen 127.0.0.1 --lease 1s --verify --fault bad:corrupt --fault bad:slow=3000"));
    let bad = sandbox.start("worker C.npy --name bad --cores 1");
    sandbox.progress("C.npy", 0.0);
    bad.signal(Signal::STOP);
    // The worst that it could do on waking: write through the handle that it has.
    let staged = sandbox.shell("ls .marla/C.npy/scratch-*/staging-1/output");
    let mut handle = std::fs::OpenOptions::new().write(true).open(sandbox.path(staged.trim())).unwrap();
    sandbox.ok("worker C.npy --name good");
    master.wait().exits(0);
    let before = sandbox.listing();
    std::io::Write::write_all(&mut handle, &[0xff; 1000]).unwrap();
    bad.signal(Signal::CONT);
    bad.wait().exits(0);
    sandbox.holds("C.npy", clean);
    assert_eq!(sandbox.listing(), before);
}

#[test]
fn with_no_worker_left_the_job_says_so_and_stops_resumable() {
    let (sandbox, clean) = Sandbox::with_matrices(500);
    let command = format!("{MULTIPLY} --tasks 4 --fault w0:crash@attempt=2 --wait 2s");
    sandbox.run(&command).exits(75).says("add one with: marla worker").says("no usable worker");
    assert_eq!(sandbox.json("r.json")["status"], "stopped");
    sandbox.ok(&command).says("resuming");
    sandbox.holds("C.npy", clean);
}

#[test]
fn an_input_that_changes_during_the_job_is_refused() {
    for change in [
        "printf x | dd of=B.npy bs=1 seek=999 conv=notrunc",
        "truncate -s 1000 B.npy",
        "cp A.npy new; mv new B.npy",
    ] {
        let (sandbox, _) = Sandbox::with_matrices(1000);
        sandbox.slow_cluster(1, "2MB");
        let master = sandbox.start(&format!("{MULTIPLY} --cluster slow.toml"));
        sandbox.progress("C.npy", 0.0);
        sandbox.shell(change);
        master.wait().exits(1).says("B.npy changed while the job was running");
        assert!(!sandbox.has("C.npy"));
    }
}
