//! What goes wrong on clusters, as far as one machine without root can show it. The rest is in tests/cluster.

use crate::sandbox::{MULTIPLY, Running, Sandbox, Signal, node, strikes, wait_until};

/// `--ssh` may name any command. This one runs a host's script here, unless the host is called `down`.
pub const NEARBY: &str = r#"--listen 127.0.0.1 --ssh 'sh -c "test $0 != down || exit 255; exec $1"'"#;
const CONTACT: &str = ".marla/C.npy/contact.json";

fn idle_master(sandbox: &Sandbox) -> Running {
    let master = sandbox.start(&format!("{MULTIPLY} --workers 0 --listen 127.0.0.1"));
    master.wait_to_say("add one with: marla worker");
    master
}

#[test]
fn hosts_come_from_a_list_or_a_file_and_one_that_is_down_is_passed_over() {
    let (sandbox, clean) = Sandbox::with_matrices(300);
    sandbox.write("hosts", "\u{feff}# ours\r\nn[01-02] cores=3\r\n\r\nada@m slots=5 # big\r\ndown\r\n");
    for (hosts, cores) in [("hosts", Some([3, 3, 5])), ("n[01-02],down,ada@m,n01", None)] {
        let line = format!("{MULTIPLY} --overwrite --tasks 6 --hosts {hosts} {NEARBY}");
        sandbox.ok(&line).says("going on without down");
        sandbox.holds("C.npy", &clean);
        let report = sandbox.json("r.json");
        let found = ["n01", "n02", "m"].map(|name| node(&report, name)["cores"].as_u64().unwrap());
        assert_eq!((strikes(&report), found), (vec![0; 3], cores.unwrap_or(found)));
    }
}

#[test]
fn a_cluster_file_starts_real_hosts_and_replicas_span_their_racks() {
    let (sandbox, _) = Sandbox::with_matrices(300);
    let file = "[[hosts]]\nnames = 'a[1-3]'\nrack = 1\ncores = 2\n[[hosts]]\nnames = 'ada@b'\nrack = 2\n";
    sandbox.write("hosts.toml", file);
    let place = format!(
        "place A.npy -o placed --cache-dir cache --replicas 2 --cluster hosts.toml --report r.json {NEARBY}"
    );
    sandbox.ok(&place);
    let (placed, report) = (sandbox.json("placed"), sandbox.json("r.json"));
    assert_eq!((&report["emulated"], &node(&report, "a2")["cores"]), (&false.into(), &2.into()));
    let b = placed["nodes"].as_array().unwrap().iter().position(|name| name == "b").unwrap();
    let blocks = placed["files"][0]["blocks"].as_array().unwrap();
    assert!(
        blocks.len() > 10 && blocks.iter().all(|holders| holders.as_array().unwrap().contains(&b.into()))
    );
    for (wrong, words) in [("'ada@b'", "line 5: a2 is named twice"), ("rack = 2", "line 7: unknown field")] {
        sandbox
            .write("hosts.toml", file.replace(wrong, if wrong.contains('@') { "'a2'" } else { "speed = 2" }));
        sandbox.run(&place).exits(2).says(words);
    }
}

#[test]
fn a_mistake_about_where_to_run_is_refused_before_anything_starts() {
    let (sandbox, _) = Sandbox::with_matrices(1);
    sandbox.write("bad", "n1\nn2 cores=many\n");
    sandbox.write("empty", "# none\n");
    for (options, words) in [
        ("--hosts 'n[1-'", "never closed"),
        ("--hosts n[9-1]", "rising range"),
        ("--hosts=-oProxyCommand=x", "is not a host's name"),
        ("--hosts bad", "bad, line 2: `many` is not a number of cores"),
        ("--hosts empty", "empty names no host"),
        ("--hosts ./missing", "cannot read the hosts in ./missing"),
        ("--hosts n1 --ssh no-such-ssh", "no program called no-such-ssh"),
        ("--hosts n1 --ssh false --fault n2:fail", "no node called n2"),
        ("--hosts n1 --workers 2", "cannot be used with"),
        ("--slurm '-N 2 --array=1-9'", "cannot take `--array=1-9`"),
        ("--slurm '-J \"x'", "missing closing quote"),
        ("--allocations 2", "there is no --slurm"),
    ] {
        sandbox.run(&format!("{MULTIPLY} {options}")).exits(2).says(words);
        assert!(!sandbox.has(".marla/C.npy"), "{options}");
    }
}

