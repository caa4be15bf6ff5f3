//! What the first release stored must still open. Never remake `tests/samples/version-1` to make these pass.

use std::path::Path;
use std::time::{Duration, SystemTime};

use marla_storage::placement::{Placement, frame_checksum, identity};
use serde_json::Value;

use crate::sandbox::{Sandbox, attempts, node};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/version-1");
const MADE_IN: &str = "/mnt/sample";

fn set_time(sandbox: &Sandbox, name: &str, stamp: &Value) {
    let [seconds, nanoseconds] = [0, 1].map(|part| stamp["modified"][part].as_u64().unwrap());
    let time = SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds as u32);
    std::fs::File::open(sandbox.path(name)).unwrap().set_modified(time).unwrap();
}

/// The samples, moved to a new folder, with the times that git does not keep.
fn restored() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!(
        "cp -r {}/. . && mv jobs .marla && sed -i \"s|{MADE_IN}|$(pwd -P)|g\" .marla/*/spec.json placement.json",
        shell_words::quote(SAMPLES)
    ));
    set_time(&sandbox, "input", &sandbox.json(".marla/finished/spec.json")["job"]["inputs"][0]);
    set_time(&sandbox, "finished", &sandbox.json(".marla/finished/commit-1")["files"][0][1]);
    sandbox
}

fn job(output: &str) -> String {
    let mapper = r#"read n; echo $n >>ran; [ "$n$HOLD" != 1008yes ] || sleep 60; echo $n $n"#;
    format!("run stream input --chunk-size 5 --cores 1 --mapper '{mapper}' -o {output} --report r.json")
}

#[test]
fn a_finished_job_is_known_as_finished_and_reported() {
    let sandbox = restored();
    sandbox.ok(&job("finished")).says("already finished");
    let report = sandbox.json("r.json");
    assert!(!sandbox.has("ran") && report["stages"][0]["finished_units"] == 12);
    assert_eq!(
        (attempts(&report, "outcome", "failed").len(), &node(&report, "w1")["strikes"]),
        (1, &1.into())
    );
    assert!(report["diagnosis"]["seconds"]["computing"].as_f64() > Some(0.0));
    assert!(sandbox.ok("report finished").stdout.contains("strike for w1: an injected fault"));
    assert!(sandbox.ok("logs finished").stdout.contains("the job succeeded"));
}

#[test]
fn an_unfinished_job_resumes_and_redoes_nothing() {
    let sandbox = restored();
    assert!(sandbox.ok("status unfinished").stdout.contains("map: 8 of 12 units"));
    sandbox.ok(&job("unfinished")).says("resuming: 8 of 12");
    sandbox.holds("ran", "1008\n1009\n1010\n1011\n");
    sandbox.holds("unfinished", sandbox.read("finished"));
    // Its log has the first task at 0.016 s, and its end at 0.118 s.
    let reported = sandbox.ok("report unfinished").stdout;
    assert!(
        reported.contains("run 1: cancelled, 0.10 s, 1 node") && reported.contains("run 2: finished"),
        "{reported}"
    );
}

#[test]
fn a_report_is_read_with_all_that_it_had() {
    let stored =
        std::fs::read(Path::new(SAMPLES).join("../sweep-1/out/reports/s0f9100c1ad10e2cd-1.json")).unwrap();
    let read =
        serde_json::to_value(serde_json::from_slice::<marla_report::Report>(&stored).unwrap()).unwrap();
    fn assert_within(old: &Value, new: &Value) {
        match old {
            Value::Object(fields) => fields.iter().for_each(|(name, old)| assert_within(old, &new[name])),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(at, old)| assert_within(old, &new[at]))
            }
            _ => assert_eq!(old, new),
        }
    }
    assert_within(&serde_json::from_slice(&stored).unwrap(), &read);
}

#[test]
fn ranks_are_loaded() {
    let sandbox = restored();
    let stored = sandbox.json("ranks.json");
    let _master = sandbox.start(&format!("{} --workers 2 --min-nodes 3 --ranks ranks.json", job("ranked")));
    let report = sandbox.status_when("ranked", "both nodes", |report| report["nodes"][1].is_object());
    let ranks = ["w0", "w1"].map(|name| node(&report, name)["rank"].as_f64().unwrap());
    assert_eq!(ranks, ["w0", "w1"].map(|name| stored["nodes"][name]["rank"].as_f64().unwrap().round()));
    assert!(ranks[0] > ranks[1]);
}

#[test]
fn a_placement_is_used_and_its_copies_keep_their_names_and_checksums() {
    let sandbox = restored();
    sandbox.ok(&format!("{} --workers 2 --placement placement.json", job("placed")));
    assert_eq!(sandbox.json("r.json")["transferred_fraction"], 0.0);
    // A copy is bound to its file's path, so only the placement as it was stored can find it.
    let placement = Placement::load(&Path::new(SAMPLES).join("placement.json")).unwrap();
    let (identity, input) = (identity(&placement.files[0].file), sandbox.read("input"));
    let copy = placement.copy_path("w1", identity, 0);
    let copy = copy.strip_prefix(MADE_IN).unwrap().to_str().unwrap();
    sandbox.holds(copy, [&input[..], &frame_checksum(identity, 0, &input)].concat());
}

#[test]
fn a_placement_is_rebalanced_with_its_number_of_replicas() {
    let sandbox = restored();
    sandbox.write("c.toml", "rate = '1GB'\n[[nodes]]\nname = 'w1'\n[[nodes]]\nname = 'new'\n");
    sandbox.ok("place -o placement.json --rebalance --prune --cluster c.toml");
    assert_eq!(sandbox.json("placement.json")["nodes"], serde_json::json!(["w1", "new"]));
    sandbox.ok(&format!("{} --cluster c.toml --placement placement.json", job("placed")));
    assert_eq!(sandbox.json("r.json")["shared_fraction"], 0.0);
}
