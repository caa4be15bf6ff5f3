//! `marla chaos`: what it passes, what it finds, and what it leaves alone.

use crate::clusters::NEARBY;
use crate::docs::{INPUTS, run_script};
use crate::rust_jobs::examples;
use crate::sandbox::{Ended, Sandbox, Signal};

const PASSED: &str = "nothing found: the output was the same under";

fn names_in(sandbox: &Sandbox) -> String {
    sandbox.shell("find . -type f -printf '%p %s %T@\\n' -o -print | sort")
}

#[track_caller]
fn passes(ended: Ended) -> String {
    assert!(ended.status == 0 && ended.stdout.contains(PASSED), "{}{}", ended.stdout, ended.stderr);
    ended.stdout
}

/// Returns the last line, which is the command.
#[track_caller]
fn finds(ended: Ended, words: &str) -> String {
    let said = format!("{}{}", ended.stdout, ended.stderr);
    assert!(ended.status == 1 && said.contains(&format!("found: {words}")), "{said}");
    said.lines().last().unwrap().to_owned()
}

#[test]
fn every_built_in_job_passes() {
    let sandbox = Sandbox::new();
    run_script(&sandbox, &format!("{INPUTS}\nmarla gen matrices --count 100 -o A.zarr"));
    let puma = [
        "word-count text.txt",
        "k-means movies.txt --iterations 2",
        "tera-sort records.txt",
        "term-vector books",
        "grep text.txt --pattern t[a-z]+",
        "histogram-ratings movies.txt",
        "histogram-movies movies.txt",
        "classification movies.txt --centroids centroids.txt",
        "inverted-index books",
        "sequence-count text.txt",
        "self-join keys.txt",
        "adjacency-list edges.txt",
        "ranked-inverted-index sequences.txt",
        "stream text.txt --mapper cat --combiner uniq --reducer uniq -o parts/",
    ];
    let others = [
        "matmul A.npy B.npy",
        "einsum bij,bjk,bkl->bil A.npy A.zarr B.npy -o C.zarr",
        "each --grid n=1..9 -- echo {n}",
        "streaming -input text.txt -mapper cat -reducer 'wc -l' -numReduceTasks 2 --chunk-size 8kB",
    ];
    let jobs = puma.map(|job| format!("{job} --reducers 3 --chunk-size 8kB"));
    let jobs = Vec::from_iter(jobs.into_iter().chain(others.map(String::from)).enumerate());
    let listed = sandbox.ok("run --help").stdout;
    let listed =
        listed.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next())
    {
        assert!(name == "help" || jobs.iter().any(|(_, job)| job.starts_with(&format!("{name} "))), "{name}");
    }
    let before = names_in(&sandbox);
    // Much of the time goes into waiting for leases, so several run at once.
    std::thread::scope(|scope| {
        for share in jobs.chunks(6) {
            let run = |(seed, job): &(usize, String)| {
                passes(sandbox.run(&format!("chaos --runs 2 --seed {seed} {job}")))
            };
            scope.spawn(move || share.iter().map(run).count());
        }
    });
    assert_eq!(names_in(&sandbox), before);
}

#[test]
fn a_program_that_prints_its_attempt_differs_only_when_retried_and_the_printed_command_shows_it() {
    let sandbox = Sandbox::new();
    sandbox.write("it's a list", "{a,b}\n$HOME\nc\nd\n");
    for (seed, workers) in [(0, ""), (1, "--workers 2")] {
        let job =
            format!("each \"it's a list\" {workers} -- sh -c 'true\necho $MARLA_ATTEMPT \"$1\"' _ {{}}");
        let ended = sandbox.run(&format!("chaos --seed {seed} {job}"));
        let command = finds(ended, "the output differs only when work is retried");
        assert!(command.contains("marla run each ") && command.matches("--fault").count() == 1, "{command}");
        run_script(&sandbox, &command);
    }
    // The second command must not be taken for the first, whose job is finished.
    for output in ["chaos-output", "chaos-2-output"] {
        assert_eq!(sandbox.shell(&format!("cut -c 3- {output}")), "{a,b}\n$HOME\nc\nd\n");
        assert_ne!(sandbox.shell(&format!("cut -c 1 {output}")), "1\n1\n1\n1\n");
    }
}

#[test]
fn a_lone_item_and_a_reducer_are_retried_too() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "a\nb\nc\nd\ne\nf\ng\nh\n");
    for job in [
        "each --grid n=1 -- sh -c 'echo $MARLA_ATTEMPT'",
        "stream text --mapper cat --reducer 'cat; echo $MARLA_ATTEMPT' --reducers 4",
    ] {
        finds(sandbox.run(&format!("chaos {job}")), "the output differs only when work is retried");
    }
}