#[test]
fn with_every_host_down_the_job_says_so_and_how_to_add_a_worker() {
    let (sandbox, _) = Sandbox::with_matrices(1);
    let master = sandbox.start(&format!("{MULTIPLY} --hosts down {NEARBY}"));
    master.wait_to_say("add one with: marla worker");
    sandbox.ok("worker C.npy");
    master.wait().exits(0).says("must work without a password");
}

#[test]
fn a_contact_file_from_an_earlier_run_is_waited_out() {
    let (sandbox, clean) = Sandbox::with_matrices(10);
    let first = idle_master(&sandbox);
    first.signal(Signal::KILL);
    first.wait();
    let worker = sandbox.start("worker C.npy");
    worker.wait_to_say("does not answer");
    sandbox.ok(&format!("{MULTIPLY} --workers 0 --listen 127.0.0.1"));
    worker.wait().exits(0);
    sandbox.holds("C.npy", clean);
}

#[test]
fn a_worker_with_a_wrong_token_or_of_another_release_does_not_get_in() {
    let (sandbox, _) = Sandbox::with_matrices(10);
    let _master = idle_master(&sandbox);
    let contact = sandbox.json(CONTACT);
    let both = format!("the master runs marla 0.0.0, and this worker {}", env!("CARGO_PKG_VERSION"));
    for (key, value, status, words) in
        [("token", "wrong", 75, "does not answer"), ("release", "0.0.0", 1, &both)]
    {
        let mut changed = contact.clone();
        changed[key] = value.into();
        sandbox.write(CONTACT, changed.to_string());
        sandbox.run("worker C.npy --wait 0.2s").exits(status).says(words);
    }
    sandbox.write(CONTACT, contact.to_string());
    assert_eq!(sandbox.status_when("C.npy", "a report", |_| true)["nodes"], serde_json::json!([]));
}

#[test]
fn a_worker_that_finds_no_job_names_the_likely_cause() {
    Sandbox::new().run("worker C.npy --wait 0.1s").exits(75).says("not on a shared filesystem");
}

#[test]
fn a_batch_systems_warning_sends_a_worker_away_and_stops_the_job_resumable() {
    for (signal, name) in [(Signal::USR1, "SIGUSR1"), (Signal::USR2, "SIGUSR2"), (Signal::XCPU, "SIGXCPU")] {
        let sandbox = Sandbox::new();
        sandbox.write("list", "a\n");
        let master = sandbox
            .start("run each list -o out --workers 0 --listen 127.0.0.1 -- sh -c 'touch runs; sleep 99'");
        let worker = sandbox.start("worker out");
        wait_until("a run", || sandbox.has("runs"));
        worker.signal(signal);
        worker.wait().exits(0);
        master.signal(signal);
        master.wait().exits(75).says(name);
    }
}

#[test]
fn a_worker_takes_the_environment_of_each_master_that_it_serves() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    sandbox.write(
        "show",
        "echo \"$ONE ${OTHER-unset} $OWN $MARLA_NODE_TMPDIR\" >seen; mv seen seen-$ONE; sleep 99",
    );
    let _worker = sandbox.start_script("ONE=0 OTHER=0 OWN=mine TMPDIR=. exec $MARLA worker out");
    for (variables, file, expected) in
        [("ONE=1 OTHER=1", "seen-1", "1 1 mine .\n"), ("ONE=2", "seen-2", "2 unset mine .\n")]
    {
        let master = sandbox.start_script(&format!(
            "{variables} OWN=theirs MARLA_NODE_VARIABLES=X,OW* exec $MARLA run each list -o out --fresh --workers 0 \
             --listen 127.0.0.1 -- sh show"
        ));
        wait_until(file, || sandbox.has(file));
        sandbox.holds(file, expected);
        master.signal(Signal::KILL);
        master.wait();
    }
}

