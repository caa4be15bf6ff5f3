//! A results folder: the stored runs, and the tables, plots and page that follow from them.

mod agreement;
pub mod dependencies;
mod drawing;
mod figure;
pub(crate) mod findings;
mod numbers;
mod page;
pub(crate) mod store;
mod tables;
mod version_1;

use marla_common::{IoContext, Result};
use marla_storage::fs;

use findings::{Findings, MOST_COUNTERS_IN_TABLES};
pub(crate) use tables::listed_reports;

const MOST_COMPLAINTS: usize = 5;

pub(crate) struct Written {
    pub plots: usize,
    /// What the user should know before trusting the results.
    pub warnings: Vec<String>,
}

fn warnings(findings: &Findings) -> Vec<String> {
    let complaints = &findings.agreement.complaints;
    let mut warnings = Vec::from_iter(complaints.iter().take(MOST_COMPLAINTS).cloned());
    if complaints.len() > MOST_COMPLAINTS {
        warnings.push("more outputs differ; see the column agrees in runs.csv".into());
    }
    if findings.counters().nth(MOST_COUNTERS_IN_TABLES).is_some() {
        warnings.push(format!(
            "the tables have only the first {MOST_COUNTERS_IN_TABLES} counters; the reports have all"
        ));
    }
    warnings
}

pub(crate) fn write(findings: &Findings) -> Result<Written> {
    let folder = findings.store.folder();
    for (name, table) in
        [(tables::RUNS_TABLE, tables::runs(findings)), ("summary.csv", tables::summary(findings))]
    {
        let path = folder.join(name);
        fs::save(&path, &table.doing("write", &path)?)?;
    }
    let plot_folder = folder.join("plots");
    std::fs::create_dir_all(&plot_folder).doing("make", &plot_folder)?;
    let (mut written, mut on_page) = (Written { plots: 0, warnings: warnings(findings) }, Vec::new());
    for plot in &findings.experiment.plots {
        let (name, figures) = (&plot.name, figure::pages(findings, plot));
        if figures.is_empty() {
            written
                .warnings
                .push(format!("the plot {name} is left out: no run has {}", plot.measures.join(" or ")));
        }
        for (page, figure) in (1..).zip(figures) {
            let path = plot_folder.join(if page == 1 {
                format!("{name}.svg")
            } else {
                format!("{name}.{page}.svg")
            });
            let drawn = drawing::svg(&figure).map_err(|error| std::io::Error::other(error.to_string()));
            let svg = drawn.doing("draw", &path)?;
            fs::save(&path, svg.as_bytes())?;
            written.plots += 1;
            on_page.extend((on_page.len() < page::MOST_PLOTS).then_some(svg));
        }
    }
    let html = page::html(findings, &on_page, written.plots, &written.warnings);
    fs::save(&folder.join("index.html"), html.as_bytes()).map(|()| written)
}
