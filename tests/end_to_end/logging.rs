//! The log that `MARLA_LOG` switches on.

use crate::sandbox::{Ended, MULTIPLY, Sandbox};

/// Like the real ones, these stand-ins for ssh and srun run the worker elsewhere. They do not pass `MARLA_LOG` on.
const OVER_SSH: &str = r#"--listen 127.0.0.1 --hosts far --ssh 'sh -c "unset MARLA_LOG; exec $1"'"#;
const SRUN: &str = "#!/bin/sh\nunset MARLA_LOG\nwhile [ \"${1#--}\" != \"$1\" ]; do shift; done\nSLURMD_NODENAME=far exec \"$@\"\n";
const IN_SLURM: &str = "PATH=$PWD/bin:$PATH SLURM_JOB_ID=1 SLURM_JOB_NODELIST=far";

fn multiply(sandbox: &Sandbox, variables: &str, options: &str) -> Ended {
    sandbox.script(&format!(
        "unset MARLA_LOG; {variables} $MARLA {MULTIPLY} --overwrite --fresh --quiet {options}"
    ))
}

/// The lines that this process wrote with this `field=value` in them.
fn lines_of<'a>(log: &'a str, process: &str, field: &str) -> Vec<&'a str> {
    let own = log.lines().filter(|line| line.starts_with(&format!("[marla {process}, pid ")));
    own.filter(|line| line.split(' ').any(|word| word == field)).collect()
}

#[test]
fn every_task_can_be_followed_in_the_log_whichever_launcher_started_its_worker() {
    // That many tasks give more lines than a launcher shows of a remote worker's other messages.
    const TASKS: usize = 40;
    let (sandbox, clean) = Sandbox::with_matrices(1500);
    sandbox.write("bin/srun", SRUN);
    sandbox.shell("chmod +x bin/srun");
    for (variables, options, worker) in
        [("", "", "worker w0"), ("", OVER_SSH, "worker far"), (IN_SLURM, "--listen 127.0.0.1", "worker far")]
    {
        let (variables, options) =
            (format!("MARLA_LOG=debug {variables}"), format!("--tasks {TASKS} {options}"));
        let log = multiply(&sandbox, &variables, &options).exits(0).stderr;
        sandbox.holds("C.npy", &clean);
        for task in 0..TASKS {
            let of_worker = lines_of(&log, worker, &format!("task={task}"));
            let of_master = lines_of(&log, "master", &format!("task={task}")).join("\n");
            for step in ["task assigned", "result kept", "attempt ended"] {
                assert!(of_master.contains(step), "the master must log `{step}` for task {task}:\n{log}");
            }
            assert!(of_worker.len() >= 2, "{worker} must log the start and the end of task {task}:\n{log}");
        }
    }
}

#[test]
fn nothing_is_logged_unless_the_filter_asks_for_it() {
    let (sandbox, _) = Sandbox::with_matrices(10);
    for variables in ["", "MARLA_LOG=", "MARLA_LOG=off", "MARLA_LOG=marla_lab=trace"] {
        assert_eq!(multiply(&sandbox, variables, "").exits(0).stderr, "", "{variables}");
    }
    let log = multiply(&sandbox, "MARLA_LOG=marla_worker=debug", "").exits(0).stderr;
    assert!(!log.is_empty() && log.lines().all(|line| line.starts_with("[marla worker w0, pid ")), "{log}");
}

#[test]
fn a_bad_filter_is_refused_before_anything_starts() {
    let (sandbox, _) = Sandbox::with_matrices(1);
    for (filter, words) in [
        ("dbug", "`dbug` is not a level"),
        ("marla_worker=", "`` is not a level"),
        ("hyper=trace", "`hyper` is not a part of marla"),
    ] {
        multiply(&sandbox, &format!("MARLA_LOG={filter}"), "")
            .exits(2)
            .says(words)
            .says("marla_worker=debug");
        assert!(!sandbox.has(".marla/C.npy"));
    }
}

#[test]
fn the_most_detailed_log_holds_no_token() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    let job = "run each list -o out -- sh -c 'cat .marla/out/contact.json' _";
    let log = sandbox.script(&format!("MARLA_LOG=trace $MARLA {job}")).exits(0).says(" TRACE ").stderr;
    let contact = sandbox.json("out");
    for token in [&contact["token"], &contact["page"]["token"]] {
        assert!(!log.contains(token.as_str().unwrap()), "{log}");
    }
}

#[test]
fn a_line_of_the_log_is_not_taken_for_the_reason_why_a_worker_died() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    let job = "run each list -o out -- sh -c 'if mkdir once; then kill -KILL $PPID; fi' _";
    let ended = sandbox.script(&format!("MARLA_LOG=debug $MARLA {job}")).exits(0);
    ended.says("[marla worker w0").says("(SIGKILL); starting it again");
}