#[test]
fn an_emulated_pbs_gives_each_host_the_cores_of_its_chunks() {
    let (sandbox, _) = Sandbox::with_matrices(300);
    // As for select=1:ncpus=8:mpiprocs=2:ompthreads=4+1:ncpus=2+1:ncpus=3+1:ncpus=1, with the second host twice.
    sandbox.write("nodes", "a.site\na.site\nb.site\nb.site\nc.site\n");
    sandbox.write(
        "qstat",
        "#!/bin/sh\nprintf 'Job Id: %s\\n    exec_host = a/0*8+b/0*2+b/\\n\\t1*3+c/0\\n    queue = q\\n' $2",
    );
    let job = "PATH=$PWD:$PATH PBS_NODEFILE=nodes PBS_JOBID=1.server NCPUS=4";
    sandbox.shell(&format!("chmod +x qstat; {job} $MARLA {MULTIPLY} --min-nodes 3 {NEARBY}"));
    let report = sandbox.json("r.json");
    assert_eq!(
        ["a.site", "b.site", "c.site"].map(|name| node(&report, name)["cores"].as_u64().unwrap()),
        [8, 5, 1]
    );
}

#[test]
fn the_thread_count_that_an_emulated_pbs_sets_is_not_taken_for_the_users() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    for workers in ["--workers 1".to_owned(), format!("--hosts n1 {NEARBY}")] {
        for (inherited, seen) in [("8", "2\n"), ("3", "3\n")] {
            sandbox.shell(&format!(
                "PBS_JOBID=1.server NCPUS=8 OMP_NUM_THREADS={inherited} $MARLA run each list -o out --fresh \
                 --cores-per-run 2 {workers} -- sh -c 'echo $OMP_NUM_THREADS'"
            ));
            sandbox.holds("out", seen);
        }
    }
}

#[test]
fn doctor_gives_each_problem_a_fix_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    assert!(sandbox.ok("doctor").stdout.contains("no problems found"));
    let said = sandbox.run(&format!("doctor --hosts up,down {NEARBY}")).exits(1).says("1 problem").stdout;
    assert!(
        said.contains("problem: down did not join") && said.contains("fix: `sh down true` must work"),
        "{said}"
    );
    sandbox.run("doctor missing").exits(2).says("cannot use missing");
    assert_eq!(sandbox.listing(), "");
}

#[test]
fn completions_and_man_pages_cover_the_options() {
    let sandbox = Sandbox::new();
    sandbox.write("marla.bash", sandbox.ok("completions bash").stdout);
    let complete =
        "source marla.bash; COMP_WORDS=(marla doctor --ho); COMP_CWORD=2; _marla marla --ho doctor";
    assert_eq!(sandbox.shell(&format!("bash -c '{complete}; echo $COMPREPLY'")), "--hosts\n");
    assert!(sandbox.ok("man").stdout.contains(".TH marla 1"));
    sandbox.ok("man pages");
    assert!(String::from_utf8(sandbox.read("pages/marla-run-matmul.1")).unwrap().contains(r"\-\-slurm"));
}

#[test]
fn a_missing_program_is_refused_at_once_only_if_a_worker_runs_here() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    for (workers, status) in [("--workers 1", 2), ("--hosts localhost,n1", 2), ("--hosts n1", 1)] {
        let line = format!("run each list -o out --attempts 1 {workers} {NEARBY} -- no-such-program");
        sandbox.run(&line).exits(status).says("no-such-program was not found");
    }
}
