//! Kept work is trusted only while all that it can be seen to depend on is unchanged, and a job's own writing raises
//! no alarm.

use crate::promises::old_jobs;
use crate::sandbox::{Ended, Sandbox, Signal, signal, wait_until};

const EACH: &str = "$MARLA run each list -o out --cores 1";

impl Ended {
    #[track_caller]
    fn notices(self, change: &str) {
        self.exits(2).says(change).says("--fresh").says("--resume");
    }

    #[track_caller]
    fn stays_finished(self) -> Self {
        self.exits(0).says("already finished and up to date (checked: ")
    }
}

fn with_items(count: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!(
        "mkdir d; for n in $(seq {count}); do echo old $n > d/$n.txt; echo d/$n.txt; done > list"
    ));
    sandbox
}

/// `line` is finished until `file` is edited, and then says so. The edit keeps the file's size and time.
#[track_caller]
fn depends_on(sandbox: &Sandbox, line: &str, file: &str) {
    sandbox.shell("rm -rf out .marla");
    sandbox.script(line).exits(0);
    sandbox.script(line).stays_finished();
    let (path, text) = (sandbox.path(file), String::from_utf8(sandbox.read(file)).unwrap());
    let time = path.metadata().unwrap().modified().unwrap();
    assert!(text.contains("old"), "{file}");
    sandbox.write(file, text.replace("old", "new"));
    std::fs::File::open(&path).unwrap().set_modified(time).unwrap();
    let ended = sandbox.script(line);
    assert!(ended.status == 2, "{line} missed {file}: {}", ended.stderr);
    ended.notices(&format!("{file} has changed"));
    sandbox.write(file, text);
}

#[test]
fn an_items_files_count_in_any_spelling() {
    let sandbox = with_items(3);
    for command in ["cat", "dd status=none if={}", "sh -c 'cat \"$MARLA_INPUT\"'"] {
        depends_on(&sandbox, &format!("{EACH} -- {command}"), "d/2.txt");
    }
    sandbox.write("list", "1\n2\n3\n");
    for command in ["cat d/{}.txt", "sh -c 'cat d/$1.txt' _ {}", "sh -c 'cat \"d/${0}.txt\"'"] {
        depends_on(&sandbox, &format!("{EACH} -- {command}"), "d/2.txt");
    }
    sandbox.write("list", "d/1.txt d/2.txt\n");
    depends_on(&sandbox, &format!("{EACH} -- sh -c 'cat $1' _ {{}}"), "d/2.txt");

    sandbox.write("list", "d\n");
    let line = format!("{EACH} --fresh -- grep -r old");
    sandbox.script(&line).exits(0);
    sandbox.write("d/deep/4.txt", "old");
    sandbox.script(&line.replace(" --fresh", "")).notices("the file d has changed");
}

#[test]
fn a_changed_item_is_not_mixed_with_kept_rows_and_the_offered_flags_work() {
    let sandbox = with_items(6);
    sandbox.shell("mv d/6.txt six");
    sandbox.script(&format!("{EACH} -- cat")).exits(1);
    sandbox.shell("mv six d/6.txt; echo new 1 > d/1.txt");
    for flag in ["", "--overwrite"] {
        sandbox.script(&format!("{EACH} {flag} -- cat")).notices("the file d/1.txt has changed");
    }
    sandbox.script(&format!("{EACH} --resume -- cat")).exits(0);
    sandbox.holds("out", "old 1\nold 2\nold 3\nold 4\nold 5\nold 6\n");
    sandbox.script(&format!("{EACH} -- cat")).stays_finished().says("the list, 6 files of items, 1 program");

    sandbox.shell("echo new 2 > d/2.txt");
    sandbox.script(&format!("{EACH} --resume -- cat")).exits(0).says("kept as it is");
    sandbox.script(&format!("{EACH} -- cat")).stays_finished();
    sandbox.script(&format!("{EACH} --fresh -- cat")).exits(0);
    sandbox.holds("out", sandbox.shell("cat d/*"));
}

