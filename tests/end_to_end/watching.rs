//! What a user sees of a job: the diagnosis, `marla status`, `marla report`, and a batch log.

use std::process::Command;

use serde_json::Value;

use crate::sandbox::{MARLA, Running, Sandbox};

/// Its items only sleep, so their times hold on a loaded machine.
fn sleeping_job(sandbox: &Sandbox, items: &str, options: &str) -> String {
    sandbox.write("items", items);
    format!("run each items -o out --report r.json --cores 1 {options} -- sleep {{}}")
}

/// The diagnosis of the job that has ended, which `said` and `marla report` must both hold.
#[track_caller]
fn diagnosis(sandbox: &Sandbox, said: &str, cause: &str) -> Value {
    let report = sandbox.json("r.json");
    let diagnosis = &report["diagnosis"];
    assert_eq!(diagnosis["cause"], cause, "{said}");
    let reported = sandbox.ok("report out").stdout;
    for words in ["finding", "advice"].map(|field| diagnosis[field].as_str().unwrap()) {
        assert!(said.contains(words) && reported.contains(words), "{words}\n{said}\n{reported}");
    }
    let parts: f64 = diagnosis["seconds"].as_object().unwrap().values().filter_map(Value::as_f64).sum();
    let whole = report["seconds"].as_f64().unwrap() + report["wait_seconds"].as_f64().unwrap();
    assert!((parts - whole).abs() < 1e-6, "the parts add up to {parts} of {whole}");
    diagnosis.clone()
}

fn run_staged(items: &str, options: &str, cause: &str) -> (Value, String) {
    let sandbox = Sandbox::new();
    let said = sandbox.ok(&sleeping_job(&sandbox, items, options)).stderr;
    (diagnosis(&sandbox, &said, cause), said)
}

fn largest_part(diagnosis: &Value) -> &str {
    let parts = diagnosis["seconds"].as_object().unwrap().iter();
    parts.max_by(|a, b| a.1.as_f64().partial_cmp(&b.1.as_f64()).unwrap()).unwrap().0
}

#[test]
fn a_slow_node_is_named_and_the_advice_depends_on_whether_the_others_waited() {
    let slow = "--workers 3 --fault w1:slow=5";
    let (_, said) = run_staged(&"0.1\n".repeat(90), slow, "slow_node");
    assert!(said.contains("diagnosis: w1 took") && said.contains("what else runs on w1"), "{said}");
    let (diagnosis, said) = run_staged(&"0.1\n".repeat(18), &format!("{slow} --policy static"), "slow_node");
    assert!(said.contains("use --policy adaptive") && largest_part(&diagnosis) == "tail", "{said}");
}

#[test]
fn too_few_tasks_are_told_from_too_few_units_and_from_one_long_unit() {
    let (diagnosis, said) = run_staged(&"0.2\n".repeat(12), "--workers 4 --tasks 1", "few_tasks");
    assert!(said.contains("only 1 task for 4 nodes") && said.contains("raise --tasks"), "{said}");
    assert_eq!(largest_part(&diagnosis), "tail");
    let (_, said) = run_staged("2\n", "--workers 3 --min-nodes 3", "few_tasks");
    assert!(said.contains("only 1 unit for 3 cores") && said.contains("more and shorter items"), "{said}");
    run_staged(&("0.05\n".repeat(20) + "3\n"), "--workers 2 --min-nodes 2", "long_unit");
}

#[test]
fn workers_that_come_late_are_blamed_even_if_the_job_began_without_them() {
    let sandbox = Sandbox::new();
    let master = sandbox.start(&sleeping_job(&sandbox, &"0.1\n".repeat(50), "--workers 1"));
    sandbox.progress("out", 0.4);
    let late = ["a", "b", "c"].map(|name| sandbox.start(&format!("worker out --name {name} --wait 1s")));
    let said = master.wait().exits(0).stderr;
    assert_eq!(largest_part(&diagnosis(&sandbox, &said, "late_workers")), "waiting", "{said}");
    assert!(said.contains("workers joined after"), "{said}");
    drop(late);
}

#[test]
fn a_lost_worker_is_a_fault_and_not_a_slow_node() {
    run_staged(&"0.1\n".repeat(40), "--workers 2 --lease 2s --fault w1:hang@0.3s", "faults");
}

#[test]
fn a_job_that_keeps_its_cores_busy_is_blamed_on_nothing_and_its_log_has_a_few_plain_lines() {
    let (diagnosis, said) = run_staged(&"0.25\n".repeat(56), "--workers 2 --min-nodes 2", "none");
    assert_eq!(largest_part(&diagnosis), "computing");
    let progress = said.lines().filter(|line| line.starts_with("map ") && line.contains(" left, 2 workers"));
    assert!((1..=11).contains(&progress.count()) && !said.contains(['\r', '\x1b']), "{said}");
}

/// What the terminal is sent becomes the standard output.
fn on_terminal(sandbox: &Sandbox, arguments: &str) -> Running {
    let line = format!("stty cols 200 rows 50; {} {arguments}", shell_words::quote(MARLA));
    sandbox.spawn(Command::new("script").args(["-qec", &line, "/dev/null"]).env("TERM", "xterm"))
}

