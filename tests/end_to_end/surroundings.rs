//! What happens around a job: a blocked log, strangers at its port, files that are taken away, and limits.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use crate::sandbox::{Sandbox, Signal, wait_until};

/// Its runs last until `go` exists.
const GATED: &str = "run each list -o out -- sh -c 'until [ -e go ]; do sleep 0.02; done; echo $0'";

fn with_items(count: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("seq {count} > list"));
    sandbox
}

fn await_first_task(sandbox: &Sandbox) {
    sandbox.status_when("out", "a task", |report| report["attempts"][0].is_object());
}

#[test]
fn thousands_of_failed_runs_leave_a_log_file_for_each_node_and_marla_logs_shows_them_all() {
    let sandbox = with_items(1000);
    let command = "run each list -o out --workers 4 --keep-going -- ls";
    sandbox.run(command).exits(1).says("1,000 runs failed");
    assert!(std::fs::read_dir(sandbox.path(".marla/out/logs")).unwrap().count() <= 4);
    assert_eq!(sandbox.ok("logs out").stdout.matches("\n== program on ").count(), 4000);
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_the_job_nor_status_nor_sigterm() {
    let sandbox = with_items(20);
    sandbox.shell("mkfifo log");
    let pipe = rustix::fs::open(
        sandbox.path("log"),
        OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .unwrap();
    while rustix::io::write(&pipe, b"x").is_ok() {}
    let master = sandbox.start_script(&format!("exec $MARLA {GATED} 2> log"));
    await_first_task(&sandbox);
    master.signal(Signal::TERM);
    master.wait().exits(75);
    sandbox.write("go", "");
    sandbox.script(&format!("$MARLA {GATED} 2> log")).exits(0);
    sandbox.holds("out", sandbox.read("list"));
}

#[test]
fn a_log_that_is_read_late_gets_every_message() {
    let sandbox = with_items(20);
    let late = "{ until [ -e out ]; do sleep 0.02; done; cat; }";
    let said = sandbox
        .shell(&format!("{{ head -c 65536 /dev/zero; $MARLA run each list -o out -- echo 2>&1; }} | {late}"));
    assert!(said.contains("page: ") && said.lines().last().unwrap().starts_with("wrote out"));
}

#[test]
fn strangers_cannot_use_up_the_masters_files_or_memory_and_workers_still_get_in() {
    marla_storage::system::raise_open_files_limit();
    let header = format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(400_000));
    for (listen, words) in
        [("127.0.0.1", ""), ("127.0.0.1", &header[..]), ("0.0.0.0", "\x16\x03\x01\x3f\x00")]
    {
        let sandbox = with_items(20);
        let master = sandbox.start_script(&format!(
            "ulimit -n 1024; exec $MARLA run each list -o out --workers 0 --listen {listen} -- echo"
        ));
        master.wait_to_say("add one with: marla worker");
        let contact = sandbox.json(".marla/out/contact.json");
        let address = contact["addresses"][0].as_str().unwrap();
        assert!(address.starts_with("127."));
        let connect = |_| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.set_nonblocking(true).unwrap();
            let _ = stream.write(words.as_bytes());
            stream
        };
        let strangers: Vec<_> = (0..1100).map(connect).collect();
        let is_open = |mut stream: &TcpStream| {
            stream.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        wait_until("most to be sent away", || {
            strangers.iter().filter(|stream| is_open(stream)).count() <= 256
        });
        let peak: u32 = sandbox
            .shell(&format!("awk '/VmHWM/ {{ print $2 }}' /proc/{}/status", master.id()))
            .trim()
            .parse()
            .unwrap();
        println!("{peak} kB");
        assert!(peak < 80_000, "the master took {peak} kB");
        if words.is_empty() {
            let mut last = &strangers[1099];
            last.set_nonblocking(false).and(last.set_read_timeout(Some(Duration::from_secs(60)))).unwrap();
            assert_eq!(
                last.read(&mut [0]).unwrap(),
                0,
                "an idle stranger is sent away even when there is room"
            );
        }
        let more: Vec<_> = (0..1100).map(connect).collect();
        sandbox.ok("worker out");
        master.wait().exits(0);
        sandbox.holds("out", sandbox.read("list"));
        drop(more);
    }
}

#[test]
fn an_input_that_is_replaced_stops_the_job_while_its_runs_go_on() {
    let stream = "run stream list -o out --mapper 'until [ -e go ]; do sleep 0.02; done; cat'";
    for job in [GATED, stream] {
        let sandbox = with_items(20);
        let master = sandbox.start(job);
        wait_until("a run", || sandbox.processes().iter().any(|(_, line)| line.starts_with("sleep")));
        sandbox.shell("seq 21 > new; mv new list");
        master.wait().exits(1).says("list changed while the job was running");
    }
}

#[test]
fn a_deleted_job_directory_is_named_as_the_cause_whether_or_not_runs_fail_first() {
    for then in ["", "; touch go"] {
        let sandbox = with_items(200);
        let master = sandbox.start(GATED);
        wait_until("a run", || sandbox.processes().iter().any(|(_, line)| line.starts_with("sleep")));
        sandbox.shell(&format!("rm -rf .marla{then}"));
        let said = master.wait().exits(1).says("error: the job directory .marla/out was deleted").stderr;
        assert!(!said.contains("is kept"), "{said}");
    }
}

#[test]
fn the_limit_on_file_size_is_named_whether_marla_or_the_program_reaches_it() {
    let sandbox = with_items(2);
    for (program, status) in
        [("sh -c 'head -c 3000000 /dev/zero'", 75), ("sh -c 'head -c 3000000 /dev/zero > big'", 1)]
    {
        let ended =
            sandbox.script(&format!("ulimit -f 2000; $MARLA run each list -o out --fresh -- {program}"));
        assert!(!ended.exits(status).says("`ulimit -f` limits each file to").stderr.contains("make room"));
    }
}
