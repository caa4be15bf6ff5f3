//! The two promises: the first release's manual still works, and the job directories that it left still open.
//! Never change what is in `tests/samples` to make these pass.

use std::path::Path;

use crate::docs::run_script;
use crate::rust_jobs::examples;
use crate::sandbox::{Sandbox, attempts, strikes};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");

/// Gives the sandbox a program called `sales`, built from the first release's example.
fn with_old_sales(sandbox: &Sandbox) -> String {
    sandbox.shell(&format!("mkdir .bin && ln -s '{}/sales_1' .bin/sales", examples()));
    "PATH=$PWD/.bin:$PATH\n".into()
}

#[test]
fn the_first_manuals_command_lines_run() {
    let pages = std::fs::read_dir(Path::new(SAMPLES).join("manual-1")).unwrap().flatten();
    let scripts: Vec<_> =
        pages.map(|page| page.path()).filter(|page| page.extension().unwrap() == "sh").collect();
    assert_eq!(scripts.len(), 9);
    for script in scripts {
        let sandbox = Sandbox::new();
        run_script(&sandbox, &(with_old_sales(&sandbox) + &std::fs::read_to_string(script).unwrap()));
    }
}

#[test]
fn the_first_manuals_rust_jobs_give_their_results() {
    let sandbox = Sandbox::new();
    sandbox.write("sales.csv", "north,2.5\nsouth,1\nnorth,4\n");
    sandbox.write("text", "to be or not\nto be\n");
    run_script(&sandbox, "sales_1 run sales sales.csv -o totals; word_count_1 run words text -o counts");
    assert_eq!(sandbox.shell("sort totals"), "north\t6.5\nsouth\t1\n");
    sandbox.holds("counts", "be\t2\nnot\t1\nor\t1\nto\t2\n");
}

/// The first release's jobs, moved to a new folder. They seem to have ended just now, so that none of this machine's
/// programs is newer than they are.
pub fn old_jobs() -> Sandbox {
    unpacked("jobs-1")
}

fn unpacked(archive: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!(
        "tar --no-same-owner -xzf {}/{archive}.tar.gz && touch .marla/*/events-* &&
         sed -i \"s|/mnt/sample|$(pwd -P)|g; s|HOST|$(uname -n)|\" .marla/*/*.json .marla/*/epoch-* $(find . -maxdepth 1 -name 'place-*')",
        shell_words::quote(SAMPLES)
    ));
    sandbox
}

#[test]
fn every_kind_of_job_of_the_first_release_is_finished_or_resumes_with_its_work() {
    let sandbox = old_jobs();
    let commands = String::from_utf8(sandbox.read("commands")).unwrap();
    let path = with_old_sales(&sandbox);
    assert_eq!(commands.lines().count(), 20);
    for (name, command) in commands.lines().filter_map(|line| line.split_once(' ')) {
        for state in ["finished", "early", "late"] {
            let output = format!("{name}-{state}");
            let was_finished = sandbox.has(&output);
            // As the first manual says, another build of a Rust job keeps finished work only when told to.
            let options =
                if name == "sales" { " --resume --report r.json -o" } else { " --report r.json -o" };
            let line = command.replace("OUT", &output).replacen(" -o", options, 1);
            run_script(&sandbox, &format!("{path}{line} 2> said || {{ cat said >&2; false; }}"));
            let said = String::from_utf8(sandbox.read("said")).unwrap();
            // A placement is made anew each time, and its copies are bound to their files' paths, which have changed here.
            if name != "place" {
                let is_finished = said.contains("already finished and") || said.contains("is kept");
                let keeps_work =
                    is_finished || sandbox.json("r.json")["reused_fraction"].as_f64() > Some(0.0);
                assert!(keeps_work && is_finished == was_finished, "{line}: {said}");
                sandbox.shell(&format!("diff -r {output} {name}-finished"));
            }
            assert!(sandbox.ok(&format!("status {output}")).stdout.contains("succeeded"));
        }
    }
}