#[test]
fn watching_waits_for_the_job_and_ends_with_it_in_a_log_and_on_a_terminal() {
    let sandbox = Sandbox::new();
    let (log, terminal) = (sandbox.start("status out --watch"), on_terminal(&sandbox, "status out --watch"));
    log.wait_to_say("waiting for a job to start");
    sandbox.write("items", "a\nb\n");
    let gated = "[ $0 = a ] || until [ -e gate ]; do sleep 0.05; done";
    let master = sandbox.start(&format!("run each items -o out --cores 1 -- sh -c '{gated}' {{}}"));
    log.wait_to_print("map 50%");
    terminal.wait_to_print("map: 1 of 2 units");
    terminal.wait_to_print("page: http://127.0.0.1:");
    sandbox.write("gate", "");
    master.wait().exits(0);
    let (log, terminal) = (log.wait().exits(0).stdout, terminal.wait().exits(0).stdout);
    assert!(log.contains("each: succeeded") && !log.contains(['\r', '\x1b']), "{log}");
    assert!(terminal.contains("each: succeeded") && terminal.contains("\x1b[2K"), "{terminal}");
}

#[test]
fn escapes_in_node_names_file_names_and_stderr_reach_no_terminal() {
    const ESCAPES: &str = "\x1b]0;x\x07\u{9b}31m\u{202e}";
    let sandbox = Sandbox::new();
    sandbox.write(&format!("in/file{ESCAPES}"), format!("line{ESCAPES}\n"));
    let mapper = "until [ -e gate ]; do sleep 0.05; done; cat >&2; exit 1";
    let master =
        on_terminal(&sandbox, &format!("run stream in -o out --workers 0 --attempts 2 --mapper '{mapper}'"));
    let worker = sandbox.start(&format!("worker out --name 'node{ESCAPES}'"));
    let watcher = on_terminal(&sandbox, "status out --watch");
    watcher.wait_to_print("node\\u{1b}");
    sandbox.write("gate", "");
    let mut outputs = vec![master.wait().exits(1).stdout, watcher.wait().stdout];
    outputs.extend(["status out", "report out", "logs out"].map(|command| sandbox.ok(command).stdout));
    for output in &outputs {
        for place in ["node", "file", "line"] {
            assert!(
                output.contains(&format!("{place}\\u{{1b}}]0;x\\u{{7}}\\u{{9b}}31m\\u{{202e}}")),
                "{output}"
            );
        }
    }
    let json = sandbox.ok("status out --json").stdout;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["nodes"][0]["name"], format!("node{ESCAPES}"));
    for output in outputs.iter().chain([&json, &worker.wait().stderr]) {
        assert!(!output.contains("\x1b]") && !output.contains(['\x07', '\u{9b}', '\u{202e}']), "{output:?}");
    }
}

#[test]
fn the_tunnel_is_given_only_when_the_browser_is_likely_to_be_elsewhere() {
    let sandbox = Sandbox::new();
    let job = sleeping_job(&sandbox, "0\n", "--overwrite");
    let said = |variables: &[(&str, &str)]| {
        // Only a terminal is told the address.
        let mut command = std::process::Command::new("script");
        command.args(["-qec", &format!("{MARLA} {job}"), "/dev/null"]);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("USER", "ada").envs(variables.iter().copied());
        sandbox.spawn(&mut command).wait().exits(0).stdout.replace('\r', "")
    };
    let host = sandbox.shell("uname -n");
    assert!(!said(&[]).contains("ssh"));
    for (variables, jump) in [
        (&[("SSH_CONNECTION", "a 1 b 22")][..], ""),
        (&[("PBS_JOBID", "7"), ("PBS_O_HOST", "login")], "-J ada@login "),
    ] {
        let said = said(variables);
        let address = said.split("page: http://").nth(1).and_then(|rest| rest.split('/').next()).unwrap();
        assert!(said.contains(&format!("ssh -N -L {address}:{address} {jump}ada@{host}")), "{said}");
    }
}

#[test]
fn a_saved_page_replaces_only_another() {
    let sandbox = Sandbox::new();
    sandbox.ok(&sleeping_job(&sandbox, "0\n", ""));
    sandbox.run("report out --html items").exits(2).says("not one of marla's pages");
    sandbox.holds("items", "0\n");
    sandbox.run("report out --html nowhere/page.html").exits(2).says("cannot write");
    sandbox.run("report elsewhere").exits(2).says("there is no job");
    for _ in 0..2 {
        sandbox.ok("report out --html page.html").says("wrote page.html");
    }
}

#[test]
fn every_help_has_an_example_of_its_own_command() {
    let (sandbox, mut commands, mut seen) = (Sandbox::new(), vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = sandbox.ok(&format!("{command} --help")).stdout;
        let example =
            help.split("\nExample").nth(1).unwrap_or_else(|| panic!("marla{command} has no example"));
        assert!(example.contains(&format!("marla{command}")), "marla{command}: {example}");
        let listed =
            help.split("\nCommands:\n").nth(1).unwrap_or("").lines().take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        commands.extend(
            names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{command} {name}")),
        );
        seen += 1;
    }
    assert!(seen >= 20, "only {seen} commands were found");
}

#[test]
fn no_report_or_page_shows_a_credential_of_the_command() {
    let sandbox = Sandbox::new();
    sandbox.write("list", "a\n");
    for (output, job) in [
        ("one", "each list -- false --password 'hunter2 hunter2'"),
        ("two", "stream list --mapper 'API_KEY=hunter2 false | cat'"),
    ] {
        let (name, rest) = job.split_once(' ').unwrap();
        sandbox.run(&format!("run {name} -o {output} --attempts 1 --report {output}.json {rest}")).exits(1);
        sandbox.ok(&format!("report {output} --html {output}.html"));
        let shown = sandbox.shell(&format!("cat {output}.json {output}.html"));
        assert!(shown.contains("***") && !shown.contains("hunter2"), "{job}");
    }
}