#[test]
fn a_program_that_appends_to_a_shared_file_differs_between_clean_runs() {
    let sandbox = Sandbox::new();
    let ended = sandbox.run("chaos each --grid n=1..4 -- sh -c 'echo >> shared; wc -l < shared'");
    let command = finds(ended, "the output differs between two clean runs");
    let outputs = [(); 2].map(|()| sandbox.shell(&format!("{command}; cat chaos-output")));
    assert!(!command.contains("--fault") && outputs[0] != outputs[1], "{command}: {outputs:?}");
}

#[test]
fn a_program_that_fails_or_hangs_on_a_retry_is_found_and_injected_failures_alone_are_not() {
    let sandbox = Sandbox::new();
    let each = |options: &str, on_retry: &str| {
        sandbox.run(&format!(
            "chaos --runs 1 {options} --grid n=1..9 -- sh -c '[ $MARLA_ATTEMPT = 1 ] || {on_retry}'"
        ))
    };
    let command = finds(each("each --attempts 2", "exit 3"), "the job fails only under faults");
    sandbox.script(&command).exits(1).says("status 3");
    each("each --attempts 1", "true").exits(2).says("no fault of a node was tested; 1 schedule used up");

    // Shrinking would wait for the limit again and again, so the search is stopped once it has seen the hang.
    let hangs = "chaos --patience 8s each --grid n=1..9 -- sh -c '[ $MARLA_ATTEMPT = 1 ] || sleep 600'";
    let before = names_in(&sandbox);
    let chaos = sandbox.start(hangs);
    chaos.wait_to_print("HANGS");
    chaos.signal(Signal::INT);
    chaos.wait().exits(-2);
    assert_eq!(names_in(&sandbox), before);
}

#[test]
fn nothing_that_the_job_would_write_is_touched() {
    let sandbox = Sandbox::new();
    sandbox.write("work/job.toml", "output = 'out'\nreport = 'r.json'\nranks = 'ranks'\nupdate = true\n");
    let job = r#"each - --config job.toml --results t.csv --job-dir job --makes '{}.made' \
        -- sh -c 'echo $MARLA_ATTEMPT > "$1"' _ {out}"#;
    let with_items = |command: &str| format!("cd work; printf '%s\\n' a ../b $PWD/c d | {command}");
    sandbox.shell(&with_items(&format!("$MARLA run {job}")));
    let before = names_in(&sandbox);
    let command =
        finds(sandbox.script(&with_items(&format!("$MARLA chaos {job}"))), "the output differs only when");
    assert_eq!(names_in(&sandbox), before);

    sandbox.shell(&with_items(&command));
    assert!(sandbox.shell("find work/chaos-files -name '*.made' | xargs cat").contains('2'));
    sandbox.shell("rm -r work/chaos-* work/.marla");
    assert_eq!(names_in(&sandbox), before);
}

#[test]
fn faults_go_to_the_nodes_that_a_launcher_gives() {
    let job = format!("each --grid n=1..4 --hosts gpu-1,ada@gpu-2 {NEARBY} -- echo");
    let said = passes(Sandbox::new().run(&format!("chaos --runs 1 --seed 3 {job}")));
    assert!(
        said.contains("  gpu-")
            && said.contains(":flaky=1@attempt=1 (")
            && !said.contains("flaky=1@attempt=1 (0)"),
        "{said}"
    );
}

#[test]
fn a_programs_own_job_passes_in_a_pool() {
    let sandbox = Sandbox::new();
    sandbox.ok("gen text --bytes 50kB -o text");
    let pool = sandbox.start("pool p --workers 2 --cores 1 --listen 127.0.0.1");
    ["w0 joined", "w1 joined"].iter().for_each(|words| pool.wait_to_say(words));
    let said =
        passes(sandbox.script(&format!(
            "{}/word_count chaos --runs 2 words text --chunk-size 5kB --pool p",
            examples()
        )));
    assert!(said.contains(":flaky=1@attempt=1"), "{said}");
    sandbox.ok("cancel p");
    pool.wait();
}

#[test]
fn what_chaos_cannot_run_is_refused() {
    let sandbox = Sandbox::new();
    for (arguments, words) in [
        ("each --grid n=1..2 -- false", "without any fault: item"),
        ("matmul missing.npy missing.npy", "without any fault: cannot read missing.npy"),
        ("each --grid n=1..2 --fault w0:fail -- true", "chooses the faults"),
        ("each --grid n=1..2 --workers 0 -- true", "marla pool"),
        ("each --grid n=1..2 --runs 3 -- true", "put it before the job's name"),
        ("each --grid n=1..2 -I a --makes a.out -- touch {out}", "cannot move the files of --makes"),
    ] {
        sandbox.run(&format!("chaos {arguments}")).exits(2).says(words);
    }
    assert_eq!(names_in(&sandbox), ".\n");
}
