//! `runs.csv` and `summary.csv`.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use marla_common::text::escape_formula;
use marla_common::{IoContext, Result};
use marla_storage::fs;

use super::findings::Findings;
use super::store::{Mode, Run};
use crate::experiment::Experiment;
use crate::experiment::setting::Setting;

pub const RUNS_TABLE: &str = "runs.csv";
const OF_EACH_RUN: [&str; 9] =
    ["repeat", "seed", "mode", "status", "error", "started", "report", "checksum", "agrees"];
const OF_EACH_MEASURE: [&str; 12] =
    ["mode", "measure", "runs", "mean", "sd", "ci95_low", "ci95_high", "min", "q1", "median", "q3", "max"];

fn number(value: Option<f64>) -> String {
    // Scaling a large count up and down would spoil its last digits.
    let rounded = |value: f64| if value.abs() < 1e6 { (value * 1e9).round() / 1e9 } else { value };
    value.map(|value| rounded(value).to_string()).unwrap_or_default()
}

fn to_csv(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in [header].into_iter().chain(rows) {
        writer.write_record(row.iter().map(|cell| escape_formula(cell.as_bytes())))?;
    }
    writer.into_inner().map_err(|error| error.into_error())
}

pub fn row(
    experiment: &Experiment,
    setting: &Setting,
    rest: impl IntoIterator<Item = String>,
) -> Vec<String> {
    experiment.labels(setting).map(str::to_owned).chain(rest).collect()
}

/// The axes, and then marla's own columns. One that has an axis's name gives way: it gets `marla_` in front, as often as
/// it takes to make a new name.
pub fn header<'a>(experiment: &Experiment, own: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<_> = experiment.axes.iter().map(|axis| axis.name.clone()).collect();
    let mut taken: HashSet<_> = names.iter().cloned().collect();
    for mut name in own.into_iter().map(str::to_owned) {
        while !taken.insert(name.clone()) {
            name.insert_str(0, "marla_");
        }
        names.push(name);
    }
    names
}

pub fn status(run: &Run) -> &'static str {
    if run.error.is_some() { "failed" } else { "succeeded" }
}

pub fn runs(findings: &Findings) -> io::Result<Vec<u8>> {
    let (experiment, measures) = (findings.experiment, findings.measures());
    let rows = findings.all_runs().map(|(setting, run)| {
        let facts: [_; OF_EACH_RUN.len()] = [
            run.repeat.to_string(),
            run.seed.to_string(),
            run.mode.name().into(),
            status(run).into(),
            run.error.clone().unwrap_or_default(),
            format!("{:.3}", run.started),
            if run.mode == Mode::Simulated {
                String::new()
            } else {
                format!("reports/{}", run.report_name())
            },
            run.checksum.clone().unwrap_or_default(),
            findings.agreement.holds_for(setting, run).map(|holds| holds.to_string()).unwrap_or_default(),
        ];
        let values = measures.iter().map(|name| number(findings.value(setting, run, name)));
        row(experiment, setting, facts.into_iter().chain(values))
    });
    to_csv(header(experiment, OF_EACH_RUN.into_iter().chain(measures.iter().copied())), rows)
}

/// The reports that the table in this folder lists, if it has one. The folder may also hold those of earlier settings.
pub fn listed_reports(folder: &Path) -> Result<Option<Vec<PathBuf>>> {
    let path = folder.join(RUNS_TABLE);
    let Some(table) = fs::read_if_present(&path)? else { return Ok(None) };
    let mut reports = BTreeSet::new();
    for row in csv::Reader::from_reader(&table[..]).into_records() {
        let row = row.map_err(io::Error::from).doing("read", &path)?;
        // The column's name gives way to an axis's, so the cell is known by its text.
        let cell = row.iter().rfind(|cell| cell.starts_with("reports/") && cell.ends_with(".json"));
        // A run that failed early has left none.
        reports.extend(cell.map(|name| folder.join(name)).filter(|report| report.exists()));
    }
    Ok(Some(reports.into_iter().collect()))
}

pub fn summary(findings: &Findings) -> io::Result<Vec<u8>> {
    let (experiment, measures) = (findings.experiment, findings.measures());
    let row_of = |setting, name: &str| {
        let summary = findings.summary(setting, name)?;
        let [low, high] = summary.interval().map_or([None; 2], |bounds| bounds.map(Some));
        let facts = [findings.runs(setting)[0].mode.name().into(), name.into(), summary.count.to_string()];
        let figures =
            [Some(summary.mean), summary.deviation, low, high].into_iter().chain(summary.quartiles.map(Some));
        Some(row(experiment, setting, facts.into_iter().chain(figures.map(number))))
    };
    let cells =
        experiment.settings.iter().flat_map(|setting| measures.iter().map(move |name| (setting, name)));
    to_csv(header(experiment, OF_EACH_MEASURE), cells.filter_map(|(setting, name)| row_of(setting, name)))
}