#[test]
fn files_that_the_runs_made_must_still_be_there() {
    let sandbox = with_items(3);
    for command in [r#"'wc -l < "$1" > "$2"' _ {} {.}.count"#, r#"'wc -l < "$1" > "${1%.txt}.count"' _ {}"#] {
        let line = format!("{EACH} -- sh -c {command}");
        sandbox.script(&format!("rm -rf out .marla; {line}")).exits(0);
        sandbox.script(&line).stays_finished();
        sandbox.shell("rm d/*.count");
        sandbox.script(&line).notices("the file d/1.count is gone");
    }
}

#[test]
fn files_that_a_command_names_count_in_any_spelling() {
    let sandbox = with_items(2);
    for name in ["pat", "my pat", "refs/a.fa", "index.1.bt2", "g.fa", "g.fa.bwt"] {
        sandbox.write(name, "old\n");
    }
    let cases = [
        ("grep -f pat", "pat"),
        ("grep -fpat", "pat"),
        ("grep --file=./pat|cat", "pat"),
        ("grep -f \"my pat\"", "my pat"),
        ("grep -f my\\ pat", "my pat"),
        ("cat<pat", "pat"),
        ("cat \"$PWD\"/pat ~/pat", "pat"),
        ("cat $REFERENCE", "refs/a.fa"),
        ("cat ${UNSET:-pat}", "pat"),
        ("D=refs; cat $D/a.fa", "refs/a.fa"),
        ("cd refs && cat a.fa", "refs/a.fa"),
        ("cat refs/*.fa", "refs/a.fa"),
        ("grep -r old refs", "refs/a.fa"),
        ("echo $(cat pat)", "pat"),
        ("echo -x index", "index.1.bt2"),
        ("echo mem g.fa -", "g.fa.bwt"),
    ];
    for (mapper, file) in cases {
        let line =
            format!("HOME=$PWD REFERENCE=refs/a.fa $MARLA run stream d/1.txt -o out --mapper '{mapper}'");
        depends_on(&sandbox, &line, file);
    }
    depends_on(&sandbox, "$MARLA run stream d/1.txt -o out --mapper cat --reducer 'grep -f pat'", "pat");
    depends_on(&sandbox, "$MARLA streaming -input d/1.txt -output out -mapper 'grep -f pat'", "pat");
    depends_on(&sandbox, "$MARLA streaming -input d/1.txt -output out -mapper 'cat p' -files pat#p", "pat");
    depends_on(&sandbox, "$MARLA run word-count d/1.txt -o out", "d/1.txt");
}

#[test]
fn a_script_counts_however_it_is_started() {
    let sandbox = with_items(2);
    sandbox.write("s.py", "print('old')\n");
    sandbox.write("bin/tool", "#!/bin/sh\npython3 \"$(dirname \"$0\")/../s.py\"\n");
    sandbox.shell("chmod +x bin/tool");
    let commands = [
        "sh -c 'python3 s.py $1' _",
        "sh -c 'python3 s.py|cat'",
        "sh -c 'python3 \"$PWD/s.py\"'",
        "sh -c 'python3 ~/s.py'",
        "python3 -m s",
        "python3 -c 'import s'",
        "timeout 60 tool",
    ];
    for command in commands {
        depends_on(&sandbox, &format!("HOME=$PWD PATH=$PWD/bin:/usr/bin:/bin {EACH} -- {command}"), "s.py");
    }
    depends_on(
        &sandbox,
        "bash -c 'f() { python3 s.py; }; export -f f; $MARLA run stream list -o out --mapper f'",
        "s.py",
    );
    sandbox.write("list", "python3 s.py 1\npython3 s.py 2\n");
    depends_on(&sandbox, &format!("{EACH} -- sh -c {{}}"), "s.py");
}

