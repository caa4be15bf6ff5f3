//! `index.html`: a sweep's plots and tables in one file, which needs no other and runs no script.

use std::collections::BTreeSet;

use marla_common::text::{counted, grouped, printable, size};

use super::findings::Findings;
use super::numbers::{margin, readable};
use super::store::{Machine, Run};
use super::tables::{header, row, status};
use crate::measures::{EFFICIENCY, FIRED, SECONDS, SPEEDUP};
use crate::statistics::Summary;

const STYLE: &str = include_str!("page.css");
/// Even if some text were not escaped, it could neither run nor fetch anything.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
/// Browsers are slow with more. The files beside the page have the rest.
const MOST_ROWS: usize = 1000;
pub const MOST_PLOTS: usize = 50;

struct Row {
    cells: Vec<String>,
    is_amiss: bool,
}

/// For text between tags. No text of the user's goes into an attribute.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>\n", escaped(text))
}

/// Empty columns are left out. The first `texts` columns hold words, and the others numbers.
fn table(names: Vec<String>, texts: usize, mut rows: impl Iterator<Item = Row>, file: &str) -> String {
    let shown: Vec<_> = rows.by_ref().take(MOST_ROWS).collect();
    let is_used = |&column: &usize| shown.iter().any(|row| !row.cells[column].is_empty());
    let columns: Vec<_> = (0..names.len()).filter(is_used).collect();
    let line = |tag: &str, cells: &[String]| -> String {
        let cell = |&column: &usize| match (column < texts, escaped(&cells[column])) {
            (true, text) => format!("<{tag} class=\"text\"><span>{text}</span></{tag}>"),
            (false, text) => format!("<{tag}>{text}</{tag}>"),
        };
        columns.iter().map(cell).collect()
    };
    let body = shown.iter().map(|Row { cells, is_amiss }| {
        format!("<tr{}>{}</tr>\n", if *is_amiss { " class=\"amiss\"" } else { "" }, line("td", cells))
    });
    let (head, body) = (line("th", &names), String::from_iter(body));
    let rest = rows
        .next()
        .map(|_| format!("These are the first {} rows; {file} has all.", grouped(MOST_ROWS as u64)));
    format!(
        "<div class=\"table\" tabindex=\"0\"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{body}</tbody></table></div>\n"
    ) + &rest.map(|text| element("p", &text)).unwrap_or_default()
}

fn mean_with_margin(summary: Summary) -> String {
    readable(summary.mean) + &margin(&summary).map(|margin| format!(" {margin}")).unwrap_or_default()
}

/// The measures that the user has asked to plot come first.
fn settings(findings: &Findings) -> String {
    let (experiment, mut measures) = (findings.experiment, findings.measures());
    let is_plotted =
        |name: &str| experiment.plots.iter().flat_map(|plot| &plot.measures).any(|other| other == name);
    measures.sort_by_key(|name| !(is_plotted(name) || [SECONDS, SPEEDUP, EFFICIENCY].contains(name)));
    let rows = experiment.settings.iter().map(|setting| {
        let runs = findings.runs(setting);
        let failed = runs.iter().filter(|run| run.error.is_some()).count();
        let counts = [runs.len().to_string(), if failed > 0 { failed.to_string() } else { String::new() }];
        let means = measures
            .iter()
            .map(|name| findings.summary(setting, name).map(mean_with_margin).unwrap_or_default());
        let differs = |run: &&Run| findings.agreement.holds_for(setting, run) == Some(false);
        Row {
            cells: row(experiment, setting, counts.into_iter().chain(means)),
            is_amiss: failed > 0 || runs.iter().any(differs),
        }
    });
    let names = header(experiment, ["runs", "failed"].into_iter().chain(measures.iter().copied()));
    table(names, experiment.axes.len(), rows, "summary.csv")
}

