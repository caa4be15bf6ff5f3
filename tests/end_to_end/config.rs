//! `--config`, and the files in configs/.

use crate::sandbox::{Sandbox, attempts};

#[test]
fn keys_are_flags_and_flags_win() {
    let (sandbox, clean) = Sandbox::with_matrices(500);
    let keys = "output = 'C.npy'\r\nreport = 'r.json'\r\nworkers = 2\r\ntasks-per-node = 3\r\nspeculate = false\r\noverwrite = true\r\n";
    sandbox.write("job.toml", format!("\u{feff}{keys}fault = ['w0:slow=2', 'w1:slow=2']\r\n"));
    for (flags, tasks) in [("", 6), ("--workers 3", 9), ("--tasks 5", 5)] {
        sandbox.ok(&format!("run matmul A.npy B.npy --config job.toml {flags}"));
        let report = sandbox.json("r.json");
        assert_eq!(
            (attempts(&report, "outcome", "done").len(), &report["faults"][1]["fault"]),
            (tasks, &"w1:slow=2".into())
        );
        sandbox.holds("C.npy", &clean);
    }
}

#[test]
fn only_one_flag_says_where_workers_run_and_it_wins_over_the_file() {
    let (sandbox, clean) = Sandbox::with_matrices(10);
    let job = "run matmul A.npy B.npy -o C.npy";
    sandbox.run(&format!("{job} --workers 1 --hosts localhost")).exits(2).says("cannot be used with");
    sandbox.write("job.toml", "hosts = 'localhost'\n");
    sandbox.ok(&format!("{job} --config job.toml --workers 1 --report r.json"));
    assert_eq!(sandbox.json("r.json")["nodes"][0]["name"], "w0");
    sandbox.holds("C.npy", &clean);
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let (sandbox, _) = Sandbox::with_matrices(1);
    let options = [
        ("wrokers = 2", "no option called wrokers"),
        ("tasks_per_node = 2", "did you mean tasks-per-node?"),
        ("faults = []", "did you mean fault?"),
        ("lease = 'soon'", "not a time"),
        ("verify = 1", "true or false"),
        ("policy = [1]", "single"),
        ("cores =", ""),
    ];
    let clusters = [
        ("[[nodes]]\nname = 'a'\ncores = 0", "cores must be above 0"),
        ("[[nodes]]\nname = 'master'", "is taken"),
        ("rate = 'fast'\nnodes = []", "not a size"),
    ];
    for (flag, cases) in [("config", &options[..]), ("cluster", &clusters)] {
        for (text, cause) in cases {
            sandbox.write("file.toml", format!("# a comment\n{text}\n"));
            sandbox
                .run(&format!("run matmul A.npy B.npy -o C.npy --{flag} file.toml"))
                .exits(2)
                .says("file.toml, line 2")
                .says(cause);
        }
    }
}

#[test]
fn every_ready_made_file_runs() {
    let (sandbox, clean) = Sandbox::with_matrices(10);
    for (folder, flag) in [("jobs", "config"), ("clusters", "cluster")] {
        let files: Vec<_> =
            std::fs::read_dir(format!("{}/configs/{folder}", env!("CARGO_MANIFEST_DIR"))).unwrap().collect();
        assert!(!files.is_empty());
        for file in files {
            sandbox.ok(&format!(
                "run matmul A.npy B.npy -o C.npy --overwrite --{flag} '{}'",
                file.unwrap().path().display()
            ));
            sandbox.holds("C.npy", &clean);
        }
    }
}