#[test]
fn what_a_script_names_counts_in_turn() {
    let sandbox = with_items(2);
    let script = "import os, model\nfrom pkg import (\n  first,\n  second,\n)\nimport far\nimport pkg.deep.third\n\
        open('config.yaml'); open(os.path.join(os.path.dirname(__file__), 'data', 'table.csv'))\n";
    sandbox.write("src/sim.py", script);
    sandbox.write("src/pkg/first.py", "from .helper import x\n");
    sandbox.write("config.yaml", "# old\nweights: weights.bin\n");
    let files = [
        "src/model.py",
        "src/pkg/second.py",
        "src/pkg/helper.py",
        "src/pkg/deep/third.py",
        "lib/far.py",
        "src/data/table.csv",
        "weights.bin",
    ];
    files.iter().for_each(|file| sandbox.write(file, "x = 'old'\n"));
    for file in files.into_iter().chain(["config.yaml"]) {
        depends_on(&sandbox, &format!("PYTHONPATH=lib {EACH} -- python3 src/sim.py"), file);
    }
    sandbox.write("main.pl", "use lib 'perl'; use My::Model; require './other.pl';\n");
    sandbox.write("job", ". ./settings\n");
    sandbox.write("f.R", "source(\"g.R\")\n");
    for (command, file) in [
        ("perl main.pl", "perl/My/Model.pm"),
        ("perl main.pl", "other.pl"),
        ("sh job", "settings"),
        ("cat f.R", "g.R"),
    ] {
        ["perl/My/Model.pm", "other.pl"].iter().for_each(|file| sandbox.write(file, "'old';\n"));
        ["settings", "g.R"].iter().for_each(|file| sandbox.write(file, "x=old\n"));
        depends_on(&sandbox, &format!("{EACH} -- {command}"), file);
    }
}

#[test]
fn a_mended_module_is_not_mixed_with_the_rows_of_the_old_one() {
    let sandbox = Sandbox::new();
    sandbox.shell("seq 4 > list");
    sandbox.write("sim.py", "import sys, model\nprint(model.f(int(sys.argv[1])))\n");
    sandbox.write("model.py", "def f(n): return 12 // (4 - n)\n");
    sandbox.script(&format!("{EACH} -- python3 sim.py")).exits(1);
    sandbox.write("model.py", "def f(n): return 12 // n\n");
    sandbox.script(&format!("{EACH} -- python3 sim.py")).notices("the program model.py has changed");
    sandbox.script(&format!("{EACH} --fresh -- python3 sim.py")).exits(0);
    sandbox.holds("out", "12\n6\n4\n3\n");
}

#[test]
fn named_variables_and_search_paths_count_and_are_not_stored() {
    let sandbox = with_items(2);
    sandbox.write("s.py", "import os; os.environ.get('K')\n");
    let cases = [
        ("K=secret-1", "K=secret-10", "sh -c 'echo ${#K}'", "K has changed"),
        ("K=secret-1", "", "python3 s.py", "K is no longer set"),
        ("", "K=1", "sh -c 'echo $K'", "K is newly set"),
        ("PYTHONPATH=secret-1", "PYTHONPATH=b", "python3 s.py", "PYTHONPATH has changed"),
    ];
    for (before, after, command, change) in cases {
        sandbox.script(&format!("rm -rf out .marla; {before} {EACH} -- {command}")).exits(0);
        sandbox.script(&format!("{before} UNNAMED=1 {EACH} -- {command}")).stays_finished();
        sandbox.script(&format!("{after} {EACH} -- {command}")).notices(change);
        sandbox.script("grep -r secret-1 .marla").exits(1);
    }
}

#[test]
fn a_script_that_is_replaced_while_the_job_runs_stops_it_and_nothing_mixed_is_kept() {
    for count in [6, 100_000] {
        let sandbox = Sandbox::new();
        // The third item replaces it, once, when the first two have been seen to be finished for long enough.
        let old = "[ $1 != 3 ] || [ ! -e once ] || { until rm go; do sleep 0.01; done; rm once; mv next s.sh; }\necho old\n";
        sandbox.write("s.sh", old);
        sandbox.shell(&format!("seq {count} > list; echo 'echo new' > next; touch once go"));
        sandbox
            .script(&format!("{EACH} -- sh s.sh"))
            .exits(1)
            .says("the program s.sh has changed since the start");
        assert!(!sandbox.has("out"));
        if count == 6 {
            sandbox.write("s.sh", old);
            sandbox.script(&format!("echo 'echo new' > next; {EACH} -- sh s.sh")).exits(0);
            sandbox.holds("out", "old\n".repeat(6));
        }
    }
}

