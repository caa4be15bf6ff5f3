//! The examples in the README, the manual and the help, run as they are written.

use std::path::Path;

use crate::rust_jobs::examples;
use crate::sandbox::{MARLA, Sandbox};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const TUTORIAL: &str = "docs/tutorial.md";

fn read(page: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(page)).unwrap()
}

fn pages() -> Vec<String> {
    let names =
        std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().flatten().map(|entry| entry.file_name());
    let manual = names.map(|name| format!("docs/{}", name.display())).filter(|page| page.ends_with(".md"));
    manual.chain(["README.md".into(), "ARCHITECTURE.md".into(), "CHANGELOG.md".into()]).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("```{language}\n"));
    text.split(&fence).skip(1).filter_map(|rest| rest.split("```").next()).map(str::to_owned).collect()
}

/// In bash, with marla and the example programs in PATH, and a home of its own.
pub fn run_script(sandbox: &Sandbox, script: &str) {
    let path = format!("{}:{}", Path::new(MARLA).parent().unwrap().display(), examples());
    sandbox.write(".script", script);
    sandbox.shell(&format!("HOME=$PWD PATH='{path}':$PATH bash -e .script"));
}

/// A page's shell examples as one script. Those that build or install are left to `.ci/release`.
fn script_of(page: &str) -> String {
    let is_runnable = |block: &String| !block.contains("cargo ") && !block.contains("maturin ");
    blocks(page, "sh").into_iter().filter(is_runnable).collect()
}

/// `tests/cluster` runs those of docs/clusters.md, and the tutorial has a test of its own.
#[test]
fn every_example_that_needs_no_cluster_runs() {
    let pages = pages().into_iter().filter(|page| page != "docs/clusters.md" && page != TUTORIAL);
    let scripts: Vec<_> = pages.map(|page| script_of(&page)).filter(|script| !script.is_empty()).collect();
    assert!(scripts.len() >= 8);
    scripts.iter().for_each(|script| run_script(&Sandbox::new(), script));
}

#[test]
fn the_tutorial_gives_the_squares_and_its_stopped_job_really_resumes() {
    let sandbox = Sandbox::new();
    run_script(&sandbox, &script_of(TUTORIAL));
    let squares: String = (1..=60).map(|number| format!("{number} {}\n", number * number)).collect();
    for output in ["results.txt", "survived.txt", "resumed.txt", "cluster.txt"] {
        assert_eq!(sandbox.shell(&format!("cat {output}")), squares, "{output}");
    }
    let report = sandbox.status_when("resumed.txt", "the report", |report| report["status"] == "succeeded");
    let reused = report["reused_fraction"].as_f64().unwrap();
    assert!(reused > 0.0 && reused < 1.0, "{reused}");
}

#[test]
fn the_rust_in_the_manual_is_that_of_the_example() {
    let (example, shown) = (read("examples/sales.rs"), blocks("docs/rust.md", "rust").concat());
    assert!(!shown.is_empty());
    shown.lines().for_each(|line| assert!(example.contains(line.trim()), "{line}"));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        let text = read(&page);
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.as_str().into() } else { Path::new(&page).with_file_name(file) };
            assert!(Path::new(ROOT).join(&target).exists(), "{page}: {link}");
            let slug = |heading: &str| {
                let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
            };
            let has_heading = || {
                read(target.to_str().unwrap())
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(anchor.is_empty() || has_heading(), "{page}: {link}");
        }
    }
}

#[test]
fn every_source_file_that_the_manual_names_exists() {
    let is_source = |name: &&str| name.contains("src/") && !name.contains([' ', '(']);
    let texts: Vec<_> = pages().iter().map(|page| read(page)).collect();
    let names: Vec<_> = texts.iter().flat_map(|text| text.split('`')).filter(is_source).collect();
    assert!(names.len() > 20);
    names.iter().for_each(|name| assert!(Path::new(ROOT).join(name).exists(), "{name}"));
}

/// Each command with its help, from the top down.
fn helps(sandbox: &Sandbox, command: &str) -> Vec<(String, String)> {
    let help = sandbox.shell(&format!("{MARLA} {command} --help"));
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let below = names
        .filter(|name| *name != "help")
        .flat_map(|name| helps(sandbox, format!("{command} {name}").trim()));
    [(command.to_owned(), help.clone())].into_iter().chain(below).collect()
}

#[test]
fn the_manual_lists_every_command_and_run_option() {
    let (manual, helps) = (read("docs/commands.md"), helps(&Sandbox::new(), ""));
    for (command, _) in helps.iter().filter(|(command, _)| !command.is_empty() && !command.contains(' ')) {
        assert!(manual.contains(&format!("`marla {command}`")), "{command}");
    }
    let (_, matmul) = helps.iter().find(|(command, _)| command == "run matmul").unwrap();
    for flag in matmul.split_whitespace().filter(|word| word.starts_with("--")) {
        assert!(
            manual.contains(flag.split(|next: char| !next.is_alphabetic() && next != '-').next().unwrap()),
            "{flag}"
        );
    }
}

/// The files that the examples name.
pub const INPUTS: &str = "
    marla gen matrices --count 100 -o A.npy; cp A.npy B.npy; marla run matmul A.npy B.npy -o C.npy
    for kind in text movies edges keys; do marla gen $kind --bytes 50kB -o $kind.txt; done
    marla gen records --count 100 -o records.txt; mkdir books; cp text.txt books; ls *.npy > list.txt
    marla run k-means movies.txt -o centroids.txt; marla run sequence-count books -o sequences.txt";

#[test]
fn every_help_has_an_example_that_runs() {
    let sandbox = Sandbox::new();
    run_script(&sandbox, INPUTS);
    for (command, help) in helps(&sandbox, "") {
        let lines = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1);
        let example: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(example.concat().contains(format!("marla {command}").trim()), "marla {command} --help");
        let (example, words) = (example.join("\n"), example.concat());
        // These listen on every interface, so `tests/cluster` runs them.
        if ["doctor", "worker", "pool", "agent"].contains(&command.as_str()) {
            continue;
        }
        let output = words.split_whitespace().skip_while(|word| *word != "-o").nth(1).unwrap_or("none");
        if command.starts_with("gen") {
            run_script(&Sandbox::new(), &example);
        } else {
            run_script(&sandbox, &format!("rm -rf {output} .marla/{output}\n{example}"));
        }
    }
}