fn runs(findings: &Findings) -> String {
    const FACTS: [&str; 5] = ["repeat", "status", "error", "checksum", "agrees"];
    let (experiment, mut measures) = (findings.experiment, findings.measures());
    measures.retain(|name| [SECONDS, SPEEDUP, EFFICIENCY].contains(name) || name.starts_with(FIRED));
    let rows = findings.all_runs().map(|(setting, run)| {
        let agrees = findings.agreement.holds_for(setting, run);
        let facts: [_; FACTS.len()] = [
            run.repeat.to_string(),
            status(run).into(),
            run.error.clone().unwrap_or_default(),
            run.checksum.clone().unwrap_or_default(),
            agrees.map(|holds| holds.to_string()).unwrap_or_default(),
        ];
        let values =
            measures.iter().map(|name| findings.value(setting, run, name).map(readable).unwrap_or_default());
        Row {
            cells: row(experiment, setting, facts.into_iter().chain(values)),
            is_amiss: run.error.is_some() || agrees == Some(false),
        }
    });
    let names = header(experiment, FACTS.into_iter().chain(measures.iter().copied()));
    table(names, experiment.axes.len() + FACTS.len(), rows, "runs.csv")
}

/// What was run, when and where.
fn facts(findings: &Findings) -> String {
    let runs: Vec<_> = findings.all_runs().map(|(_, run)| run).collect();
    let (settings, repeats) =
        (findings.experiment.settings.len() as u64, u64::from(findings.experiment.repeats));
    let modes = Vec::from_iter(BTreeSet::from_iter(runs.iter().map(|run| run.mode.name()))).join(" and ");
    let made = match settings * repeats {
        all if all == runs.len() as u64 => counted(all, "run"),
        all => format!("So far {} of {}", grouped(runs.len() as u64), counted(all, "run")),
    };
    let latest = runs.iter().map(|run| run.started as u64).max().unwrap_or(0).min(u32::MAX.into());
    let date =
        humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + std::time::Duration::from_secs(latest));
    let machines = findings.store.machines().map(
        |Machine { release, host, processor, cores, memory, at_once, .. }| {
            let (cores, memory) = (counted((*cores).into(), "core"), size(*memory));
            format!("marla {release} on {host} ({processor}, {cores}, {memory}), {at_once} at once")
        },
    );
    let machines = Vec::from_iter(BTreeSet::from_iter(machines)).join("; ");
    format!(
        "{made} of {}, {modes}. The last began at {date}. Started with {machines}.",
        counted(settings, "setting")
    )
}

/// `plots` are the first of `plot_count`, as SVG.
pub fn html(findings: &Findings, plots: &[String], plot_count: usize, warnings: &[String]) -> String {
    let experiment = findings.experiment;
    let failed = findings.all_runs().filter(|(_, run)| run.error.is_some()).count() as u64;
    let failures =
        (failed > 0).then(|| format!("{} failed; the table of runs says why", counted(failed, "run")));
    let mut body = element("h1", &experiment.title) + &element("p", &facts(findings));
    body.extend(experiment.notes.iter().map(|note| element("p", note)));
    body.extend(
        failures.iter().chain(warnings).map(|text| format!("<p class=\"warning\">{}</p>\n", escaped(text))),
    );
    body.extend(plots.iter().map(|svg| format!("<figure>{svg}</figure>\n")));
    if plot_count > plots.len() {
        body +=
            &element("p", &format!("These are the first {} plots; the folder plots has all.", plots.len()));
    }
    body += &(element("h2", "Settings")
        + &element("p", "Means, with half the width of their 95% confidence intervals."));
    body += &(settings(findings) + &element("h2", "Runs") + &runs(findings));
    body += &(element("h2", "The sweep file") + &element("pre", &experiment.text));
    body.extend(experiment.clusters.iter().map(|(name, text)| element("h2", name) + &element("pre", text)));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n<link rel=\"icon\" href=\"data:,\">\n\
         {}<style>\n{STYLE}</style>\n</head>\n<body>\n{body}</body>\n</html>\n",
        element("title", &experiment.title)
    )
}