#[test]
fn data_that_changes_while_the_job_runs_is_named_and_checked_again_afterwards() {
    let sandbox = with_items(3);
    sandbox.write("pat", "old\n");
    let line =
        format!("{EACH} -- sh -c 'while [ $1 = d/3.txt -a ! -e go ]; do sleep 0.01; done; grep -f pat $1' _");
    let master = sandbox.start_script(&format!("exec {line}"));
    sandbox.progress("out", 0.5);
    sandbox.shell("echo o > next; mv next pat; touch go");
    master.wait().exits(0).says("taken for its own writing: go, pat;");
    sandbox.script(&line).stays_finished();
    sandbox.write("pat", "l\n");
    sandbox.script(&line).notices("the file pat has changed");
}

#[test]
fn an_item_that_is_edited_after_its_run_is_named_and_noticed() {
    let sandbox = with_items(3);
    let line = format!("{EACH} -- sh -c 'while [ $1 = d/3.txt -a ! -e go ]; do sleep 0.01; done; cat $1' _");
    let master = sandbox.start_script(&format!("exec {line}"));
    sandbox.progress("out", 0.5);
    sandbox.shell("echo edited > d/1.txt; touch go");
    master.wait().exits(0).says("d/1.txt");
    sandbox.script(&line).notices("the file d/1.txt has changed");
}

