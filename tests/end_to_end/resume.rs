//! Running a command again.

use rand::{Rng, SeedableRng};

use crate::sandbox::{MULTIPLY, Sandbox, Signal, node, signal, strikes, wait_until};

const CRASH: &str = "--tasks 20 --fault master:crash@60%";

fn reused(sandbox: &Sandbox) -> f64 {
    sandbox.json("r.json")["reused_fraction"].as_f64().unwrap()
}

fn endings(sandbox: &Sandbox) -> Vec<String> {
    let runs = sandbox.json("r.json")["runs"].take();
    runs.as_array().unwrap().iter().map(|run| run["ending"].as_str().unwrap().to_owned()).collect()
}

/// Kills the master past halfway, and waits for its workers to go with it.
fn crash(sandbox: &Sandbox) {
    sandbox.run(&format!("{MULTIPLY} {CRASH}")).exits(-9);
    wait_until("the workers to end", || sandbox.processes().is_empty());
    assert!(!sandbox.has("C.npy"));
}

#[test]
fn after_kill_9_of_everything_the_same_command_keeps_what_was_reported() {
    let (sandbox, clean) = Sandbox::with_matrices(2000);
    sandbox.slow_cluster(3, "1MB");
    let master = sandbox.start(&format!("{MULTIPLY} --cluster slow.toml"));
    sandbox.progress("C.npy", 0.55);
    sandbox.processes().iter().for_each(|(process, _)| signal(*process, Signal::KILL));
    master.wait().exits(-9);
    assert!(sandbox.ok("status C.npy").stdout.contains("its master died"));
    sandbox.ok(&format!("{MULTIPLY} --workers 2 --policy static"));
    assert!(reused(&sandbox) > 0.5);
    sandbox.holds("C.npy", clean);
    assert_eq!(endings(&sandbox), ["killed", "finished"]);
    sandbox.shell("rm .marla/C.npy/events-1");
    sandbox.ok(MULTIPLY).says("already finished");
    assert_eq!(endings(&sandbox), ["unknown", "finished"]);
    sandbox.ok(&format!("{MULTIPLY} --fresh"));
    assert_eq!(endings(&sandbox), ["finished"]);
}

#[test]
fn ctrl_c_sigterm_and_a_warning_stop_the_job_resumable() {
    let signals =
        [(Signal::INT, -2, "cancelled"), (Signal::TERM, 75, "cancelled"), (Signal::USR2, 75, "out_of_time")];
    for (which, status, ending) in signals {
        let (sandbox, clean) = Sandbox::with_matrices(1000);
        sandbox.slow_cluster(2, "500kB");
        let master = sandbox.start(&format!("{MULTIPLY} --cluster slow.toml"));
        sandbox.progress("C.npy", 0.1);
        master.signal(which);
        master.wait().exits(status).says("same command");
        assert_eq!((&sandbox.json("r.json")["status"], sandbox.processes().len()), (&"stopped".into(), 0));
        sandbox.ok(MULTIPLY);
        assert!(reused(&sandbox) > 0.1);
        assert_eq!(endings(&sandbox), [ending, "finished"]);
        sandbox.holds("C.npy", clean);
    }
}

#[test]
fn damage_to_the_journal_or_the_staged_output_costs_only_time() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(3);
    for round in 0..24 {
        crash(&sandbox);
        let name = sandbox
            .shell(&format!("ls .marla/C.npy/scratch-*/{}", ["journal-*", "staging-*/output"][round % 2]));
        let mut bytes = sandbox.read(name.trim());
        let place = random.random_range(0..bytes.len() / 2);
        match round / 2 % 3 {
            0 => bytes.truncate(place),
            1 => bytes[place] ^= 1 << random.random_range(0..8),
            _ => bytes[place..].fill(0),
        }
        sandbox.write(name.trim(), bytes);
        sandbox.ok(&format!("{MULTIPLY} --workers 2"));
        sandbox.holds("C.npy", &clean);
        assert!(strikes(&sandbox.json("r.json")).iter().all(|&strikes| strikes == 0));
        std::fs::remove_file(sandbox.path("C.npy")).unwrap();
    }
}

#[test]
fn a_crash_fires_once_per_job_and_fresh_starts_over() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    crash(&sandbox);
    sandbox.ok(&format!("{MULTIPLY} {CRASH}"));
    assert!(reused(&sandbox) >= 0.6);
    std::fs::remove_file(sandbox.path("C.npy")).unwrap();
    crash(&sandbox);
    sandbox.ok(&format!("{MULTIPLY} --fresh"));
    assert_eq!(reused(&sandbox), 0.0);
    sandbox.holds("C.npy", clean);
}