#[test]
fn a_job_whose_bytes_the_first_release_had_moved_out_of_their_pieces_resumes_with_its_work() {
    for loses_bytes in [false, true] {
        let sandbox = unpacked("moved-1");
        for output in ["file", "parts/"] {
            if loses_bytes {
                let staged = format!(
                    "$(find .marla/{output}/scratch-*/staging-1 -type f -size +1 | sort | head -n 1)"
                );
                sandbox.shell(&format!("printf damage | dd of={staged} conv=notrunc"));
            }
            sandbox.ok(&format!(
                "run stream input --chunk-size 4MiB --mapper ./cat.sh -o {output} --report r.json"
            ));
            let report = sandbox.json("r.json");
            let mapped_again: u64 =
                attempts(&report, "stage", "map").iter().map(|it| it["units"].as_u64().unwrap()).sum();
            assert_eq!((mapped_again, strikes(&report)), (loses_bytes.into(), vec![0]), "{output}");
            assert!(report["stages"][1]["reused_units"].as_u64() > Some(0), "{output}");
        }
        sandbox.shell("cmp input file && cat parts/part-* | cmp input -");
    }
}

#[test]
fn what_a_mended_fault_may_have_spoiled_is_redone_and_the_rest_is_kept() {
    let sandbox = unpacked("spoiled-1");
    let commands = String::from_utf8(sandbox.read("commands")).unwrap();
    assert_eq!(commands.lines().count(), 10);
    for line in commands.lines() {
        let [name, verdict, job] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let run = |state: &str| {
            sandbox.run(&format!("run {job} --chunk-size 333 --report r.json -o {name}-{state}"))
        };
        run("new").exits(0);
        let said = run("half").exits(0).stderr;
        sandbox.holds(&format!("{name}-half"), sandbox.read(&format!("{name}-new")));
        let report = sandbox.json("r.json");
        let map = report["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == "map").unwrap();
        assert_eq!(map["reused_units"].as_u64() > Some(0), verdict == "right", "{name}: {said}");
        assert_eq!(said.contains("an earlier marla worked on it"), verdict == "spoiled", "{name}: {said}");
        match name {
            // Nothing in this one's input or output proves the fault.
            "reduced" => {}
            "twice" => drop(run("finished").exits(2).says("a.md5 is no longer used")),
            _ => {
                let was_wrong =
                    sandbox.read(&format!("{name}-finished")) != sandbox.read(&format!("{name}-new"));
                run("finished").exits(0).says(if was_wrong {
                    "an earlier marla worked"
                } else {
                    "already finished"
                });
                sandbox.holds(&format!("{name}-finished"), sandbox.read(&format!("{name}-new")));
            }
        }
    }
}

#[test]
fn a_large_product_that_the_first_release_left_half_done_keeps_its_finished_rows() {
    let floats = |file: &[u8]| {
        file[128..].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect::<Vec<_>>()
    };
    for options in ["", "--verify --workers 2"] {
        let sandbox = unpacked("bands-1");
        for (name, finished_bytes, bands) in [("narrow", 3 << 17, [3, 4]), ("wide", 130 << 16, [2, 3])] {
            let staged = sandbox
                .read(sandbox.shell(&format!("ls .marla/{name}.npy/scratch-*/staging-1/output")).trim());
            let job = format!("run matmul {name}-A.npy {name}-B.npy --report r.json {options} -o");
            sandbox.ok(&format!("{job} {name}.npy"));
            let (report, resumed) = (sandbox.json("r.json"), sandbox.read(&format!("{name}.npy")));
            assert_eq!([&report["stages"][0]["reused_units"], &report["stages"][0]["units"]], bands);
            assert!(resumed[..finished_bytes] == staged[..finished_bytes], "{name} {options}");
            assert_eq!(strikes(&report).iter().sum::<u64>(), 0);
            // The old rows were summed in another order, so only the last bits may differ from a new product's.
            sandbox.ok(&format!("{job} {name}-new.npy"));
            let (resumed, new) = (floats(&resumed), floats(&sandbox.read(&format!("{name}-new.npy"))));
            assert!(
                resumed.len() == new.len()
                    && resumed.iter().zip(new).all(|(old, new)| (old / new - 1.0).abs() < 1e-5)
            );
        }
    }
}

#[test]
fn spoiled_work_is_not_kept_for_another_command_either() {
    let sandbox = unpacked("spoiled-1");
    sandbox
        .ok("run stream mates.fq --mapper ./cat.sh --chunk-size 333 --resume -o mates-half")
        .says("cut between mates");
    sandbox.holds("mates-half", sandbox.read("mates.fq"));
}