/// Kills everything while the fourth of six items runs. `between` then happens, and the job must resume and finish.
#[track_caller]
fn survives_a_kill(sandbox: &Sandbox, command: &str, between: &str) {
    let hold = r#"sh -c '[ $0 != d/4.txt ] || [ -e go ] || sleep 999; exec "$@"' {}"#;
    let line = format!("{EACH} --report r.json -- {hold} {command} {{}}");
    // The kill takes the guardian too, so nothing of marla is left to remove the runs' temporary folders.
    let temporary = tempfile::tempdir().unwrap();
    let master =
        sandbox.start_script(&format!("export TMPDIR='{}'; exec {line}", temporary.path().display()));
    wait_until("three items in the journal", || {
        sandbox.script(r#"grep -q '"unit":2' .marla/out/*/journal-1"#).status == 0
    });
    wait_until("the fourth item", || {
        sandbox.processes().iter().any(|(_, line)| line.starts_with("sleep 999"))
    });
    sandbox.processes().iter().for_each(|(process, _)| signal(*process, Signal::KILL));
    master.wait().exits(-9);
    sandbox.script(&format!("touch go; {between}\n{line}")).exits(0).says("resuming: 3 of 6");
    sandbox.script(&format!("{between}\n{line}")).stays_finished();
}

#[test]
fn a_jobs_own_writing_raises_no_alarm() {
    let commands = [
        "sh -c 'echo $0 >> log'",
        "sh -c 'echo $0 | tee -a log'",
        "python3 logs.py",
        "python3 logs.py --also=log",
        "sed -i s/old/new/",
        "rm -f",
        "gzip",
        "cp -t copies",
        "sh -c 'echo $1 >> $0' {//}/all",
    ];
    for (command, has_old_log) in commands.iter().flat_map(|command| [(command, false), (command, true)]) {
        let sandbox = with_items(6);
        sandbox.write(
            "logs.py",
            "import helper\nopen('log', 'a').write('ran')\nopen('state.json', 'w').write('\"d/1.txt\"')\n",
        );
        sandbox.shell(&format!(
            "echo > helper.py; mkdir copies; {}",
            if has_old_log { "echo earlier > log" } else { "" }
        ));
        survives_a_kill(&sandbox, command, "unset PYTHONDONTWRITEBYTECODE");
    }
}

#[test]
fn unrelated_edits_and_another_allocation_raise_no_alarm() {
    let sandbox = with_items(6);
    let script = "# See plot.py.\nimport os, helper\nlog = plot = other = os.environ.get('SLURM_JOB_ID'), os.getenv('TMPDIR')\n\
        print(os.environ.get('SSH_CONNECTION'), os.environ['PATH'] and 2 * 3)\n";
    sandbox.write("sim.py", script);
    sandbox.shell("touch helper.py helper.R plot.py other.py log");
    let between = "for file in helper.R plot.py other.py log d/7.txt new-$$.py; do echo $$ >> $file; done
        cp sim.py same; mv same sim.py; touch helper.py; cp list same; mv same list; mkdir -p tmp
        export SLURM_JOB_NAME=$$ SSH_CONNECTION=$$ TMPDIR=$PWD/tmp PATH=$PATH:/$$ OMP_NUM_THREADS=$$";
    survives_a_kill(&sandbox, "python3 sim.py", between);
}

#[test]
fn a_job_of_the_first_release_notices_what_was_modified_after_it() {
    let sandbox = old_jobs();
    let line = |state: &str| format!("$MARLA run each list -o each-{state} -- ./wc.sh -l");
    sandbox.shell("touch -d '1 minute' items/1");
    sandbox.script(&line("finished")).notices("the file items/1 has changed");
    sandbox.script(&line("early")).notices("the file items/1 has changed");
    sandbox.script(&line("early --resume")).exits(0).says("resuming");
    sandbox.script(&line("early")).stays_finished();
    sandbox.shell("echo >> cat.sh");
    sandbox
        .run("run stream text --chunk-size 1kB --mapper ./cat.sh -o parts-early/")
        .notices("the program cat.sh has changed");
}

#[test]
fn a_sweep_keeps_no_timings_of_other_inputs_or_modules() {
    let sandbox = Sandbox::new();
    sandbox.write("grid.toml", "repeats = 1\n[set]\njob = 'each'\ninputs = ['list']\ncommand = ['sh', 's.sh']\n[grid]\nworkers = [1, 2]\n");
    sandbox.write("s.sh", ". ./lib.sh; echo $1 | tee -a log\n");
    sandbox.shell("echo 0.1 > list; echo a=1 > lib.sh");
    sandbox.ok("sweep grid.toml -o out");
    sandbox.shell("echo 0.1 > list");
    sandbox.ok("sweep grid.toml -o out").says("2 finished before");
    sandbox.shell("echo 0.9 > list");
    sandbox.run("sweep grid.toml -o out").notices("the input list has changed");
    sandbox.ok("sweep grid.toml -o out --fresh");
    sandbox.holds("log", "0.1\n0.1\n0.9\n0.9\n");
    sandbox.shell("echo a=2 > lib.sh");
    sandbox.run("sweep grid.toml -o out").notices("the program lib.sh has changed");
    sandbox.ok("sweep grid.toml -o out --resume").says("2 finished before");
    sandbox.ok("sweep grid.toml -o out").says("2 finished before");
}

#[test]
fn work_that_was_allowed_an_exit_status_is_not_kept_once_it_is_not() {
    let sandbox = with_items(2);
    sandbox.script(&format!("{EACH} --ok-exit 0,3 -- sh -c 'exit 3'")).exits(0);
    sandbox.script(&format!("{EACH} -- sh -c 'exit 3'")).notices("exit status 3 counted as success");
}

#[test]
fn the_rest_of_a_flag_is_no_program() {
    let sandbox = Sandbox::new();
    sandbox.shell("echo 5 > list; mkdir .bin; echo '#!/bin/sh' > .bin/t; chmod +x .bin/t");
    let command = "PATH=$PWD/.bin:$PATH $MARLA run each list -o out -- test {} -gt 1";
    sandbox.script(command).exits(0);
    sandbox.shell("echo 'echo changed' >> .bin/t");
    sandbox.script(command).exits(0).says("already finished");
}