#[test]
fn another_jobs_finished_work_is_refused_naming_what_changed() {
    let (sandbox, _) = Sandbox::with_matrices(1000);
    crash(&sandbox);
    sandbox.run("run matmul B.npy A.npy -o C.npy").exits(2).says("another order");
    sandbox.ok("gen matrices --count 1000 --seed 9 -o B.npy --overwrite");
    for flag in ["", "--resume", "--overwrite"] {
        sandbox
            .run(&format!("{MULTIPLY} {flag}"))
            .exits(2)
            .says("the input B.npy has changed")
            .says("--fresh");
    }
    sandbox.ok(&format!("{MULTIPLY} --fresh"));
    sandbox.ok("run matmul A.npy B.npy -o D.npy");
    sandbox.holds("C.npy", sandbox.read("D.npy"));
}

#[test]
fn a_finished_job_is_left_alone_unless_it_or_its_output_has_changed() {
    let (sandbox, clean) = Sandbox::with_matrices(100);
    sandbox.ok(MULTIPLY);
    let before = sandbox.listing();
    sandbox.ok("run matmul ./A.npy B.npy -o C.npy --workers 2").says("already finished");
    sandbox
        .run("run matmul A.npy A.npy -o C.npy")
        .exits(2)
        .says("from another job: the input B.npy is no longer used");
    assert_eq!(sandbox.listing(), before);
    assert!(sandbox.ok("status C.npy").stdout.starts_with("matmul: succeeded"));
    sandbox.write("C.npy", "edited");
    sandbox.run(MULTIPLY).exits(2).says("has changed since marla wrote it");
    sandbox.run(&format!("{MULTIPLY} --overwrite --fault w0:fail")).exits(1);
    sandbox.holds("C.npy", "edited");
    sandbox.ok(&format!("{MULTIPLY} --overwrite"));
    sandbox.holds("C.npy", clean);
}

#[test]
fn an_output_that_appears_during_the_job_is_not_replaced() {
    let (sandbox, clean) = Sandbox::with_matrices(100);
    let master = sandbox.start(&format!("{MULTIPLY} --workers 0 --listen 127.0.0.1"));
    master.wait_to_say("waiting");
    sandbox.run(MULTIPLY).exits(2).says("is still running");
    sandbox.write("C.npy", "somebody's");
    sandbox.ok("worker C.npy");
    master.wait().exits(1).says("something else made C.npy");
    sandbox.holds("C.npy", "somebody's");
    sandbox.ok(&format!("{MULTIPLY} --overwrite"));
    assert_eq!(reused(&sandbox), 1.0);
    sandbox.holds("C.npy", clean);
}

#[test]
fn workers_outlive_a_masters_crash_and_serve_the_next() {
    let (sandbox, clean) = Sandbox::with_matrices(2000);
    let workers = ["a", "b"].map(|name| sandbox.start(&format!("worker C.npy --name {name}")));
    let command = format!("{MULTIPLY} {CRASH} --workers 0 --min-nodes 2 --listen 127.0.0.1");
    sandbox.run(&command).exits(-9);
    workers[0].wait_to_say("does not answer");
    sandbox.ok(&command);
    workers.into_iter().for_each(|worker| drop(worker.wait().exits(0)));
    assert!(node(&sandbox.json("r.json"), "b")["tasks"].as_u64() > Some(0));
    sandbox.holds("C.npy", clean);
}

#[test]
fn a_stopped_master_that_wakes_after_another_took_over_changes_nothing() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    sandbox.slow_cluster(2, "1MB");
    let old = sandbox.start(&format!("{MULTIPLY} --cluster slow.toml --lease 1s --fault master:hang@30%"));
    wait_until("the master to stop", || {
        sandbox.shell(&format!("cat /proc/{}/stat", old.id())).contains(") T ")
    });
    sandbox.ok(MULTIPLY).says("taking over");
    let state = || sandbox.shell("stat -c '%i %s %y' C.npy r.json; ls .marla/C.npy; $MARLA status C.npy");
    let before = state();
    old.signal(Signal::CONT);
    old.wait().exits(75).says("another master has taken this job over");
    assert_eq!(state(), before);
    sandbox.holds("C.npy", clean);
    sandbox.ok(MULTIPLY).says("already finished");
}

#[test]
fn a_limit_on_file_size_stops_the_job_as_a_full_disk_does() {
    let (sandbox, clean) = Sandbox::with_matrices(1000);
    assert_eq!(sandbox.shell(&format!("ulimit -f 1000; $MARLA {MULTIPLY}; echo $?")), "75\n");
    assert!(!sandbox.has("C.npy"));
    sandbox.ok(MULTIPLY);
    sandbox.holds("C.npy", clean);
}
