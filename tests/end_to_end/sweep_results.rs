//! What a sweep measures and compares: scaling, counters, bytes, memory, checksums and faults.

use crate::lab::{Row, assert_near, number, table};
use crate::sandbox::Sandbox;

fn column(rows: &[Row], name: &str) -> Vec<String> {
    rows.iter().map(|row| row[name].clone()).collect()
}

fn sweep(sandbox: &Sandbox, text: &str) -> Vec<Row> {
    sandbox.write("grid.toml", format!("repeats = 1\n{text}\n"));
    sandbox.ok("sweep grid.toml -o out");
    table(sandbox, "out/runs.csv")
}

#[test]
fn speedup_and_efficiency_follow_amdahl_and_gustafson() {
    let sandbox = Sandbox::new();
    sandbox.write("nodes.toml", "rate = '1MB'\nnodes = [{ name = 'n', count = 1 }, { name = 'big', count = 0, cores = 2, clock = 2 }]");
    // Each node does 1 MB a second, after 4 s in which it does nothing. So the baseline takes 16 s.
    let set = "job = 'stream'\nsize = '12MB'\nchunk-size = '100kB'\nreducers = 0\ncluster = 'nodes.toml'\n\
        tasks-per-node = 1\nmodel.task-cost = '4s'\nmodel.stage-cost = 0";
    let expected = [
        ("nodes.n = 1", 1.0, 1.0),
        ("nodes.n = 4", 16.0 / 7.0, 4.0),
        ("nodes.n = 4, size = '48MB'", 4.0, 4.0),
        ("nodes.n = 2, size = '48MB'", 4.0 * 16.0 / 28.0, 2.0),
        ("nodes.n = 0, nodes.big = 1, cores = 1", 16.0 / 10.0, 2.0),
        ("nodes.n = 0, nodes.big = 1, cores = 8", 16.0 / 7.0, 4.0),
    ];
    let cases = expected.iter().zip(0..).map(|((keys, ..), at)| format!("{{ label = {at}, {keys} }}"));
    let cases = Vec::from_iter(cases).join(", ");
    sandbox.write(
        "grid.toml",
        format!("repeats = 1\nbaseline.case = 0\n[set]\n{set}\n[grid]\ncase = [{cases}]"),
    );
    sandbox.ok("simulate grid.toml -o out");
    let rows = table(&sandbox, "out/runs.csv");
    assert_eq!(rows.len(), expected.len());
    for (row, (keys, speedup, ideal)) in rows.iter().zip(expected) {
        assert_near(number(row, "speedup"), speedup, 0.02, keys);
        assert_near(number(row, "efficiency"), speedup / ideal, 0.02, keys);
        assert_eq!(number(row, "ideal_speedup"), ideal, "{keys}");
    }
    assert_eq!(sandbox.shell("ls out/plots"), "efficiency.svg\nseconds.svg\nspeedup.svg\n");
}

#[test]
fn real_runs_say_what_they_read_and_agree_whatever_their_cores() {
    let sandbox = Sandbox::new();
    let rest = "[grid]\nmatrix-type = ['f32', 'f64']\ncores = [1, 2]";
    let rows = sweep(
        &sandbox,
        &format!("baseline.cores = 1\n[set]\nsize = 1000\nmatrix-size = 10\nspeculate = 'off'\n{rest}"),
    );
    for (row, element_bytes) in rows.iter().zip([4.0, 4.0, 8.0, 8.0]) {
        assert_near(number(row, "read_bytes"), 2.0 * 1000.0 * 100.0 * element_bytes, 0.05, "both operands");
        assert!(
            (1e6..1e9).contains(&number(row, "worker_peak_bytes")) && row["program_peak_bytes"].is_empty()
        );
    }
    assert_eq!(column(&rows, "ideal_speedup"), ["1", "2", "1", "2"]);
    assert_eq!(column(&rows, "agrees"), ["true"; 4]);
    assert!(rows[0]["checksum"] == rows[1]["checksum"] && rows[1]["checksum"] != rows[2]["checksum"]);

    // Saying how much work a setting is does not make it a new one.
    sandbox.shell("sed -i 's/^size = .*/&\\nwork = 1/' grid.toml");
    sandbox.ok("sweep grid.toml -o out").says("made 0 runs");
}

#[test]
fn a_programs_counters_memory_and_faults_are_measures() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "counts.sh",
        "echo reporter:counter:mine,seen,7 >&2\ndd if=/dev/zero of=/dev/null bs=200M count=1",
    );
    let cases = "{ label = 'counts', command = ['sh', 'counts.sh'] },\n\
        { label = 'retries', fault = 'w0:fail@attempt=1' },\n{ label = 'fails', fault = 'w0:fail', attempts = 1 }";
    let set = "job = 'each'\nsize = 1\ncommand = ['true']";
    sandbox.write("grid.toml", format!("repeats = 1\n[set]\n{set}\n[grid]\nmode = [{cases}]"));
    sandbox.run("sweep grid.toml -o out").exits(1);
    // The failed run's error has commas, which `table` cannot read.
    sandbox.shell("sed -i 's/\"[^\"]*\"/error/' out/runs.csv");
    let rows = table(&sandbox, "out/runs.csv");
    assert_eq!(column(&rows, "counter.mine.seen"), ["7", "0", ""]);
    assert_near(number(&rows[0], "program_peak_bytes"), f64::from(200 << 20), 0.1, "dd's block");
    assert_eq!(column(&rows, "fired.w0:fail@attempt=1"), ["", "1", ""]);
    assert!(number(&rows[2], "fired.w0:fail") >= 1.0);
    assert_eq!(column(&rows, "mode"), ["counts", "retries", "fails"]);
    assert_eq!(column(&rows, "marla_mode"), ["measured", "emulated", "emulated"]);
}

#[test]
fn a_run_whose_output_differs_is_named_wherever_the_difference_lies() {
    let ways = [
        ("echo $odd; echo > $1/a", "'made/{}/'"),
        ("mkdir $1/b; echo $odd > $1/b/a", "'../beside/{}/'"),
        ("echo > $1/a$odd", "'made/{}/'"),
    ];
    for (program, makes) in ways {
        let sandbox = Sandbox::new();
        sandbox.write("in/program.sh", format!("[ $MARLA_ATTEMPT = 1 ] || odd=1\n{program}"));
        let set =
            format!("job = 'each'\nsize = 1\nmakes = {makes}\ncommand = ['sh', 'program.sh', '{{out}}']");
        let grid = "case = [{ label = 'a' }, { label = 'b', cores = 1 }, { label = 'odd', fault = 'w0:fail@attempt=1' }]";
        sandbox.write("in/grid.toml", format!("repeats = 1\n[set]\n{set}\n[grid]\n{grid}"));
        sandbox
            .ok("sweep in/grid.toml -o out")
            .says("gave 2 different outputs; look at case odd, repeat 1\n");
        assert_eq!(column(&table(&sandbox, "out/runs.csv"), "agrees"), ["true", "true", "false"]);
        assert!(!sandbox.has("in/made") && !sandbox.has("beside"));
    }
}
